"""Runs the rows that have no stored result yet, and sums up."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Unpack

from sayso import tasks
from sayso.batch import Batch, drain
from sayso.errors import InvalidRequestError, quote, read_from
from sayso.evaluation.results import Evaluation, Prediction
from sayso.evaluation.rows import Data, LabelledRow, labelled_rows
from sayso.evaluation.store import ResultStore, RowResult, open_store
from sayso.examples import ExamplesInput
from sayso.fingerprints import digest, settings_fingerprint
from sayso.prompts.turns import state_text
from sayso.questions import QuestionsInput, outcomes
from sayso.settings import Options, Settings, parse_settings

OnProgress = Callable[[int, int], object]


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
    """Score a model on a JSON Lines file, or on dicts, of the form `{"state": ..., "labels": {...}}`.

    `options` are those of `SystemOneClient`. Each row's result is kept in the file `store`, and is reused, unless
    `fresh`, while the row, its questions, the model and the wording stay the same.
    """
    if limit is not None and limit < 1:
        raise InvalidRequestError(f"got {quote(limit)}. Give a number of rows, 1 or more.", ("limit",))
    settings = parse_settings(options)
    rows = labelled_rows(data, questions, examples, settings, limit)
    fingerprint = settings_fingerprint(settings)
    keys = [digest(fingerprint, row.rubric.fingerprint, row.state) for row in rows]
    with open_store(store) as kept:
        results = {key: result for key in keys if not fresh and (result := kept.get(key))}
        resumed = sum(key in results for key in keys)
        missing = {key: row for key, row in zip(keys, rows, strict=True) if key not in results}
        if missing:
            results |= _run(
                settings, missing, kept, lambda done: on_progress(len(rows) - len(missing) + done, len(rows))
            )
    return _summarise(settings, rows, [results[key] for key in keys], resumed)


def _run(
    settings: Settings, rows: dict[str, LabelledRow], store: ResultStore, report: Callable[[int], object]
) -> dict[str, RowResult]:
    from sayso.local.backend import LocalBackend

    backend = LocalBackend(settings)

    def answer(_: int, row: LabelledRow) -> tasks.Task[tuple[list[list[float]], int]]:
        session = backend.session(diagnostics=False)
        with read_from(row.place):
            probabilities = yield from row.rubric.probabilities(backend, session, row.state)
        usage = session.usage()
        return probabilities, usage.input_tokens - usage.cached_tokens

    results = {}
    try:
        report(0)
        last = time.perf_counter()
        for key, (probabilities, tokens) in zip(rows, drain(Batch(answer, backend), rows.values()), strict=True):
            now = time.perf_counter()
            results[key], last = RowResult(probabilities, now - last, tokens), now
            store.put(key, results[key])
            report(len(results))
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
        for (key, question), probabilities in zip(row.rubric.questions.items(), result.probabilities, strict=True):
            if key not in row.labels:
                unlabelled[key] = None
                continue
            by_outcome = dict(zip(outcomes(question), probabilities, strict=True))
            predictions.append(Prediction(row.place, text, key, question, row.labels[key], by_outcome))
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
        model=settings.model,
        prompt=settings.prompt,
        rows=len(rows),
        resumed_rows=resumed,
        rows_per_second=len(rows) / sum(result.seconds for result in results),
        questions=questions,
        overall=measure(predictions, sum(seconds.values()), sum(tokens.values())),
        notes=notes,
        predictions=predictions,
    )
