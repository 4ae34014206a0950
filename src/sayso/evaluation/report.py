"""One HTML file, with no scripts and no outside assets, that shows and compares evaluations."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sayso.content import as_text
from sayso.documents import write_text
from sayso.errors import InvalidRequestError
from sayso.evaluation.results import Evaluation, Prediction
from sayso.evaluation.tables import sections
from sayso.questions import Noul, Score

_MOST_CLASSES = 12
_MOST_MISTAKES = 10


def write_report(evaluations: Evaluation | Sequence[Evaluation], path: str | os.PathLike[str]) -> None:
    """Several evaluations of the same questions are shown side by side. The report quotes the states of mistakes."""
    from sayso.evaluation import charts
    from sayso.evaluation.metrics import by_question

    runs = [evaluations] if isinstance(evaluations, Evaluation) else list(evaluations)
    if len({frozenset(run.questions) for run in runs}) != 1:
        raise InvalidRequestError("a report compares evaluations of the same questions. Write one report for each set.")
    grouped = [by_question(run.predictions) for run in runs]
    parts = []
    for key, figures in sections(runs):
        predictions = [run.predictions for run in runs] if key is None else [groups[key] for groups in grouped]
        parts.append(
            {
                "id": key,
                "figures": figures,
                "reliability": charts.reliability_diagram(predictions),
                "coverage": charts.coverage_chart(predictions),
                "details": [] if key is None else [details(each) for each in predictions],
            }
        )
    write_text(Path(path), render_page("evaluation/report.html", runs=runs, parts=parts, colour=charts.colour))


def render_page(template: str, **values: object) -> str:
    from jinja2 import Environment, PackageLoader

    return Environment(loader=PackageLoader("sayso", "."), autoescape=True).get_template(template).render(**values)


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
