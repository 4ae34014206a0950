"""Runs the rows that have no stored result yet, and sums up."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, Unpack

from sayso import tasks
from sayso.backends import ask_server, open_service
from sayso.batch import Batch, drain
from sayso.errors import AnswerError, InvalidRequestError, quote, read_from
from sayso.evaluation.results import Evaluation, Prediction
from sayso.evaluation.rows import Data, LabelledRow, agreement_notes, labelled_rows, models_that_labelled
from sayso.examples import ExamplesInput
from sayso.fingerprints import digest, settings_fingerprint
from sayso.prompts.turns import state_text
from sayso.questions import QuestionsInput, outcomes
from sayso.scoring import Decision
from sayso.settings import Options, Settings, parse_settings
from sayso.store import Store, open_store

OnProgress = Callable[[int, int], object]


@dataclass(frozen=True)
class RowResult:
    """The lists have an item for each question asked. `seconds` is the row's share of the wall time."""

    probabilities: list[list[float]]
    accepted: list[bool | None]
    seconds: float
    computed_tokens: int

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls(**json.loads(stored))

    def to_bytes(self) -> bytes:
        return json.dumps(vars(self)).encode()


def evaluate(
    data: Data,
    questions: QuestionsInput | None = None,
    *,
    examples: ExamplesInput | None = None,
    limit: int | None = None,
    store: str | os.PathLike[str] | None = None,
    fresh: bool = False,
    on_progress: OnProgress = lambda done, total: None,
    **options: Unpack[Options],
) -> Evaluation:
    """Score a model on a file of labelled rows, or on dicts of the form `{"state": ..., "labels": {...}}`.

    `options` are those of `SystemOneClient`. Each row's result is kept in the file `store`, and is reused, unless
    `fresh`, while the row, its questions, the model and the wording stay the same.
    """
    if limit is not None and limit < 1:
        raise InvalidRequestError(f"got {quote(limit)}. Give a number of rows, 1 or more.", ("limit",))
    settings = parse_settings(options)
    rows = labelled_rows(data, questions, examples, settings, limit)
    needs_model = any(row.rubric.needs_model for row in rows)
    settings, served = ask_server(settings) if needs_model else (settings, None)
    fingerprint = settings_fingerprint(settings, needs_model, served)
    keys = [digest(fingerprint, row.rubric.fingerprint, row.state) for row in rows]
    with open_store(store, "eval.sqlite") as kept:
        results = {key: RowResult.from_bytes(found) for key in keys if not fresh and (found := kept.get(key))}
        resumed = sum(key in results for key in keys)
        missing = {key: row for key, row in zip(keys, rows, strict=True) if key not in results}
        failures: list[AnswerError] = []
        if missing:
            results |= _run(
                settings, missing, kept, failures, lambda done: on_progress(len(rows) - len(missing) + done, len(rows))
            )
    if not results:
        raise failures[0]
    answered = [row for key, row in zip(keys, rows, strict=True) if key in results]
    summary = _summarise(settings, answered, [results[key] for key in keys if key in results], resumed)
    left_out = [
        f"{len(rows) - len(answered)} of {len(rows)} rows got no usable answer, and are not scored. The first: {first}"
        for first in failures[:1]
    ]
    return summary.model_copy(update={"method": served and served.method, "notes": [*left_out, *summary.notes]})


def _run(
    settings: Settings,
    rows: dict[str, LabelledRow],
    store: Store,
    failures: list[AnswerError],
    report: Callable[[int], object],
) -> dict[str, RowResult]:
    """A row that the model will not answer is added to `failures`: it would stop every later run too."""
    backend = open_service(settings)

    def answer(_: int, row: LabelledRow) -> tasks.Task[tuple[list[Decision], int] | AnswerError]:
        session = backend.session(diagnostics=False)
        try:
            with read_from(row.place):
                decisions = yield from row.rubric.decide(backend, session, row.state)
        except AnswerError as error:
            return error
        usage = session.usage()
        return decisions, usage.input_tokens - usage.cached_tokens

    results: dict[str, RowResult] = {}
    try:
        report(0)
        last = time.perf_counter()
        for key, outcome in zip(rows, drain(Batch(answer, backend), rows.values()), strict=True):
            if isinstance(outcome, AnswerError):
                failures.append(outcome)
                report(len(results) + len(failures))
                continue
            (decisions, tokens), now = outcome, time.perf_counter()
            probabilities, accepted = [each.probabilities for each in decisions], [each.accepted for each in decisions]
            results[key], last = RowResult(probabilities, accepted, now - last, tokens), now
            store.put({key: results[key].to_bytes()})
            report(len(results) + len(failures))
    finally:
        backend.close()
    return results


def _summarise(
    settings: Settings, rows: Sequence[LabelledRow], results: Sequence[RowResult], resumed: int
) -> Evaluation:
    from sayso.evaluation.metrics import by_question, measure  # scikit-learn is slow to import.

    predictions, unlabelled = [], dict[str, None]()
    seconds: dict[str, float] = defaultdict(float)
    tokens: dict[str, float] = defaultdict(float)
    for row, result in zip(rows, results, strict=True):
        text = state_text(row.state)
        asked = zip(row.rubric.questions.items(), result.probabilities, result.accepted, strict=True)
        for (key, question), probabilities, accepted in asked:
            if key not in row.labels:
                unlabelled[key] = None
                continue
            by_outcome = dict(zip(outcomes(question), probabilities, strict=True))
            predictions.append(Prediction(row.place, text, key, question, row.labels[key], by_outcome, accepted))
            # A row's questions run in one pass, so each is charged an equal part.
            seconds[key] += result.seconds / len(result.probabilities)
            tokens[key] += result.computed_tokens / len(result.probabilities)
    questions = {key: measure(group, seconds[key], tokens[key]) for key, group in by_question(predictions).items()}
    notes = [
        f"{key!r} gave the answer {metrics.constant_answer!r} on every row. Reword it, add examples, or check that "
        "the rows hold other cases."
        for key, metrics in questions.items()
        if metrics.constant_answer is not None
    ]
    notes += [f"{key!r} has no label in any row, so it was not scored." for key in unlabelled if key not in questions]
    return Evaluation(
        model=settings.fitted.name if settings.fitted else settings.model,
        prompt=settings.prompt,
        rows=len(rows),
        resumed_rows=resumed,
        rows_per_second=len(rows) / sum(result.seconds for result in results),
        questions=questions,
        overall=measure(predictions, sum(seconds.values()), sum(tokens.values())),
        notes=agreement_notes(models_that_labelled(rows)) + notes,
        predictions=predictions,
    )
