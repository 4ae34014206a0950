"""What a user wants to know first: whether the fit beats no fit, how much it accepts, and what to do next."""

from collections.abc import Mapping, Sequence

from sayso.training.proofs import held_rows_needed, risk_of, rows_needed
from sayso.training.results import Certificate, Comparison, QuestionFit
from sayso.training.selection import NO_FIT, Candidate, ModelSelection

USUAL_MAX_ERROR = 0.05
# From about this many labels, a fit can often do without the language model, and so answers far more quickly.
_LABELS_TO_AIM_FOR = 200
_STANDARD_ERRORS = 2


def compare(selection: ModelSelection, chosen: Candidate) -> Comparison | None:
    if not (no_fit := selection.no_fit()) or not (rows := min(len(chosen.losses), len(no_fit.losses))):
        return None
    gain, error = chosen.gain_over(no_fit)
    accuracy, no_fit_accuracy = (1 - float(selection.predicted(each).wrong[:rows].mean()) for each in (chosen, no_fit))
    return Comparison(
        rows=rows,
        accuracy=accuracy,
        no_fit_accuracy=no_fit_accuracy,
        loss_removed=gain / max(float(no_fit.losses[:rows].mean()), 1e-12),
        outcome="better" if gain > _STANDARD_ERRORS * error else "probably better" if gain > 0 else "no better",
    )


def labels_to_certify(selection: ModelSelection, chosen: Candidate) -> int | None:
    """How many more are likely to certify the usual bound. None if there is no telling yet, or no number will do."""
    if selection.has_few_rows:
        return None
    rows, risk = selection.predicted(chosen), risk_of(1, len(selection.dataset.questions))
    held = held_rows_needed(rows, len(rows.answers), USUAL_MAX_ERROR, risk)
    return held and selection.split.rows_short_of(held, rows_needed(USUAL_MAX_ERROR, risk))


def accepted_share(certificates: Sequence[Certificate]) -> float | None:
    passed = [each.accepted / each.held_rows for each in certificates if each.threshold is not None]
    return sum(passed) if certificates else None


def in_words(
    selection: ModelSelection,
    chosen: Candidate,
    comparison: Comparison | None,
    certificates: Sequence[Certificate],
    labelled_by: str | None,
) -> str:
    right = f"agrees with {labelled_by}" if labelled_by else "is right"
    if comparison is None:
        wrong = selection.predicted(chosen).wrong
        sentence = (
            f"It {right} on {1 - wrong.mean():.0%} of {len(wrong)} rows. "
            "The language model was not asked, so there is no comparison with no fit."
        )
    elif chosen.name == NO_FIT:
        sentence = (
            f"No better than no fit, so it answers as the language model does, which {right} on "
            f"{comparison.accuracy:.0%} of {comparison.rows} rows."
        )
    else:
        change = f"{abs(comparison.loss_removed):.0%} {'lower' if comparison.loss_removed >= 0 else 'higher'}"
        sentence = (
            f"{comparison.outcome.capitalize()} than no fit: it {right} on {comparison.accuracy:.0%} of "
            f"{comparison.rows} rows, against {comparison.no_fit_accuracy:.0%}, and the error of its probabilities is "
            f"{change}."
        )
    if not certificates:
        return sentence
    if not (certified := [each for each in certificates if each.threshold is not None]):
        return f"{sentence} No answer is accepted, since an error of {_rates(certificates)} could not be certified."
    share = accepted_share(certificates)
    return f"{sentence} About {share:.0%} of rows can be accepted, at an error of at most {_rates(certified)}."


def advice(questions: Mapping[str, QuestionFit]) -> tuple[int | None, str]:
    """What to do next, and the number of rows that it asks to be labelled, if it does."""
    certificates = [each for question in questions.values() for each in question.certificates]
    if failed := [each for each in certificates if each.threshold is None]:
        return _after_a_failure(failed)
    use = "Give the folder as --fitted"
    if certificates:
        return None, f"{use}, and have a person check the answers that are not accepted."
    needed = [each.labels_to_certify for each in questions.values() if each.labels_to_certify is not None]
    if len(needed) < len(questions):
        labels = min(question.training_rows for question in questions.values())
        more = max(_LABELS_TO_AIM_FOR - labels, labels)
        return more, f"{use}. For better answers, label about {more:,} more rows and fit again."
    action = f"label about {max(needed):,} more random rows and fit" if any(needed) else "fit again"
    flag = f"--max-error {USUAL_MAX_ERROR:.0%}"
    return max(needed) or None, f"{use}. To learn which answers are safe to act on, {action} with {flag}."


def _after_a_failure(failed: Sequence[Certificate]) -> tuple[int | None, str]:
    more = max((each.more_rows_needed for each in failed if each.more_rows_needed), default=None)
    ways = [f"label about {more:,} more random rows"] if more else []
    if any(each.laxer_max_error for each in failed):
        ways.append("allow more error")
    way = ", or ".join(ways) or "mend what kept the bound from being certified"
    return more, f"To have answers accepted, {way}. The reasons and the commands are below."


def _rates(certificates: Sequence[Certificate]) -> str:
    return " or ".join(dict.fromkeys(f"{100 * each.max_error:g}%" for each in certificates))
