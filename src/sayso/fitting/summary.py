"""Puts what a fit found into figures and sentences."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from scipy.special import softmax

from sayso.errors import quote
from sayso.evaluation.metrics import measure
from sayso.evaluation.results import Prediction
from sayso.fitting.certifying import RISK, Proof
from sayso.fitting.columns import Columns
from sayso.fitting.contest import Candidate, Contest
from sayso.fitting.costs import seconds_a_row
from sayso.fitting.dataset import Row
from sayso.fitting.finishing import Winner
from sayso.fitting.results import CandidateResult, Certificate, QuestionFit
from sayso.questions import Choice, outcomes

_MOST_ROWS_MEASURED = 5000


def summarise(
    contest: Contest, winner: Winner, rows: Sequence[Row], columns: Columns, labelled_by: str | None
) -> QuestionFit:
    candidates = []
    for title, group in contest.candidates.items():
        for candidate in _worth_showing(group, winner.candidate):
            metrics = measure(_predictions(contest, candidate, rows), seconds=1, tokens=0)
            result = CandidateResult(
                name=candidate.name,
                rows=len(candidate.part.logits),
                accuracy=metrics.accuracy,
                f1=metrics.f1,
                brier=metrics.brier,
                calibration_error=metrics.calibration_error,
                milliseconds=1000 * seconds_a_row([candidate.part.head], columns),
                chosen=candidate is winner.candidate,
                dropped=title in contest.dropped,
            )
            candidates.append(result)
    held = len(contest.held(winner.candidate.rows))
    return QuestionFit(
        training_rows=len(winner.candidate.part.logits),
        held_rows=held,
        chosen=winner.candidate.name,
        labelled_by=labelled_by,
        candidates=candidates,
        certificates=[_certificate(contest, proof, held, len(winner.proofs), labelled_by) for proof in winner.proofs],
        predictions=_predictions(contest, winner.candidate, rows),
    )


def question_notes(contest: Contest, winner: Winner) -> list[str]:
    notes, keys = [], outcomes(contest.question)
    examples = Counter(contest.labels(winner.candidate.rows).outcomes.tolist())
    if isinstance(contest.question, Choice) and (bare := [key for i, key in enumerate(keys) if not examples[i]]):
        notes.append(f"{contest.key!r} has no examples of {quote(bare)}, so only their names speak for them.")
    if better := [
        each for each in contest.all_candidates if each.beats(winner.candidate) and not contest.can_certify(each)
    ]:
        notes.append(
            f"For {contest.key!r}, {better[0].name} did better, but reached too few held rows to certify. "
            "A larger budget would let it."
        )
    return notes


def time_notes(unfinished: Mapping[str, float | None], contests: Sequence[Contest]) -> list[str]:
    """What more time might buy."""
    notes = []
    for title, seconds in unfinished.items():
        hopeful = [each.key for each in contests if title in each.candidates and title not in each.dropped]
        more = f"about {math.ceil(seconds / 60)} min more" if seconds else "more time"
        if hopeful:
            notes.append(f"{title} could still win for {', '.join(map(repr, hopeful))}, and needs {more} to finish.")
        elif not any(title in each.candidates for each in contests):
            notes.append(f"{title} was not tried, for lack of time.")
    return notes + ["Features are kept, so running the fit again carries on from here."] * bool(notes)


def _worth_showing(group: Sequence[Candidate], chosen: Candidate) -> list[Candidate]:
    """Each depth alone, and of their combinations only the best."""
    combined = min((each for each in group if len(each.names) > 1), key=lambda each: each.losses.sum(), default=None)
    return [each for each in group if len(each.names) == 1 or each in (combined, chosen)]


def _predictions(contest: Contest, candidate: Candidate, rows: Sequence[Row]) -> list[Prediction]:
    key, keys = contest.key, outcomes(contest.question)
    shares = softmax(candidate.part.logits[:_MOST_ROWS_MEASURED], axis=1).tolist()
    return [
        Prediction(
            rows[index].place, "", key, contest.question, rows[index].labels[key], dict(zip(keys, own, strict=True))
        )
        for index, own, counted in zip(contest.split.training, shares, contest.counted, strict=False)
        if counted
    ]


def _certificate(contest: Contest, proof: Proof, held: int, bounds: int, labelled_by: str | None) -> Certificate:
    answer = None if proof.answer is None else outcomes(contest.question)[proof.answer]
    subject = (
        f"accepted {quote(answer)} answers"
        if answer
        else "other accepted answers"
        if bounds > 1
        else "accepted answers"
    )
    fault, faults = (f"differ from {labelled_by}", "differed") if labelled_by else ("are wrong", "were wrong")
    claim = f"{subject} {fault} at most {100 * proof.max_error:g}% of the time"
    seen = f"{proof.accepted} of {held} held rows were accepted, and {proof.wrong} of those {faults}"
    more = None
    if proof.threshold is not None:
        summary = f"Certified with {1 - RISK:.0%} confidence: {claim}. At a threshold of {proof.threshold:.3f}, {seen}."
    else:
        if contest.split.rows_missing:
            more = contest.split.rows_missing
            reason = (
                f"That takes at least {contest.rows_needed} rows besides the training rows, and not picked for being "
                f"hard. Label at least {more} more."
            )
        elif proof.accepted_needed and proof.accepted:
            more = contest.split.more_rows_to_hold(math.ceil(held * proof.accepted_needed / proof.accepted))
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
