"""What a linear head cannot learn from its rows: options that have next to none, and text unlike them all."""

from collections.abc import Sequence

import numpy as np

from sayso.fitting.heads import Array, Neighbourhood, Newcomers
from sayso.fitting.linear import name_directions
from sayso.fitting.sources import Source, Vector

# Model-written, on subjects that have nothing in common. They show what "unrelated" scores with a given embedder.
STRANGERS = (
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
# The share of ordinary rows that a guard may take for strange.
_FALSE_ALARMS = 0.01
# How far from the strangers' similarity to the training rows' own a text must be to count as familiar, at most.
_FAMILIAR_FROM = 0.35
_LEAST_EXAMPLES = 3
_LEAST_ROWS_TO_SET_A_LEAD = 10


def neighbourhood(
    source: Source,
    vectors: Sequence[Vector],
    outcomes: Array,
    names: Sequence[Vector],
    strangers: Sequence[Vector],
    catch_all: int | None,
) -> Neighbourhood:
    rows, outcomes = np.stack(vectors[:_MOST_REFERENCES]), outcomes[:_MOST_REFERENCES]
    ordinary, others = rows[outcomes != catch_all], rows[outcomes == catch_all]
    known = np.stack([*ordinary, *(name for index, name in enumerate(names) if index != catch_all)])
    similarities = ordinary @ known.T
    np.fill_diagonal(similarities, -1)
    nearest = similarities.max(axis=1)
    strange = np.median((np.stack(strangers) @ known.T).max(axis=1))
    # Rows from a template are all very close, and a new wording of the same matter must not count as strange.
    least = min(np.quantile(nearest, _FALSE_ALARMS), strange + _FAMILIAR_FROM * (np.median(nearest) - strange))
    return Neighbourhood(source, np.concatenate([known, others]), len(known), float(least), catch_all)


def scarce_options(outcomes: Array, count: int, catch_all: int | None) -> Array:
    """Empty where most options are scarce: the cross-validation has then seen enough of such cases itself."""
    examples = np.bincount(outcomes, minlength=count)
    scarce = np.setdiff1d(np.flatnonzero(examples < _LEAST_EXAMPLES), [] if catch_all is None else [catch_all])
    enough = 2 * len(scarce) <= count and (~np.isin(outcomes, scarce)).sum() >= _LEAST_ROWS_TO_SET_A_LEAD
    return scarce.astype(np.int64)[: None if enough else 0]


def newcomers(
    source: Source, vectors: Sequence[Vector], outcomes: Array, names: Sequence[Vector], scarce: Array
) -> Newcomers:
    directions = name_directions(names)
    leads = Newcomers.lead(np.stack(vectors)[~np.isin(outcomes, scarce)] @ directions.T, scarce)
    return Newcomers(source, directions, scarce, max(0.0, float(np.quantile(leads, 1 - 2 * _FALSE_ALARMS))))
