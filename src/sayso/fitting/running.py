"""`fit`: from labelled rows to a fitted folder."""

import os
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Unpack, get_args

from sayso.backends import ask_server
from sayso.errors import InvalidRequestError, quote, suggest
from sayso.evaluation.rows import Data, LabelledRow, agreement_notes, labelled_rows, models_that_labelled
from sayso.fitting.bounds import MaxError, parse_bounds
from sayso.fitting.choices import DEFAULT_BUDGET, Feature, OnProgress
from sayso.fitting.results import FitResult
from sayso.questions import Question, QuestionsInput
from sayso.settings import Options, parse_settings
from sayso.store import open_store

# Of the budget, for certifying and writing, and for the step that is under way when time runs out.
_MOST_SECONDS_RESERVED = 25


def fit(
    data: Data,
    questions: QuestionsInput | None,
    folder: str | os.PathLike[str],
    *,
    max_error: MaxError | None = None,
    budget: float = DEFAULT_BUDGET,
    features: Collection[Feature] = get_args(Feature),
    hidden_model: str | os.PathLike[str] | None = None,
    store: str | os.PathLike[str] | None = None,
    on_progress: OnProgress = lambda stage, done, total: None,
    **options: Unpack[Options],
) -> FitResult:
    """Fit a head for each question to rows as `evaluate` takes them, and write `folder` for `fitted=`.

    `budget` is in seconds. `options` are those of `SystemOneClient`. docs/fitting.md has the rest.
    """
    started = time.monotonic()
    _check_arguments(budget, features, options)
    settings, destination = parse_settings(options), Path(folder).expanduser()
    labelled = labelled_rows(data, questions, None, settings, None)
    asked = _one_set_of_questions(labelled)
    labelled_by = models_that_labelled(labelled)
    bounds = parse_bounds(max_error, asked)
    # numpy, scikit-learn and torch take seconds to import, and a mistake above need not wait for them.
    from sayso.fitting.columns import Columns
    from sayso.fitting.contest import open_contests
    from sayso.fitting.dataset import distinct_rows
    from sayso.fitting.features import Clock
    from sayso.fitting.finishing import choose_all, finish, record
    from sayso.fitting.folder import check_destination, write_folder
    from sayso.fitting.report import render_report
    from sayso.fitting.search import Search
    from sayso.fitting.summary import question_notes, summarise, time_notes

    check_destination(destination)
    if settings.is_remote and set(features) == {"hidden"} and not hidden_model:
        raise InvalidRequestError(
            "a server shows no hidden states. Add another kind, or a hidden_model.", ("features",)
        )
    settings, served = ask_server(settings)
    rows, notes = distinct_rows(labelled)
    contests, left_out = open_contests(asked, rows, bounds)
    clock = Clock(started + budget - min(_MOST_SECONDS_RESERVED, 0.1 * budget))
    with open_store(store, "features.sqlite") as kept:
        fitted_questions = {contest.key: contest.question for contest in contests}
        columns = Columns(fitted_questions, rows, settings, os.fspath(hidden_model or ""), kept, on_progress, served)
        search = Search(contests, len(rows), clock, on_progress)
        search.run(columns.to_try(features))
        chosen = choose_all(contests, columns)
        winners = {each.key: finish(each, chosen[each.key], bounds[each.key], columns) for each in contests}
    notes += [*left_out, *(note for each in contests for note in question_notes(each, winners[each.key]))]
    result = FitResult(
        folder=str(destination),
        rows=len(rows),
        questions={each.key: summarise(each, winners[each.key], rows, columns, labelled_by) for each in contests},
        notes=agreement_notes(labelled_by) + notes + time_notes(search.unfinished, contests),
        seconds=time.monotonic() - started,
    )
    fitted = record(destination.name, asked, winners, settings, columns)
    write_folder(destination, fitted, render_report(result, fitted))
    return result


def _check_arguments(budget: object, features: Collection[str], options: Options) -> None:
    if isinstance(budget, bool) or not isinstance(budget, int | float) or not budget > 0:
        raise InvalidRequestError(f"got {quote(budget)}. Give a number of seconds above 0.", ("budget",))
    if isinstance(features, str) or not features:
        raise InvalidRequestError(f"got {quote(features)}. Give a list, such as ['embedder'].", ("features",))
    for feature in features:
        if feature not in get_args(Feature):
            raise InvalidRequestError(f"got {quote(feature)}. {suggest(feature, get_args(Feature))}", ("features",))
    if options.get("fitted"):
        raise InvalidRequestError("a fit starts from rows, not from another fit. Leave it out.", ("fitted",))


def _one_set_of_questions(rows: Sequence[LabelledRow]) -> dict[str, Question]:
    questions: dict[str, Question] = {}
    for row in rows:
        for key, question in row.rubric.questions.items():
            if questions.setdefault(key, question) != question:
                raise InvalidRequestError(
                    f"{row.place}: its question {key!r} differs from an earlier row's. Give each question its own id."
                )
    return questions
