"""`evaluate`: answers the rows that have no stored answers yet, and sums up."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Unpack

from sayso.bulk.answers import Answerer, StoredAnswer, answer_all, state_key
from sayso.bulk.runner import BulkRunner, check_limit
from sayso.bulk.store import open_store
from sayso.client import client_for
from sayso.config import Options, Settings
from sayso.core.questions import ExamplesInput, QuestionsInput, outcomes
from sayso.core.states import state_text
from sayso.data.answer_columns import constant_answer_note
from sayso.data.labelled import Data, LabelledRow, failure_notes, label_notes, labelled_rows
from sayso.errors import SaysoError
from sayso.evaluation.results import Evaluation, Metrics, Prediction
from sayso.util import tasks


def evaluate(
    data: Data,
    questions: QuestionsInput | None = None,
    *,
    examples: ExamplesInput | None = None,
    limit: int | None = None,
    store: str | os.PathLike[str] | None = None,
    fresh: bool = False,
    on_progress: Callable[[int, int], object] = lambda done, total: None,
    **options: Unpack[Options],
) -> Evaluation:
    """Score a model on a file of labelled rows, or on dicts of the form `{"state": ..., "labels": {...}}`.

    `options` are those of `SystemOneClient`, or an open one as `client`. Each answer is kept in the file `store`, and
    is reused, unless `fresh`, while the state, the question and the model stay the same.
    """
    check_limit(limit)
    with client_for(options) as client:
        rows = [row for row in labelled_rows(data, questions, examples, client, limit) if row.labels]
        with open_store(store) as kept:
            runner = BulkRunner(kept, lambda _, done, total: on_progress(done, total))
            answered, failures, resumed = _answer(rows, runner, client.settings, fresh)
        if not answered:
            raise failures[0]
        model_options = tasks.run(client.model.identity()).options
        has_seen = {row.place: client.model.has_seen(row.state) for row, _ in answered}
        predictions, measured, overall = _measure(
            [each for each in answered if not has_seen[each[0].place]], seen=False
        )
        seen_predictions, _, seen = _measure([each for each in answered if has_seen[each[0].place]], seen=True)
        predictions += seen_predictions
        return Evaluation(
            model=client.name,
            prompt=model_options.get("prompt", "auto"),
            method=model_options.get("method"),
            rows=len(answered),
            resumed_rows=resumed,
            rows_per_second=len(answered) / sum(answer.seconds for _, answers in answered for answer in answers),
            questions=measured,
            overall=overall,
            seen_rows=sum(has_seen.values()),
            seen=seen,
            notes=failure_notes(failures, len(rows)) + _notes(rows, measured, predictions),
            predictions=predictions,
        )


_Answered = list[tuple[LabelledRow, list[StoredAnswer]]]


def _answer(
    rows: Sequence[LabelledRow], runner: BulkRunner, settings: Settings, fresh: bool
) -> tuple[_Answered, list[SaysoError], int]:
    """The rows that got answers, the errors of the others, and how many rows needed no work."""
    answerers = {each: Answerer(runner, each, settings) for each in dict.fromkeys(row.question_set for row in rows)}
    for row in rows if fresh else ():
        answerers[row.question_set].forget([state_key(row.state)])
    results, resumed = answer_all("evaluating", [(answerers[row.question_set], row.state) for row in rows])
    answered, failures = [], []
    for row, result in zip(rows, results, strict=True):
        if isinstance(result, SaysoError):
            result.source = result.source or row.place
            failures.append(result)
        elif result:
            answered.append((row, result))
    return answered, failures, resumed


def _measure(answered: _Answered, seen: bool) -> tuple[list[Prediction], dict[str, Metrics], Metrics | None]:
    """The predictions, their metrics by question, and those of them all."""
    from sayso.evaluation.metrics import by_question, measure  # scikit-learn is slow to import.

    predictions = []
    seconds: dict[str, float] = defaultdict(float)
    tokens: dict[str, float] = defaultdict(float)
    for row, answers in answered:
        text = state_text(row.state)
        for (key, question), answer in zip(row.question_set.questions.items(), answers, strict=True):
            if key in row.labels:
                shares = dict(zip(outcomes(question), answer.probabilities, strict=True))
                label, missing = row.labels[key], answer.missing_labels
                predictions.append(
                    Prediction(row.place, text, key, question, label, shares, answer.accepted, missing, seen)
                )
                seconds[key] += answer.seconds
                tokens[key] += answer.computed_tokens
    measured = {key: measure(own, seconds[key], tokens[key]) for key, own in by_question(predictions).items()}
    overall = measure(predictions, sum(seconds.values()), sum(tokens.values())) if predictions else None
    return predictions, measured, overall


def _notes(
    rows: Sequence[LabelledRow], measured: Mapping[str, Metrics], predictions: Sequence[Prediction]
) -> list[str]:
    notes = label_notes(rows)
    if seen := len({each.place for each in predictions if each.seen}):
        notes.append(f"The fit has seen {seen} of these rows, which are counted apart. Only new rows measure it.")
    if estimated := sum(bool(each.missing_labels) for each in predictions):
        notes.append(
            f"In {estimated} answers, the server left some options out, and their probabilities are estimates."
        )
    scored = {each.question_id for each in predictions}
    for key, metrics in measured.items():
        if metrics.constant_answer is not None:
            notes.append(constant_answer_note(key, metrics.constant_answer))
    asked = dict.fromkeys(key for row in rows for key in row.question_set.questions)
    return notes + [f"{key!r} has no label in any row, so it was not scored." for key in asked if key not in scored]
