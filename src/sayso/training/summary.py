"""Puts what a fit found into figures, sentences and a report."""

import math
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from scipy.special import softmax

from sayso.config import EVERY_ANSWER
from sayso.core.questions import Choice, outcomes
from sayso.errors import quote
from sayso.evaluation.metrics import measure
from sayso.evaluation.report import render_page
from sayso.evaluation.results import Prediction, Section
from sayso.models.fitted.folder import Fit
from sayso.training import verdict
from sayso.training.finishing import Winner
from sayso.training.results import CandidateResult, FitResult, NextStep, QuestionFit, Recall
from sayso.training.search import Search
from sayso.training.selection import NO_FIT, Candidate, ModelSelection
from sayso.training.sources import Sources

_MOST_ROWS_MEASURED = 5000
_BUDGET_MARGIN = 2


def summarise(selection: ModelSelection, winner: Winner, sources: Sources, labelled_by: str | None) -> QuestionFit:
    chosen, candidates = winner.candidate, []
    for candidate in _worth_showing(selection, chosen):
        metrics = measure(_predictions(selection, candidate), seconds=1, tokens=0)
        result = CandidateResult(
            name=candidate.name,
            rows=len(candidate.fitted.logits),
            accuracy=metrics.accuracy,
            f1=metrics.f1,
            brier=metrics.brier,
            calibration_error=metrics.calibration_error,
            milliseconds=1000 * sources.seconds_a_row([winner.head if candidate is chosen else candidate.head]),
            chosen=candidate is chosen,
            dropped=not {*candidate.names} <= {*chosen.names} and candidate.name != NO_FIT,
        )
        candidates.append(result)
    comparison, predictions = verdict.compare(selection, chosen), _predictions(selection, chosen)
    rows, found = (Counter(each.label for each in own) for own in (predictions, [p for p in predictions if p.correct]))
    return QuestionFit(
        verdict=verdict.in_words(selection, chosen, comparison, winner.certificates, labelled_by),
        comparison=comparison,
        accepted_share=verdict.accepted_share(winner.certificates),
        labels_to_certify=None if winner.certificates else verdict.labels_to_certify(selection, chosen),
        recall={key: Recall(rows=rows[key], found=found[key]) for key in outcomes(selection.question) if rows[key]},
        training_rows=len(selection.training(chosen.rows_learnt)),
        held_rows=len(selection.held(chosen.rows)),
        chosen=chosen.name,
        catch_all=_catch_all(selection, winner),
        labelled_by=labelled_by,
        candidates=candidates,
        certificates=list(winner.certificates),
        predictions=predictions,
    )


def question_notes(selection: ModelSelection, winner: Winner) -> list[str]:
    notes, keys = [], outcomes(selection.question)
    examples = Counter(selection.labels(winner.candidate.rows_learnt).outcomes.tolist())
    if isinstance(selection.question, Choice) and (bare := [key for i, key in enumerate(keys) if not examples[i]]):
        notes.append(f"{selection.key!r} has no examples of {quote(bare)}, so only their names speak for them.")
    if (catch_all := _catch_all(selection, winner)) is not None:
        notes.append(
            f"{selection.key!r} answers {quote(catch_all)} to text that is unlike all its rows. "
            f"To turn that off, give --catch-all {selection.key}= with no option."
        )
    wanted = selection.leader().members if selection.split.held else ()
    if short := [
        each.name for each in wanted if each not in winner.candidate.members and not selection.can_certify(each.rows)
    ]:
        notes.append(
            f"For {selection.key!r}, {short[0]} would help, but reached too few held-out rows to certify. "
            "A larger budget would let it."
        )
    return notes


def guard_notes(winners: Mapping[str, Winner], sources: Sources) -> list[str]:
    guarded = [key for key, each in winners.items() if set(each.head.inputs) - set(each.candidate.head.inputs)]
    if not guarded:
        return []
    return [f"{sources.guard.title} also runs, to guard the answers of {_listed(guarded)}. The times include that."]


def time_notes(search: Search, selections: Sequence[ModelSelection], rows_used: int, spent: float) -> list[str]:
    """What more time might buy, and a budget with which the same command would get there."""
    notes, seconds = [], 0.0
    for title, needed in search.unfinished.items():
        hopeful = [each.key for each in selections if title in each.members and title not in each.dropped]
        if hopeful:
            notes.append(f"{title} ran out of time, and could still do better for {_listed(hopeful)}.")
            seconds += needed
        elif not any(title in each.members for each in selections):
            notes.append(f"{title} was not tried, for lack of time.")
            seconds += needed
    if rows_used < (rows := len(selections[0].dataset.rows)):
        notes.append(f"Only {rows_used} of the {rows} rows were used.")
    if notes:
        # The next fit trains all that this one did again, and then goes on.
        minutes = math.ceil(_BUDGET_MARGIN * (spent + max(seconds, spent)) / 60)
        notes.append(f"To go further, fit again with --budget {minutes}m. The features computed so far are kept.")
    return notes


def next_steps(questions: Mapping[str, QuestionFit], max_error: Mapping[str, float], together: bool) -> list[NextStep]:
    """The ways to certify the bounds that failed, given the caller's `max_error`."""
    failed = [(key, each) for key, own in questions.items() for each in own.certificates if each.threshold is None]
    steps = []
    if short := [(key, each.more_rows_needed) for key, each in failed if each.more_rows_needed]:
        keys, rows = zip(*short, strict=True)
        advice = f"To certify {_listed(keys)}, add about {max(rows):,} labelled rows, picked at random, and fit again:"
        steps.append(NextStep(advice=advice, max_error=dict(max_error)))
    if laxer := [(key, each.answer, each.laxer_max_error) for key, each in failed if each.laxer_max_error]:
        bounds = dict(max_error)
        for key, answer, rate in laxer:
            is_the_overall_bound = together or (len(questions) == 1 and key not in max_error)
            bounds[f"{key}:{answer}" if answer is not None else EVERY_ANSWER if is_the_overall_bound else key] = rate
        advice = f"To certify {_listed(key for key, _, _ in laxer)} on these rows, allow more error:"
        steps.append(NextStep(advice=advice, max_error=bounds))
    if failed and not steps:
        advice = "Correct or add labels, reword the question, or try more kinds of --features. Then fit again:"
        steps.append(NextStep(advice=advice, max_error=dict(max_error)))
    return steps


def render_report(result: FitResult, fit: Fit) -> str:
    """The folder gets deployed, so it quotes no row, and none of the command's paths and addresses."""
    sections = [
        Section(key, [measure(each.predictions, seconds=1, tokens=0)], [each.predictions])
        for key, each in result.questions.items()
    ]
    verdicts = {key: _verdict(each) for key, each in result.questions.items() if each.certificates}
    steps = [(step.advice, f"sayso fit … {shlex.join(step.flags)}") for step in result.next_steps]
    values = {"result": result, "fitted": fit, "sections": sections, "verdicts": verdicts, "steps": steps}
    return render_page("training/report.html", **values)


def _listed(keys: Iterable[str]) -> str:
    return ", ".join(map(repr, dict.fromkeys(keys)))


def _verdict(question: QuestionFit) -> str:
    passed = [each.threshold is not None for each in question.certificates]
    return "yes" if all(passed) else "in part" if any(passed) else "no"


def _catch_all(selection: ModelSelection, winner: Winner) -> str | None:
    guard = winner.head.out_of_distribution
    return outcomes(selection.question)[guard.catch_all] if guard and guard.catch_all is not None else None


def _worth_showing(selection: ModelSelection, chosen: Candidate) -> list[Candidate]:
    """No fit, each source alone, any second opinion, and the chosen pool."""
    alone = [selection.no_fit(), *(selection.pool([member]) for member in selection.members.values())]
    return list({each.name: each for each in (*alone, selection.second_opinion, chosen) if each}.values())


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
