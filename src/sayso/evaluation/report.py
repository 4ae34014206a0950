"""One HTML file, with no scripts and no outside assets, that shows and compares evaluations.

Its charts are SVG images. They hold no text of the user's: a run is known by its colour.
"""

import base64
import io
import os
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sayso.core.content import as_text
from sayso.core.questions import Noul, Score
from sayso.data.documents import write_text
from sayso.errors import InvalidRequestError
from sayso.evaluation.metrics import confidence_bins
from sayso.evaluation.results import Evaluation, Prediction, sections

_MOST_CLASSES = 12
_MOST_MISTAKES = 10
Runs = Sequence[Sequence[Prediction]]

_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]


def write_report(
    evaluations: Evaluation | Sequence[Evaluation], path: str | os.PathLike[str], source: os.stat_result | None = None
) -> None:
    """Several evaluations of the same questions are shown side by side.

    The report quotes the states of mistakes, so it is no more widely readable than the rows' `source` file.
    """
    runs = [evaluations] if isinstance(evaluations, Evaluation) else list(evaluations)
    if len({frozenset(run.questions) for run in runs}) != 1:
        raise InvalidRequestError("a report compares evaluations of the same questions. Write one report for each set.")
    write_text(Path(path), render_page("evaluation/report.html", runs=runs, parts=sections(runs)), source)


def render_page(template: str, **values: object) -> str:
    environment = Environment(loader=PackageLoader("sayso", "."), autoescape=True)
    helpers = {each.__name__: each for each in (colour, coverage_chart, details, reliability_diagram)}
    return environment.get_template(template).render(**helpers, **values)


def details(predictions: Sequence[Prediction]) -> dict[str, Any]:
    """The confusion matrix and the most confident mistakes, as details.html takes them."""
    counts = Counter((_name(each, each.label), _name(each, each.answer)) for each in predictions)
    used = {name for pair in counts for name in pair}
    in_order = dict.fromkeys(_name(each, outcome) for each in predictions for outcome in each.probabilities)
    # Of many classes, those in the commonest confusions say the most.
    ranked = sorted(counts, key=lambda pair: (pair[0] == pair[1], -counts[pair]))
    shown = list(dict.fromkeys(name for pair in ranked for name in pair))[:_MOST_CLASSES]
    mistakes = sorted((each for each in predictions if not each.correct), key=lambda each: -each.confidence)
    return {
        "classes": [name for name in in_order if name in shown],
        "hidden_classes": len(used) - len(shown),
        "counts": counts,
        "largest": max(counts.values()),
        "mistakes": [(each, _name(each, each.label), _name(each, each.answer)) for each in mistakes[:_MOST_MISTAKES]],
    }


def _name(prediction: Prediction, outcome: str) -> str:
    match prediction.question:
        case Score(criteria=levels):
            return f"{outcome} {as_text(levels[int(outcome)])}"
        case Noul():
            return "yes" if outcome == "true" else "no"
    return outcome


def colour(run: int) -> str:
    return _COLOURS[run % len(_COLOURS)]


def reliability_diagram(runs: Runs, measure: str = "Accuracy") -> str:
    figure, axes = _chart("Reliability", "Confidence (larger dots hold more answers)", measure)
    axes.plot([0, 1], [0, 1], color="#888888", linestyle="--", linewidth=1)
    for run, predictions in enumerate(runs):
        bins = confidence_bins(predictions)
        points = [each.confidence for each in bins], [each.accuracy for each in bins]
        axes.plot(*points, color=colour(run), linewidth=1)
        axes.scatter(*points, s=[10 + 200 * each.answers / len(predictions) for each in bins], color=colour(run))
    return _data_url(figure)


def coverage_chart(runs: Runs, measure: str = "Accuracy") -> str:
    figure, axes = _chart(f"{measure} against coverage", "Share answered, most confident first", measure)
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
