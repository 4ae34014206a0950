"""From each question's candidates to its final head: chosen, put behind a cascade, and guarded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from sayso.models.encoders.specs import HiddenFeatures
from sayso.models.fitted.heads import READOUT, Cascade, Ensemble, Head, Input
from sayso.training.bounds import Bounds
from sayso.training.guards import with_guards
from sayso.training.results import Certificate
from sayso.training.selection import LEAST_ROWS_FOR_A_CASCADE, Candidate, ModelSelection, blended
from sayso.training.sources import Sources

_SHARES = np.arange(30, 100, 5) / 100
# What a cascade may add to the Brier score, as a share of it.
_MOST_LOSS_ADDED = 0.03
# Of the time without cascades. A smaller saving is not worth any loss.
_MOST_TIME = 0.7


@dataclass(frozen=True)
class Winner:
    candidate: Candidate
    head: Head
    certificates: Sequence[Certificate] = ()


def find_winners(
    selections: Sequence[ModelSelection], bounds: Mapping[str, Bounds], catch_alls: Mapping[str, int], sources: Sources
) -> dict[str, Winner]:
    """A pass that one question needs anyway is free for the others."""
    needed = {name for each in selections for name in each.leader(certifying=True).names} - {READOUT}
    chosen = {each.key: each.with_second_opinion(each.leader(free=needed, certifying=True)) for each in selections}
    chosen = with_cascades(selections, chosen, sources)
    winners = {}
    for selection in selections:
        key = selection.key
        head = with_guards(selection, chosen[key], sources.guard, catch_alls.get(key), certifies=bool(bounds[key]))
        winners[key] = Winner(chosen[key], head)
    return winners


def stopping_early(heads: Mapping[str, Head], sources: Sources) -> dict[str, Head]:
    """Cuts each language model's pass off after the deepest layer that any head reads."""
    shorter: dict[Input, Input] = {}
    for spec, share in sources.shares_used(list(heads.values())).items():
        if isinstance(spec, HiddenFeatures):
            depths = tuple(depth for depth in spec.depths if depth / spec.depths[-1] <= share)
            shorter[spec] = spec.model_copy(update={"depths": depths})

    def shortened[T: (Head, Cascade)](stage: T) -> T:
        members = tuple(
            member.model_copy(update={"input": shorter.get(member.input, member.input)})
            for member in stage.predictor.members
        )
        return stage.model_copy(update={"predictor": Ensemble(members=members, bias=stage.predictor.bias)})

    return {
        key: shortened(head).model_copy(update={"cascade": head.cascade and shortened(head.cascade)})
        for key, head in heads.items()
    }


def with_cascades(
    selections: Sequence[ModelSelection], chosen: Mapping[str, Candidate], sources: Sources
) -> dict[str, Candidate]:
    """Lets a cheap candidate answer the states that it is sure of, which spares the winner's costly pass.

    For every question or for none, since a pass that one of them needs is not spared by the others' cascades.
    """

    def cost(*candidates: Candidate) -> float:
        return sources.seconds_a_row([each.head for each in candidates])

    quicker = {each.key: min([chosen[each.key], *_harmless(each, chosen[each.key])], key=cost) for each in selections}
    return dict(chosen) if cost(*quicker.values()) > _MOST_TIME * cost(*chosen.values()) else quicker


def _harmless(selection: ModelSelection, winner: Candidate) -> Iterator[Candidate]:
    """For each pool of the cheapest members, the cascade that answers most rows before the loss grows too large."""
    if len(winner.losses) < LEAST_ROWS_FOR_A_CASCADE or winner.cascade:
        return
    members = [each for each in selection.live_members if each.rows >= winner.rows_learnt]
    for first in (selection.pool(members[:count]) for count in range(1, len(members) + 1)):
        is_slow = any(each == READOUT or isinstance(each, HiddenFeatures) for each in first.head.inputs)
        if is_slow or {*winner.names} <= {*first.names}:
            return
        quick = first.fitted.logits[: len(winner.fitted.logits)]
        confidences = softmax(quick, axis=1).max(axis=1)
        rest = " + ".join(name for name in winner.names if name not in first.names)
        best = None
        for share in _SHARES:
            confidence = float(np.quantile(confidences, 1 - share))
            cascade = Cascade(predictor=first.fitted.predictor, confidence=confidence, share=float(share))
            fitted = replace(winner.fitted, logits=blended(cascade, quick, winner.fitted.logits))
            candidate = selection.scored(
                f"{first.name}, then {rest} if unsure", {*first.members, *winner.members}, fitted, cascade
            )
            if candidate.losses.mean() > (1 + _MOST_LOSS_ADDED) * winner.losses.mean():
                break
            best = candidate
        if best:
            yield best
