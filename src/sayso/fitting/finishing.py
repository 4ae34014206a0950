"""From each question's contest to its final head: chosen, guarded and certified."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.special import softmax

from sayso.fitting import guards
from sayso.fitting.bounds import Bounds
from sayso.fitting.certifying import Outcomes, Proof, certify
from sayso.fitting.columns import Columns, precision_used
from sayso.fitting.contest import Candidate, Contest
from sayso.fitting.costs import seconds_a_row, shares_used
from sayso.fitting.fitted import Fitted, RecordedServer, RecordedSettings, wording
from sayso.fitting.heads import Array, Head
from sayso.fitting.shortcuts import with_shortcuts
from sayso.fitting.sources import HiddenSource, PinnedModel, Source, full_name
from sayso.local.files import model_folder
from sayso.questions import Choice, Question
from sayso.readouts.shortlist import is_catch_all, option_texts
from sayso.settings import Settings


@dataclass(frozen=True)
class Winner:
    candidate: Candidate
    head: Head
    proofs: list[Proof]


def choose_all(contests: Sequence[Contest], columns: Columns) -> dict[str, Candidate]:
    """A pass that one question needs anyway is free for the others."""
    alone = [contest.choose(lambda head: seconds_a_row([head], columns)) for contest in contests]
    paid = shares_used([candidate.part.head for candidate in alone], columns)
    chosen = {contest.key: contest.choose(lambda head: seconds_a_row([head], columns, paid)) for contest in contests}
    return with_shortcuts(contests, chosen, columns)


def finish(contest: Contest, candidate: Candidate, bounds: Bounds, columns: Columns) -> Winner:
    head = _guarded(contest, candidate, columns, certifies=bool(bounds))
    if not bounds:
        return Winner(candidate, head, [])
    answers, held = len(head.bias), contest.held(candidate.rows)
    labels = contest.outcomes[: len(candidate.part.logits)]
    training = Outcomes.of(softmax(candidate.part.logits, axis=1), labels).where(contest.counted[: len(labels)])
    # With every threshold at zero, only what is unfamiliar is turned away.
    trial = replace(head, thresholds=(0.0,) * answers)
    readouts = columns.readout.probabilities[contest.key] if head.readout_weight else {}
    vectors = {source: columns.of(source).vectors for source in head.sources}
    decisions = [trial.decide({key: each[row] for key, each in vectors.items()}, readouts.get(row)) for row in held]
    probabilities = np.reshape([decision.probabilities for decision in decisions], (len(held), answers))
    familiar = np.array([decision.accepted for decision in decisions], bool)
    unseen = Outcomes.of(probabilities, contest.outcomes_of(held)).where(familiar)
    proofs = certify(bounds, answers, training, unseen, len(held))
    threshold_of = {answer: proof.threshold for proof in proofs for answer in proof.answers}
    return Winner(candidate, replace(head, thresholds=tuple(map(threshold_of.get, range(answers)))), proofs)


def record(
    name: str, questions: Mapping[str, Question], winners: Mapping[str, Winner], settings: Settings, columns: Columns
) -> Fitted:
    heads = _stop_early({key: winner.head for key, winner in winners.items()}, columns)
    served = columns.readout.served
    server = RecordedServer.of(served, settings) if served else None
    asking = {
        key: wording(questions[key], settings.prompt, server) for key, head in heads.items() if head.readout_weight
    }
    # A model that the search never reached is not downloaded only to be pinned.
    fetched = columns.readout.was_used or Path(settings.model).expanduser().is_dir()
    model = PinnedModel.find(settings.model, settings.revision) if fetched and not served else None
    # "auto" may mean int8 for the language model and float32 for another. Hidden states record their own.
    precision = settings.precision
    if asking and not served:
        precision = precision_used(settings, model_folder(settings.model, settings.revision))
    recorded = RecordedSettings(
        model=model.name if model else settings.model,
        revision=model.revision if model else settings.revision,
        digest=model.digest if model else None,
        precision=precision,
        prompt=settings.prompt,
        calibrate=settings.calibrate,
        embedder=full_name(settings.embedder),
        method=settings.method,
        reasoning=settings.reasoning,
        api=served.api if served else None,
        server=server,
    )
    return Fitted(name, recorded, dict(questions), heads, asking)


def _stop_early(heads: Mapping[str, Head], columns: Columns) -> dict[str, Head]:
    """Cuts each language model's pass off after the deepest layer that any head reads."""
    shorter: dict[Source, Source] = {
        source: source.model_copy(update={"depths": tuple(d for d in source.depths if d / source.depths[-1] <= share)})
        for source, share in shares_used(list(heads.values()), columns).items()
        if isinstance(source, HiddenSource)
    }
    return {
        key: replace(head, terms=tuple(replace(t, source=shorter.get(t.source, t.source)) for t in head.terms))
        for key, head in heads.items()
    }


def _guarded(contest: Contest, candidate: Candidate, columns: Columns, certifies: bool) -> Head:
    head, question, column = candidate.part.head, contest.question, columns.guard
    outcomes = contest.labels(candidate.rows).outcomes
    catch_all = None
    scarce: Array = np.zeros(0, int)
    if isinstance(question, Choice):
        catch_alls = [index for index, key in enumerate(question.criteria) if is_catch_all(question, key)]
        catch_all = catch_alls[0] if catch_alls and (outcomes != catch_alls[0]).any() else None
        if head.shortcut or not head.readout_weight:  # The language model needs no examples to know an option.
            scarce = guards.scarce_options(outcomes, len(head.bias), catch_all)
    if not (certifies or catch_all is not None or len(scarce)):
        return head
    column.grow(candidate.rows, clock=None)
    vectors = [column.vectors[index] for index in contest.training(candidate.rows)]
    names = column.of_texts(option_texts(question))
    if len(scarce):
        head = replace(head, newcomers=guards.newcomers(column.source, vectors, outcomes, names, scarce))
    if certifies or catch_all is not None:
        strangers = column.of_texts(guards.STRANGERS)
        found = guards.neighbourhood(column.source, vectors, outcomes, names, strangers, catch_all)
        head = replace(head, neighbourhood=found)
    return head
