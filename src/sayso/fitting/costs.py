"""What heads cost to run, from the time that their passes took during the fit."""

from collections.abc import Mapping, Sequence
from math import prod

from sayso.fitting.columns import Columns
from sayso.fitting.heads import Head
from sayso.fitting.sources import HiddenSource, Source


def seconds_a_row(heads: Sequence[Head], columns: Columns, paid: Mapping[Source, float] | None = None) -> float:
    """For all the heads together, leaving out the shares of passes that are `paid` for already."""
    seconds = sum(_chance_of_going_on(head) for head in heads if head.readout_weight) * columns.readout.seconds_a_row
    for source, share in shares_used(heads, columns).items():
        spared = prod(1 - _chance_of_needing(head, source) for head in heads)
        seconds += (1 - spared) * max(0, share - (paid or {}).get(source, 0)) * columns.of(source).seconds_a_row
    return seconds


def shares_used(heads: Sequence[Head], columns: Columns) -> dict[Source, float]:
    """How much of each source's pass the heads need."""
    shares: dict[Source, float] = {}
    for term in (term for head in heads for term in (*head.terms, *(head.shortcut.terms if head.shortcut else ()))):
        source, share = term.source, 1.0
        if isinstance(source, HiddenSource):
            blocks = source.blocks(len(columns.of(source).vectors[0]))
            share = next(depth for depth, own in blocks.items() if term.columns[-1] < own[-1].stop) / source.depths[-1]
        shares[source] = max(share, shares.get(source, 0))
    return shares


def _chance_of_going_on(head: Head) -> float:
    return 1 - head.shortcut.share if head.shortcut else 1.0


def _chance_of_needing(head: Head, source: Source) -> float:
    return 1.0 if source in head.first_sources else _chance_of_going_on(head) * (source in head.sources)
