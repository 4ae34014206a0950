"""Lets a cheap candidate answer the states that it is sure of, which spares the winner's costly pass for the rest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from sayso.fitting.blending import Part
from sayso.fitting.columns import Columns
from sayso.fitting.contest import Candidate, Contest
from sayso.fitting.costs import seconds_a_row
from sayso.fitting.heads import Shortcut, log_probabilities

# With fewer rows, a cut that looks harmless may only be lucky.
_LEAST_ROWS = 300
_SHARES = np.arange(30, 100, 5) / 100
# What a shortcut may add to the Brier score, as a share of it.
_MOST_LOSS_ADDED = 0.03
# Of the time without shortcuts. A smaller saving is not worth any loss.
_MOST_TIME = 0.7


def with_shortcuts(
    contests: Sequence[Contest], chosen: Mapping[str, Candidate], columns: Columns
) -> dict[str, Candidate]:
    """For every question or for none, since a pass that one of them needs is not spared by the others' shortcuts."""

    def cost(*candidates: Candidate) -> float:
        return seconds_a_row([each.part.head for each in candidates], columns)

    quicker = {each.key: min([chosen[each.key], *_harmless(each, chosen[each.key])], key=cost) for each in contests}
    if cost(*quicker.values()) > _MOST_TIME * cost(*chosen.values()):
        return dict(chosen)
    for contest in contests:
        if quicker[contest.key] is not chosen[contest.key]:
            contest.candidates["shortcut"] = [quicker[contest.key]]
    return quicker


def _harmless(contest: Contest, winner: Candidate) -> Iterator[Candidate]:
    """For each cheap candidate, the shortcut that answers most rows before the loss first grows too large."""
    if len(winner.losses) < _LEAST_ROWS:
        return
    slow = softmax(winner.part.logits, axis=1)
    for gate in contest.all_candidates:
        head, best = gate.part.head, None
        is_quick = not head.readout_weight and all(source.kind != "hidden" for source in head.sources)
        if gate is winner or gate.rows < winner.rows or not is_quick:
            continue
        quick = softmax(gate.part.logits[: len(slow)], axis=1)
        confidences = quick.max(axis=1, keepdims=True)
        rest = " + ".join(name for name in winner.names if name not in gate.names)
        for share in _SHARES:
            shortcut = Shortcut(head.terms, head.bias, float(np.quantile(confidences, 1 - share)), float(share))
            trust = shortcut.trust(confidences)
            part = Part(
                log_probabilities(trust * quick + (1 - trust) * slow), replace(winner.part.head, shortcut=shortcut)
            )
            candidate = contest.scored([f"{gate.name}, then {rest} if unsure"], part, winner.rows)
            if candidate.losses.mean() > (1 + _MOST_LOSS_ADDED) * winner.losses.mean():
                break
            best = candidate
        if best:
            yield best
