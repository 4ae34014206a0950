"""What a linear head cannot learn from its rows: options that have next to none, and text unlike them all."""

from collections.abc import Mapping, Sequence

import numpy as np

from sayso.core.questions import Choice, Question, outcomes
from sayso.errors import InvalidRequestError, quote, suggest
from sayso.lm.prompts.options import option_texts
from sayso.models.encoders.specs import FeatureSpec, Vector
from sayso.models.fitted.heads import READOUT, Array, Head, OutOfDistribution, RareClasses, means_anything_else
from sayso.training.learners import name_directions
from sayso.training.selection import NO_FIT, Candidate, ModelSelection
from sayso.training.sources import EncoderSource

# Model-written, on subjects that have nothing in common. They show what "unrelated" scores with a given embedder.
_STRANGERS = (
    "The tide goes out a long way on this part of the coast.",
    "Fold the egg whites in gently and bake for twenty minutes.",
    "Who painted the ceiling of that chapel?",
    "A triangle's angles add up to two right angles.",
    "Our cat sleeps on the radiator all winter.",
    "Tune the lowest string down a whole step.",
    "How far away is the nearest star?",
    "Prune the apple trees before the buds open.",
    "The bishop can only move along diagonals.",
    "Knit two rows, then purl one.",
    "Glaciers carved these valleys long ago.",
)
_MOST_REFERENCES = 2000
# The share of ordinary rows that may be taken for strange. With less, a few odd rows would let all strangers in.
_MOST_TAKEN_FOR_STRANGE = 0.05
_MOST_TAKEN_FOR_RARE = 0.02
# How far from the strangers' similarity to the training rows' own a text must be to count as familiar, at most.
_FAMILIAR_FROM = 0.35
_LEAST_EXAMPLES = 3
_LEAST_ROWS_TO_SET_A_LEAD = 10


def parse_catch_alls(given: Mapping[str, str | None], questions: Mapping[str, Question]) -> dict[str, int]:
    """For each choice that has one, the index of the option that collects unfamiliar text."""
    choices = {key: outcomes(question) for key, question in questions.items() if isinstance(question, Choice)}
    names = {key: next(filter(means_anything_else, options), None) for key, options in choices.items()}
    for key, name in given.items():
        if key not in choices:
            remedy = suggest(key, choices) if choices else "Leave it out."
            raise InvalidRequestError(f"no choice has the id {quote(key)}. {remedy}", ("catch_all",))
        if name is not None and name not in choices[key]:
            raise InvalidRequestError(f"got {quote(name)}. {suggest(name, choices[key])}", ("catch_all", key))
        names[key] = name
    return {key: choices[key].index(name) for key, name in names.items() if name is not None}


def with_guards(
    selection: ModelSelection, candidate: Candidate, embedder: EncoderSource, catch_all: int | None, certifies: bool
) -> Head:
    head, question = candidate.head, selection.question
    labels = selection.labels(candidate.rows_learnt)
    if (labels.outcomes == catch_all).all() or candidate.name == NO_FIT:
        catch_all = None
    rare: Array = np.zeros(0, int)
    # The language model needs no examples to know an option.
    if isinstance(question, Choice) and READOUT not in head.first_inputs:
        rare = _rare_options(labels.outcomes, labels.count, catch_all)
    checks_distribution = certifies or catch_all is not None
    if not (checks_distribution or len(rare)):
        return head
    embedder.grow(candidate.rows_learnt)
    vectors = embedder.vectors_of(selection.key, selection.training(candidate.rows_learnt))
    names = embedder.of_texts(option_texts(question))
    guards: dict[str, object] = {}
    if len(rare):
        guards["rare_classes"] = _rare_classes(embedder.spec, vectors, labels.outcomes, names, rare)
    if checks_distribution:
        strangers = embedder.of_texts(_STRANGERS)
        guards["out_of_distribution"] = _out_of_distribution(
            embedder.spec, vectors, labels.outcomes, names, strangers, catch_all
        )
    return head.model_copy(update=guards)


def _out_of_distribution(
    spec: FeatureSpec,
    vectors: Sequence[Vector],
    outcomes: Array,
    names: Sequence[Vector],
    strangers: Sequence[Vector],
    catch_all: int | None,
) -> OutOfDistribution:
    rows, outcomes = np.stack(vectors[:_MOST_REFERENCES]), outcomes[:_MOST_REFERENCES]
    ordinary, others = rows[outcomes != catch_all], rows[outcomes == catch_all]
    known = np.stack([*ordinary, *(name for index, name in enumerate(names) if index != catch_all)])
    similarities = ordinary @ known.T
    np.fill_diagonal(similarities, -1)
    nearest = similarities.max(axis=1)
    strange = np.median((np.stack(strangers) @ known.T).max(axis=1))
    # Rows from a template are all very close, and a new wording of the same matter must not count as strange.
    between = strange + _FAMILIAR_FROM * (np.median(nearest) - strange)
    least = min(np.quantile(nearest, _MOST_TAKEN_FOR_STRANGE), between)
    return OutOfDistribution(
        input=spec,
        references=np.concatenate([known, others]),
        ordinary=len(known),
        least_similarity=float(least),
        catch_all=catch_all,
    )


def _rare_options(outcomes: Array, count: int, catch_all: int | None) -> Array:
    """Empty where most options are rare: the cross-validation has then seen enough of such cases itself."""
    examples = np.bincount(outcomes, minlength=count)
    rare = np.setdiff1d(np.flatnonzero(examples < _LEAST_EXAMPLES), [] if catch_all is None else [catch_all])
    enough = 2 * len(rare) <= count and (~np.isin(outcomes, rare)).sum() >= _LEAST_ROWS_TO_SET_A_LEAD
    return np.array(rare if enough else [], np.int64)


def _rare_classes(
    spec: FeatureSpec, vectors: Sequence[Vector], outcomes: Array, names: Sequence[Vector], rare: Array
) -> RareClasses:
    directions = name_directions(names)
    leads = RareClasses.lead(np.stack(vectors)[~np.isin(outcomes, rare)] @ directions.T, rare)
    least_lead = max(0.0, float(np.quantile(leads, 1 - _MOST_TAKEN_FOR_RARE)))
    return RareClasses(input=spec, names=directions, outcomes=rare, least_lead=least_lead)
