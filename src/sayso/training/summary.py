"""Puts what a fit found into figures, sentences and a report."""

import math
from collections import Counter
from collections.abc import Sequence

from scipy.special import softmax

from sayso.core.questions import Choice, outcomes
from sayso.errors import quote
from sayso.evaluation.metrics import measure
from sayso.evaluation.report import render_page
from sayso.evaluation.results import Prediction
from sayso.models.fitted.folder import Fit
from sayso.training.finishing import Winner
from sayso.training.results import CandidateResult, FitResult, QuestionFit
from sayso.training.search import Search
from sayso.training.selection import Candidate, ModelSelection
from sayso.training.sources import Sources

_MOST_ROWS_MEASURED = 5000
_BUDGET_MARGIN = 2


def summarise(selection: ModelSelection, winner: Winner, sources: Sources, labelled_by: str | None) -> QuestionFit:
    candidates = []
    for title, group in selection.candidates.items():
        for candidate in _worth_showing(group, winner.candidate):
            metrics = measure(_predictions(selection, candidate), seconds=1, tokens=0)
            result = CandidateResult(
                name=candidate.name,
                rows=len(candidate.fitted.logits),
                accuracy=metrics.accuracy,
                f1=metrics.f1,
                brier=metrics.brier,
                calibration_error=metrics.calibration_error,
                milliseconds=1000
                * sources.seconds_a_row([winner.head if candidate is winner.candidate else candidate.head]),
                chosen=candidate is winner.candidate,
                dropped=title in selection.dropped,
            )
            candidates.append(result)
    held = len(selection.held(winner.candidate.rows))
    return QuestionFit(
        training_rows=len(winner.candidate.fitted.logits),
        held_rows=held,
        chosen=winner.candidate.name,
        catch_all=_catch_all(selection, winner),
        labelled_by=labelled_by,
        candidates=candidates,
        certificates=list(winner.certificates),
        predictions=_predictions(selection, winner.candidate),
    )


def question_notes(selection: ModelSelection, winner: Winner, sources: Sources) -> list[str]:
    notes, keys = [], outcomes(selection.question)
    examples = Counter(selection.labels(winner.candidate.rows).outcomes.tolist())
    if isinstance(selection.question, Choice) and (bare := [key for i, key in enumerate(keys) if not examples[i]]):
        notes.append(f"{selection.key!r} has no examples of {quote(bare)}, so only their names speak for them.")
    if (catch_all := _catch_all(selection, winner)) is not None:
        notes.append(
            f"{selection.key!r} answers {quote(catch_all)} to text that is unlike all its rows. "
            f"To turn that off, give --catch-all {selection.key}= with no option."
        )
    if set(winner.head.inputs) - set(winner.candidate.head.inputs):
        notes.append(
            f"{selection.key!r} also runs {sources.guard.title}, to guard its answers. Its time includes that."
        )
    if better := [
        each for each in selection.all_candidates if each.beats(winner.candidate) and not selection.can_certify(each)
    ]:
        notes.append(
            f"For {selection.key!r}, {better[0].name} did better, but reached too few held rows to certify. "
            "A larger budget would let it."
        )
    return notes


def time_notes(search: Search, selections: Sequence[ModelSelection], rows_used: int, spent: float) -> list[str]:
    """What more time might buy, and a budget with which the same command would get there."""
    notes, seconds = [], 0.0
    for title, needed in search.unfinished.items():
        hopeful = [each.key for each in selections if title in each.candidates and title not in each.dropped]
        if hopeful:
            notes.append(f"{title} ran out of time, and could still do better for {', '.join(map(repr, hopeful))}.")
            seconds += needed
        elif not any(title in each.candidates for each in selections):
            notes.append(f"{title} was not tried, for lack of time.")
    if rows_used < (rows := len(selections[0].dataset.rows)):
        notes.append(f"Only {rows_used} of the {rows} rows were used.")
    if notes:
        # The next fit trains all that this one did again, and then goes on.
        minutes = math.ceil(_BUDGET_MARGIN * (spent + max(seconds, spent)) / 60)
        notes.append(f"To go further, fit again with --budget {minutes}m. The features computed so far are kept.")
    return notes


def render_report(result: FitResult, fit: Fit) -> str:
    """It names rows by their place and quotes none, since the folder gets deployed."""
    return render_page("training/report.html", result=result, fitted=fit)


def _catch_all(selection: ModelSelection, winner: Winner) -> str | None:
    guard = winner.head.out_of_distribution
    return outcomes(selection.question)[guard.catch_all] if guard and guard.catch_all is not None else None


def _worth_showing(group: Sequence[Candidate], chosen: Candidate) -> list[Candidate]:
    """Each depth alone, and of their combinations only the best."""
    combined = min((each for each in group if len(each.names) > 1), key=lambda each: each.losses.sum(), default=None)
    return [each for each in group if len(each.names) == 1 or each in (combined, chosen)]


def _predictions(selection: ModelSelection, candidate: Candidate) -> list[Prediction]:
    key, keys, rows = selection.key, outcomes(selection.question), selection.dataset.rows
    shares = softmax(candidate.fitted.logits[:_MOST_ROWS_MEASURED], axis=1).tolist()
    return [
        Prediction(
            rows[index].place, "", key, selection.question, rows[index].labels[key], dict(zip(keys, own, strict=True))
        )
        for index, own, counted in zip(selection.split.training, shares, selection.counted, strict=False)
        if counted
    ]
