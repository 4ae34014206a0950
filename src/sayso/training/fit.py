"""`fit`: from labelled rows to a fitted folder."""

import os
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Unpack, get_args

from sayso.bulk.runner import BulkRunner, OnProgress
from sayso.bulk.store import open_store
from sayso.client import SystemOneClient, client_for
from sayso.config import DEFAULT_BUDGET, FeatureKind, MaxError, Options
from sayso.core.questions import Question, QuestionsInput
from sayso.data.labelled import (
    Data,
    LabelledFile,
    LabelledRow,
    TooFewLabelsError,
    failure_notes,
    label_notes,
    labelled_rows,
    models_that_labelled,
)
from sayso.data.reviews import UNMARKED
from sayso.errors import InvalidRequestError, SaysoError, quote, suggest
from sayso.models.checkpoints import full_name, full_path
from sayso.models.fitted.folder import Fit, RecordedBase, RecordedSettings, check_destination, write_folder
from sayso.models.fitted.heads import READOUT, Head
from sayso.training.bounds import by_target, parse_bounds
from sayso.training.certifying import Certifier
from sayso.training.dataset import DistinctRow, distinct_rows
from sayso.training.finishing import find_winners, stopping_early
from sayso.training.guards import parse_catch_alls
from sayso.training.results import FitResult
from sayso.training.search import Search
from sayso.training.selection import start_selections
from sayso.training.sources import BadRowsError, Sources
from sayso.training.summary import guard_notes, next_steps, question_notes, render_report, summarise, time_notes
from sayso.training.verdict import advice
from sayso.util import tasks

# Of the budget, for certifying and writing, and for the step that is under way when time runs out.
_MOST_SECONDS_RESERVED = 25


def fit(
    data: Data,
    questions: QuestionsInput | None,
    folder: str | os.PathLike[str],
    *,
    max_error: MaxError | None = None,
    together: bool = False,
    earlier_looks: int = 0,
    catch_all: Mapping[str, str | None] | None = None,
    budget: float = DEFAULT_BUDGET,
    features: Collection[FeatureKind] = get_args(FeatureKind),
    hidden_model: str | os.PathLike[str] | None = None,
    model_labelled: Data | None = None,
    report: bool = True,
    store: str | os.PathLike[str] | None = None,
    on_progress: OnProgress = lambda stage, done, total: None,
    **options: Unpack[Options],
) -> FitResult:
    """Fit a head for each question to rows as `evaluate` takes them, and write `folder` for `fitted=`.

    `budget` is in seconds. `options` are those of `SystemOneClient`, or an open one as `client`. docs/fitting.md has
    the rest.
    """
    started = time.monotonic()
    _check_arguments(budget, features, earlier_looks)
    destination = Path(folder).expanduser()
    with client_for(options) as client:
        if client.settings.fitted:
            raise InvalidRequestError("a fit starts from rows, not from another fit. Leave it out.", ("fitted",))
        data = LabelledFile(data) if isinstance(data, str | os.PathLike) else data
        labelled = labelled_rows(data, questions, None, client, None)
        asked = _one_set_of_questions(labelled)
        bounds = parse_bounds(max_error, asked)
        if together and (
            isinstance(max_error, Mapping | None) or any(row.labels.keys() != asked.keys() for row in labelled)
        ):
            problem = "this needs one max_error for all the questions, and every label on every row. Leave it out."
            raise InvalidRequestError(problem, ("together",))
        catch_alls = parse_catch_alls(catch_all or {}, asked)
        labelled_by = models_that_labelled(labelled)
        obstacle = UNMARKED if any(row.unmarked for row in labelled) else None
        if client.model.address and set(features) == {"hidden"} and not hidden_model:
            problem = "a server shows no hidden states. Add another kind, or a hidden_model."
            raise InvalidRequestError(problem, ("features",))
        answered = _answered_by_a_model(model_labelled, asked, features, client)
        check_destination(destination)
        if client.model.address:
            tasks.run(client.model.identity())  # A server that cannot be reached is found before the work.
        deadline = started + budget - min(_MOST_SECONDS_RESERVED, 0.1 * budget)
        rows, duplicate_notes = distinct_rows(labelled)
        failures: list[SaysoError] = []
        with open_store(store) as kept:
            runner = BulkRunner(kept, on_progress)
            while True:
                try:
                    dataset, selections, left_out = start_selections(asked, rows, bounds)
                    with closing(Sources(dataset, client, os.fspath(hidden_model or ""), answered, runner)) as sources:
                        search = Search(selections, sources, deadline, on_progress)
                        search.run(features)
                        winners = find_winners(selections, bounds, catch_alls, sources)
                    break
                except BadRowsError as bad:
                    # Without them the split changes, so the search starts again. What it computed is in the store.
                    failures += bad.errors.values()
                    rows = [row for row in rows if row.place not in bad.errors]
                except TooFewLabelsError as error:
                    raise (failures[0] if failures else error) from None
            certifier = Certifier(bounds, kept, earlier_looks, labelled_by, obstacle)
            winners = certifier.certify(selections, winners, sources, together)
        rows_used = max(winner.candidate.rows_learnt for winner in winners.values())
        heads = stopping_early({key: winner.head for key, winner in winners.items()}, sources)
        fitted = Fit(
            destination.name,
            _recorded_base(client, heads.values(), sources),
            asked,
            heads,
            dataset.row_keys[:rows_used],
        )
    summaries = {each.key: summarise(each, winners[each.key], sources, labelled_by) for each in selections}
    more_labels, next_step = advice(summaries)
    result = FitResult(
        folder=str(destination),
        rows=rows_used,
        questions=summaries,
        advice=next_step,
        more_labels=more_labels,
        notes=[
            *failure_notes(failures, len(rows) + len(failures)),
            *label_notes(labelled),
            *duplicate_notes,
            *left_out,
            *(note for each in selections for note in question_notes(each, winners[each.key])),
            *guard_notes(winners, sources),
            *time_notes(search, selections, rows_used, time.monotonic() - started),
        ],
        next_steps=next_steps(summaries, by_target(max_error), together),
        seconds=time.monotonic() - started,
    )
    source = data.permissions if isinstance(data, LabelledFile) else None
    write_folder(destination, fitted, render_report(result, fitted) if report else None, source)
    return result


def _answered_by_a_model(
    data: Data | None, questions: Mapping[str, Question], features: Collection[FeatureKind], client: SystemOneClient
) -> list[DistinctRow]:
    if data is None:
        return []
    if "tuned" not in features:
        problem = "only a tuned encoder learns from these rows. Add 'tuned' to the features, or leave them out."
        raise InvalidRequestError(problem, ("model_labelled",))
    return distinct_rows(labelled_rows(data, questions, None, client, None))[0]


def _recorded_base(client: SystemOneClient, heads: Iterable[Head], sources: Sources) -> RecordedBase:
    model, given = client.model, client.settings
    settings = given.model_dump(include=set(RecordedSettings.model_fields))
    settings["embedder"] = full_name(given.embedder)
    settings["readout"] = given.readout and full_path(given.readout)
    weights, expected = None, {}
    # A model that the search never reached is not downloaded only to be pinned.
    if sources.readout.was_used or model.address or Path(given.model).expanduser().is_dir():
        identity = tasks.run(model.identity())
        settings |= {"model": model.name, "api": identity.options.get("api")}
        if identity.checkpoint:
            (settings["model"], settings["revision"]), weights = identity.checkpoint, identity.weights
        if any(READOUT in head.inputs for head in heads):
            # Otherwise "auto" stays open, for the questions that have no head. Hidden states record their own.
            settings["precision"] = identity.precision or given.precision
            expected = identity.as_dict()
    served = bool(model.address)
    return RecordedBase(settings=RecordedSettings(**settings), served=served, weights=weights, identity=expected)


def _check_arguments(budget: object, features: Collection[str], earlier_looks: object) -> None:
    if not isinstance(earlier_looks, int) or earlier_looks < 0:
        raise InvalidRequestError(f"got {quote(earlier_looks)}. Give a number of tries, 0 or more.", ("earlier_looks",))
    if isinstance(budget, bool) or not isinstance(budget, int | float) or not budget > 0:
        raise InvalidRequestError(f"got {quote(budget)}. Give a number of seconds above 0.", ("budget",))
    if isinstance(features, str) or not features:
        raise InvalidRequestError(f"got {quote(features)}. Give a list, such as ['embedder'].", ("features",))
    for feature in features:
        if feature not in get_args(FeatureKind):
            raise InvalidRequestError(f"got {quote(feature)}. {suggest(feature, get_args(FeatureKind))}", ("features",))


def _one_set_of_questions(rows: Sequence[LabelledRow]) -> dict[str, Question]:
    questions: dict[str, Question] = {}
    for row in rows:
        for key, question in row.question_set.questions.items():
            if questions.setdefault(key, question) != question:
                raise InvalidRequestError(
                    f"{row.place}: its question {key!r} differs from an earlier row's. Give each question its own id."
                )
    return questions
