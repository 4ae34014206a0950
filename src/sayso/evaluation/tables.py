"""The figures of one or more evaluations as text, for the terminal and the report alike."""

from collections.abc import Callable, Sequence

from sayso.evaluation.results import Evaluation, Metrics


def _decimal(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"


_LINES: dict[str, Callable[[Metrics], str]] = {
    "answers": lambda m: str(m.answers),
    "accuracy": lambda m: _decimal(m.accuracy),
    "95% interval": lambda m: "{:.2f} to {:.2f}".format(*m.accuracy_interval),
    "majority baseline": lambda m: _decimal(m.majority_baseline),
    "macro F1": lambda m: _decimal(m.macro_f1),
    "F1 of yes": lambda m: _decimal(m.f1),
    "AUC": lambda m: _decimal(m.auc),
    "rank correlation": lambda m: _decimal(m.rank_correlation),
    "calibration error": lambda m: _decimal(m.calibration_error),
    "Brier score": lambda m: _decimal(m.brier),
    "share accepted": lambda m: _decimal(m.accepted_share),
    "error when accepted": lambda m: _decimal(m.accepted_error),
    "answers a second": lambda m: f"{m.answers_per_second:,.2f}",
    "tokens an answer": lambda m: f"{m.tokens_per_answer:,.0f}",
}


def sections(evaluations: Sequence[Evaluation]) -> list[tuple[str | None, dict[str, list[str]]]]:
    """For each question, its figures with a cell for each evaluation. Several questions add None, for overall."""
    question_ids = list(evaluations[0].questions)
    tables = []
    for key in [*question_ids, None] if len(question_ids) > 1 else question_ids:
        columns = [each.overall if key is None else each.questions[key] for each in evaluations]
        lines = {name: [cell(metrics) for metrics in columns] for name, cell in _LINES.items()}
        tables.append((key, {name: cells for name, cells in lines.items() if any(cells)}))
    return tables
