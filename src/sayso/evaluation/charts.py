"""The reports' charts, as SVG images. They hold no text of the user's: a run is known by its colour."""

import base64
import io
from collections.abc import Sequence
from itertools import accumulate

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sayso.evaluation.metrics import confidence_bins
from sayso.evaluation.results import Prediction

Runs = Sequence[Sequence[Prediction]]

_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]


def colour(run: int) -> str:
    return _COLOURS[run % len(_COLOURS)]


def reliability_diagram(runs: Runs, measure: str = "Accuracy") -> str:
    figure, axes = _chart("Calibration", "Confidence (larger dots hold more answers)", measure)
    axes.plot([0, 1], [0, 1], color="#888888", linestyle="--", linewidth=1)
    for run, predictions in enumerate(runs):
        bins = confidence_bins(predictions)
        points = [each.confidence for each in bins], [each.accuracy for each in bins]
        axes.plot(*points, color=colour(run), linewidth=1)
        axes.scatter(*points, s=[10 + 200 * each.answers / len(predictions) for each in bins], color=colour(run))
    return _data_url(figure)


def coverage_chart(runs: Runs, measure: str = "Accuracy") -> str:
    figure, axes = _chart("Keeping only confident answers", "Share kept, most confident first", measure)
    for run, predictions in enumerate(runs):
        ranked = sorted(predictions, key=lambda each: -each.confidence)
        right = accumulate(int(each.correct) for each in ranked)
        # No threshold can part answers of equal confidence, so only the last of them is a point.
        points = {
            each.confidence: (count / len(ranked), hits / count)
            for count, (each, hits) in enumerate(zip(ranked, right, strict=True), 1)
        }
        axes.plot(*zip(*points.values(), strict=True), color=colour(run), marker="o", markevery=[-1])
    return _data_url(figure)


def _chart(title: str, x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.6, 3.6))
    figure.subplots_adjust(left=0.13, right=0.97, bottom=0.14, top=0.91)
    axes = figure.add_subplot(title=title, xlabel=x_label, ylabel=y_label, xlim=(0, 1.04), ylim=(-0.04, 1.04))
    axes.grid(color="#eeeeee")
    axes.set_axisbelow(True)
    return figure, axes


def _data_url(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
