"""Puts what a fit found into figures, sentences and a report."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from scipy.special import softmax

from sayso.core.questions import Choice, outcomes
from sayso.errors import quote
from sayso.evaluation.metrics import measure
from sayso.evaluation.report import render_page
from sayso.evaluation.results import Prediction
from sayso.models.fitted.folder import Fit
from sayso.training.certifying import RISK, Proof
from sayso.training.finishing import Winner
from sayso.training.results import CandidateResult, Certificate, FitResult, QuestionFit
from sayso.training.selection import Candidate, ModelSelection
from sayso.training.sources import Sources

_MOST_ROWS_MEASURED = 5000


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
                milliseconds=1000 * sources.seconds_a_row([candidate.head]),
                chosen=candidate is winner.candidate,
                dropped=title in selection.dropped,
            )
            candidates.append(result)
    held = len(selection.held(winner.candidate.rows))
    return QuestionFit(
        training_rows=len(winner.candidate.fitted.logits),
        held_rows=held,
        chosen=winner.candidate.name,
        labelled_by=labelled_by,
        candidates=candidates,
        certificates=[_certificate(selection, proof, held, len(winner.proofs), labelled_by) for proof in winner.proofs],
        predictions=_predictions(selection, winner.candidate),
    )


def question_notes(selection: ModelSelection, winner: Winner) -> list[str]:
    notes, keys = [], outcomes(selection.question)
    examples = Counter(selection.labels(winner.candidate.rows).outcomes.tolist())
    if isinstance(selection.question, Choice) and (bare := [key for i, key in enumerate(keys) if not examples[i]]):
        notes.append(f"{selection.key!r} has no examples of {quote(bare)}, so only their names speak for them.")
    if better := [
        each for each in selection.all_candidates if each.beats(winner.candidate) and not selection.can_certify(each)
    ]:
        notes.append(
            f"For {selection.key!r}, {better[0].name} did better, but reached too few held rows to certify. "
            "A larger budget would let it."
        )
    return notes


def time_notes(unfinished: Mapping[str, float | None], selections: Sequence[ModelSelection]) -> list[str]:
    """What more time might buy."""
    notes = []
    for title, seconds in unfinished.items():
        hopeful = [each.key for each in selections if title in each.candidates and title not in each.dropped]
        more = f"about {math.ceil(seconds / 60)} min more" if seconds else "more time"
        if hopeful:
            notes.append(f"{title} could still win for {', '.join(map(repr, hopeful))}, and needs {more} to finish.")
        elif not any(title in each.candidates for each in selections):
            notes.append(f"{title} was not tried, for lack of time.")
    if notes:
        notes.append("Features are kept, so running the fit again carries on from here.")
    return notes


def render_report(result: FitResult, fit: Fit) -> str:
    """It names rows by their place and quotes none, since the folder gets deployed."""
    return render_page("training/report.html", result=result, fitted=fit)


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


def _certificate(
    selection: ModelSelection, proof: Proof, held: int, bounds: int, labelled_by: str | None
) -> Certificate:
    answer = None if proof.answer is None else outcomes(selection.question)[proof.answer]
    if answer:
        subject = f"accepted {quote(answer)} answers"
    else:
        subject = "other accepted answers" if bounds > 1 else "accepted answers"
    fault, faults = (f"differ from {labelled_by}", "differed") if labelled_by else ("are wrong", "were wrong")
    claim = f"{subject} {fault} at most {100 * proof.max_error:g}% of the time"
    seen = f"{proof.accepted} of {held} held rows were accepted, and {proof.wrong} of those {faults}"
    more = None
    if proof.threshold is not None:
        summary = f"Certified with {1 - RISK:.0%} confidence: {claim}. At a threshold of {proof.threshold:.3f}, {seen}."
    else:
        if selection.split.rows_missing:
            more = selection.split.rows_missing
            reason = (
                f"That takes at least {selection.rows_needed} rows besides the training rows, and not picked for being "
                f"hard. Label at least {more} more."
            )
        elif proof.accepted_needed and proof.accepted:
            more = selection.split.more_rows_to_hold(math.ceil(held * proof.accepted_needed / proof.accepted))
            reason = f"At the first threshold tested, {seen}. At that rate, label about {more} more rows."
        else:
            reason = f"At the first threshold tested, {seen}. Allow more error, or label more rows."
        summary = f"Not certified, so none is accepted: that {claim}. {reason}"
    return Certificate(
        answer=answer,
        max_error=proof.max_error,
        threshold=proof.threshold,
        held_rows=held,
        accepted=proof.accepted,
        wrong=proof.wrong,
        more_rows_needed=more,
        summary=summary,
    )
