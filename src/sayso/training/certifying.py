"""Certifies a fit's heads: which rows count, how much risk is left for this look at them, and what is then said."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from sayso.bulk.store import Store
from sayso.core.questions import Noul, Question, outcomes
from sayso.errors import quote
from sayso.models.fitted.heads import Array, Head
from sayso.training.bounds import Bounds
from sayso.training.finishing import Winner
from sayso.training.proofs import RISK, Evidence, Predicted, Proof, prove, risk_of
from sayso.training.results import Certificate, Misses
from sayso.training.selection import ModelSelection
from sayso.training.sources import Sources
from sayso.util.files import digest

# A fit is another look at an earlier one's rows if it has this share of a sample of them.
_SAME_ROWS = 0.8
_ROWS_REMEMBERED = 200
_MOST_MISSES_NAMED = 3


@dataclass(frozen=True)
class _Trial:
    """A head on its question's rows. Among the `held`, those that are unfamiliar to it have no confidence."""

    selection: ModelSelection
    head: Head
    training_rows: list[int]
    training: Predicted
    held_rows: list[int]
    held: Predicted

    def labels(self, rows: Sequence[int]) -> Array:
        return self.selection.dataset.outcomes[self.selection.key][list(rows)]

    def beats_a_constant(self) -> bool:
        """Otherwise a low error says only that one answer is common."""
        labels = self.labels([*self.training_rows, *self.held_rows])
        right = (~self.training.wrong).sum() + (~self.held.wrong).sum()
        return bool(right > np.bincount(labels[labels >= 0]).max())


class Certifier:
    """`labelled_by` names the model that gave the labels, if one did. `obstacle` says why no row can certify.

    The caller knows of `earlier_looks` at these rows, which the store may have lost, or have under another id.
    """

    def __init__(
        self,
        bounds: Mapping[str, Bounds],
        store: Store,
        earlier_looks: int,
        labelled_by: str | None,
        obstacle: str | None,
    ) -> None:
        self._bounds = bounds
        self._store = store
        self._earlier_looks = earlier_looks
        self._labelled_by = labelled_by
        self._obstacle = obstacle

    def certify(
        self, selections: Sequence[ModelSelection], winners: Mapping[str, Winner], sources: Sources, together: bool
    ) -> dict[str, Winner]:
        """If `together`, each bound also holds on the rows where all the questions' answers are accepted."""
        trials = {each.key: _trial(each, winners[each.key], sources) for each in selections if self._bounds[each.key]}
        shared = self._prove_together(list(trials.values())) if together and len(trials) > 1 else None
        certified = dict(winners)
        for key, trial in trials.items():
            bounds, count = self._bounds[key], len(trial.head.predictor.bias)
            look = shared[1] if shared else self._look([trial])
            thresholds: list[float | None] = [None] * count
            certificates = []
            for answer, max_error in bounds.items():
                covered = [each for each in range(count) if each not in bounds] if answer is None else [answer]
                proof = shared[0] if shared else self._prove(_evidence(trial, covered), max_error, look)
                for each in covered:
                    thresholds[each] = proof.threshold
                certificates.append(self._certificate(trial, answer, covered, proof, look))
            head = trial.head.model_copy(update={"thresholds": tuple(thresholds)})
            certified[key] = Winner(winners[key].candidate, head, certificates)
        return certified

    def _prove(self, evidence: Evidence, max_error: float, look: int | None) -> Proof:
        if look is None:
            return Proof(None, 0, 0)
        bounds = sum(map(len, self._bounds.values()))
        return prove(evidence, max_error, risk_of(look, bounds), risk_of(look + 1, bounds))

    def _prove_together(self, trials: Sequence[_Trial]) -> tuple[Proof, int | None]:
        """One threshold for all. The questions have one bound and the same rows, of which a head may cover fewer."""
        look = self._look(trials)
        training_rows = min(len(trial.training_rows) for trial in trials)
        held_rows = min(len(trial.held_rows) for trial in trials)
        training = _on_shared_rows([trial.training.where(np.arange(training_rows)) for trial in trials])
        alone = [trial.held.where(np.arange(held_rows)) for trial in trials]
        worst = max(training, key=lambda each: each.wrong.sum())
        held = [_familiar(each) for each in (*_on_shared_rows(alone), *alone)]
        (max_error,) = self._bounds[trials[0].selection.key].values()
        return self._prove(Evidence(worst, training_rows, held, held_rows), max_error, look), look

    def _look(self, trials: Sequence[_Trial]) -> int | None:
        """Which look at these rows this is, or None if there is nothing to test. The same test again is no new one."""
        if not all(trial.held_rows and trial.beats_a_constant() for trial in trials):
            return None
        keys = [trial.selection.key for trial in trials]
        seen = [(trial.held.answers.tolist(), trial.held.confidences.round(4).tolist()) for trial in trials]
        labels = [trial.labels(trial.held_rows).tolist() for trial in trials]
        this_test = digest(seen, labels, [list(self._bounds[key].items()) for key in keys])
        row_keys = trials[0].selection.dataset.row_keys
        rows = [int(row_keys[index]) for index in sorted([*trials[0].training_rows, *trials[0].held_rows])]
        ledger_key = digest("looks", keys)
        ledger = json.loads(self._store.get(ledger_key) or b"[]")
        for earlier in ledger:
            if earlier["test"] == this_test:
                return int(earlier["look"])
        present = set(map(int, row_keys))
        remembered = sum(fmean(row in present for row in earlier["rows"]) >= _SAME_ROWS for earlier in ledger)
        look = 1 + max(remembered, self._earlier_looks)
        ledger.append({"test": this_test, "look": look, "rows": rows[:_ROWS_REMEMBERED]})
        self._store.put({ledger_key: json.dumps(ledger).encode()})
        return look

    def _certificate(
        self, trial: _Trial, answer: int | None, covered: Sequence[int], proof: Proof, look: int | None
    ) -> Certificate:
        selection = trial.selection
        names, bounds = outcomes(selection.question), self._bounds[selection.key]
        if answer is not None:
            subject = f"accepted {quote(names[answer])} answers"
        else:
            subject = "other accepted answers" if len(bounds) > 1 else "accepted answers"
        fault = f"differ from {self._labelled_by}" if self._labelled_by else "are wrong"
        claim = f"{subject} {fault} at most {100 * bounds[answer]:g}% of the time"
        more, misses = None, {}
        if proof.threshold is None:
            more, reason = self._why_not(trial, proof, look, bounds[answer])
            summary = f"Not certified: these rows do not show that {claim}, so the fit accepts none. {reason}"
        else:
            misses = _misses(trial, covered, proof.threshold)
            summary = (
                f"Certified at the {1 - RISK:.0%} level: {claim}. "
                f"{_threshold_in_words(selection.question, covered, proof.threshold)} "
                f"Of {len(trial.held_rows)} held-out rows, {proof.accepted} were accepted, and {self._faults(proof)}."
                f"{_misses_in_words(misses)}"
            )
        if look and look > 1:
            summary += f" This is try {look} on these rows, so the test was stricter."
        return Certificate(
            answer=None if answer is None else names[answer],
            max_error=bounds[answer],
            threshold=proof.threshold,
            held_rows=len(trial.held_rows),
            accepted=proof.accepted,
            wrong=proof.wrong,
            misses=misses,
            look=look,
            more_rows_needed=more,
            laxer_max_error=proof.laxer_bound,
            summary=summary,
        )

    def _why_not(self, trial: _Trial, proof: Proof, look: int | None, max_error: float) -> tuple[int | None, str]:
        """Also gives the number of rows to label, if more would help."""
        selection = trial.selection
        if self._obstacle:
            return None, self._obstacle
        if missing := selection.split.rows_missing:
            return missing, (
                f"The test takes at least {selection.rows_needed} rows besides the training rows, and not picked for "
                f"being hard. Label at least {missing} more."
            )
        if not trial.beats_a_constant():
            return None, "The fit is no better than always giving the commonest answer. Label more of the others."
        if look is None:
            return None, "Another question, with which it is certified, has nothing to test."
        tested = self._failed_test(trial, proof, max_error)
        if skipped := int((trial.labels(trial.held_rows) < 0).sum()):
            return None, (
                f"{tested} {skipped} of the held-out rows were skipped or disputed, and each counts as a mistake. "
                "Answer every random row, and mark it as read."
            )
        if proof.held_needed is None:
            return None, f"{tested} No number of rows like these is likely to prove it. Allow more error."
        more = selection.split.more_rows_to_hold(proof.held_needed, selection.rows_needed)
        return more, f"{tested} About {more:,} more random rows are likely to be enough."

    def _failed_test(self, trial: _Trial, proof: Proof, max_error: float) -> str:
        rows = f"{len(trial.held_rows)} held-out rows"
        if not proof.accepted:
            return f"None of the {rows} got such an answer with enough confidence to be tested."
        rate = proof.wrong / proof.accepted
        why = "That is over the bound." if rate > max_error else "On so few, the true rate could be over the bound."
        taken = f"The test took the {proof.accepted} most confident such answers on {rows}"
        return f"{taken}, and {self._faults(proof)} ({rate:.1%}). {why}"

    def _faults(self, proof: Proof) -> str:
        wrong = "was wrong" if proof.wrong == 1 else "were wrong"
        return f"{proof.wrong} of those {'differed' if self._labelled_by else wrong}"


def _trial(selection: ModelSelection, winner: Winner, sources: Sources) -> _Trial:
    head, logits = winner.head, winner.candidate.fitted.logits
    rows, answers = logits.shape
    counted = selection.counted[:rows]
    training = selection.predicted(winner.candidate)
    training_rows = np.array(selection.split.training[:rows], int)[counted].tolist()
    held_rows = selection.held(winner.candidate.rows)
    # With every threshold at zero, only what is unfamiliar is turned away.
    lax = head.model_copy(update={"thresholds": (0.0,) * answers})
    decisions = [lax.decide(sources.features(head, selection.key, row)) for row in held_rows]
    probabilities = np.reshape([decision.probabilities for decision in decisions], (len(held_rows), answers))
    held = Predicted.of(probabilities, selection.dataset.outcomes[selection.key][held_rows])
    familiar = np.array([decision.accepted for decision in decisions], bool)
    held = replace(held, confidences=np.where(familiar, held.confidences, -1.0))
    return _Trial(selection, head, training_rows, training, held_rows, held)


def _evidence(trial: _Trial, covered: Sequence[int]) -> Evidence:
    training, held = (rows.where(np.isin(rows.answers, covered)) for rows in (trial.training, trial.held))
    return Evidence(training, len(trial.training_rows), [_familiar(held)], len(trial.held_rows))


def _familiar(rows: Predicted) -> Predicted:
    return rows.where(rows.confidences >= 0)


def _on_shared_rows(questions: Sequence[Predicted]) -> list[Predicted]:
    """Each question's answers, as they count if a row is accepted only when all of its answers are."""
    least = np.min([each.confidences for each in questions], axis=0)
    return [replace(each, confidences=least) for each in questions]


def _misses(trial: _Trial, covered: Sequence[int], threshold: float) -> dict[str, Misses]:
    held, labels = trial.held, trial.labels(trial.held_rows)
    mistaken = held.wrong & (held.confidences >= threshold) & np.isin(held.answers, covered)
    return {
        name: Misses(rows=int((labels == index).sum()), accepted_as_another=int(mistaken[labels == index].sum()))
        for index, name in enumerate(outcomes(trial.selection.question))
    }


def _threshold_in_words(question: Question, covered: Sequence[int], threshold: float) -> str:
    """A noul's is spelt out, since it is easily taken for the probability from which the answer is yes."""
    said = f"The confidence threshold is {threshold:.3f}"
    if not isinstance(question, Noul):
        return f"{said}: an answer is accepted only if it has at least that probability."
    least = max(0.5, threshold)
    sides = [f"at least {least:.3f} for a yes", f"at most {1 - least:.3f} for a no"]
    return f"{said}: to be accepted, the probability of yes must be {', or '.join(sides[each] for each in covered)}."


def _misses_in_words(misses: Mapping[str, Misses]) -> str:
    """An overall rate can hide that most true cases of a rare answer are accepted as something else."""
    shares = {name: each.accepted_as_another / each.rows for name, each in misses.items() if each.accepted_as_another}
    worst = sorted(shares, key=lambda name: -shares[name])
    named = [
        f"{misses[name].accepted_as_another} of the {misses[name].rows} that are {quote(name)}"
        for name in worst[:_MOST_MISSES_NAMED]
    ]
    if rest := len(worst) - len(named):
        named.append(f"smaller shares of {rest} more answers")
    return f" Accepted as another answer: {', '.join(named)}." if named else ""
