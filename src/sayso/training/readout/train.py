"""From a folder of labelled tasks to a readout's file."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Unpack

from sayso.bulk.runner import BulkRunner, OnProgress
from sayso.bulk.store import open_store
from sayso.config import DEFAULT_TASK_CHARACTERS, Options, parse_settings
from sayso.core.questions import demonstrations, outcomes
from sayso.core.states import parse_state
from sayso.errors import InvalidRequestError, quote, suggest
from sayso.lm.heads import ReadoutCard, ReadoutWeights
from sayso.lm.prompts.learned import LEARNED_WORDING_VERSION, LearnedWording, View
from sayso.models.checkpoints import loading, model_folder, weights_digest
from sayso.training.readout.cases import Case
from sayso.training.readout.features import HiddenStates
from sayso.training.readout.mixture import GENERATED_TASKS, GENERATED_TWINS, generated_cases, labelled_cases
from sayso.training.readout.report import ReadoutReport, task_reports
from sayso.training.readout.tasks import find_tasks, read_task
from sayso.training.readout.validation import HeadTrainer, ReadCase, assign_folds, fit_temperatures
from sayso.util.files import atomic_write

_SHARES_OF_DEPTH = (0.5, 0.6, 0.7)
# One head serves both views, and needs fewer of the second, which share no tokens with each other.
_SECOND_VIEW_EVERY = 3
_MODEL_OPTIONS = ("model", "revision", "device", "precision", "cache_bytes", "step_tokens", "max_prompt_tokens")


def train_readout(
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    skip: Collection[str] = (),
    twins: Sequence[Collection[str]] = (),
    layers: Collection[int] = (),
    characters: int = DEFAULT_TASK_CHARACTERS,
    store: str | os.PathLike[str] | None = None,
    on_progress: OnProgress = lambda stage, done, total: None,
    **options: Unpack[Options],
) -> ReadoutReport:
    """Trains on about `characters` of text from each task, but for those to `skip`. docs/readout.md has more."""
    settings, path = parse_settings(options), Path(output).expanduser()
    for name in sorted(settings.model_fields_set.difference(_MODEL_OPTIONS)):
        raise InvalidRequestError("this plays no part in training a readout. Leave it out.", (name,))
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise InvalidRequestError(f"cannot write {path}. Name a file in a folder that exists and can be written.")
    mixture = build_mixture(Path(data).expanduser(), skip, twins, characters)
    folder = model_folder(settings.model, settings.revision)
    layers = _checked_layers(layers, _layer_count(settings.model, folder))
    with open_store(store) as opened:
        cases = read_cases(mixture, HiddenStates(folder, settings, layers, BulkRunner(opened, on_progress)))

    folds, fits = assign_folds(mixture, [*twins, *GENERATED_TWINS]), count(1)
    heads, held_out = [], []

    def on_fit() -> None:
        on_progress("Fitting heads", next(fits), 2 * (len(folds) + 1))

    for is_noul in True, False:
        if not (own := [case for case in cases if case.is_noul == is_noul]):
            raise InvalidRequestError("the model could read too few cases. Raise characters, or max_prompt_tokens.")
        trainer = HeadTrainer(own)
        held_out += trainer.cross_validate(folds, on_fit)
        heads.append(trainer.fit())
        on_fit()
    card = ReadoutCard(
        model=folder.name if Path(settings.model).expanduser().is_dir() else settings.model,
        weights=weights_digest(folder),
        wording=LEARNED_WORDING_VERSION,
        layers=layers,
        temperatures=fit_temperatures(held_out),
        tasks=tuple(mixture),
    )
    weights = ReadoutWeights(card, *heads)
    with atomic_write(path) as staged:
        staged.write_bytes(weights.to_bytes())
    unread = sum(map(len, mixture.values())) - len(cases)
    return ReadoutReport(path=path, card=card, tasks=task_reports(held_out, weights), unread_cases=unread)


def build_mixture(
    folder: Path, skip: Collection[str], twins: Sequence[Collection[str]], characters: int
) -> dict[str, list[Case]]:
    if not isinstance(characters, int) or characters < 1:
        raise InvalidRequestError(f"got {quote(characters)}. Give a whole number, 1 or more.", ("characters",))
    files = find_tasks(folder)
    known = [*files, *GENERATED_TASKS]
    for option, names in {"skip": skip, "twins": [name for group in twins for name in group]}.items():
        for name in sorted(set(names).difference(known)):
            raise InvalidRequestError(f"there is no task {quote(name)}. {suggest(name, known)}", (option,))
    mixture = {
        name: labelled_cases(read_task(name, files[name]), characters)
        if name in files
        else generated_cases(name, characters)
        for name in known
        if name not in skip
    }
    return {name: [case for case in cases if len(outcomes(case.question)) > 1] for name, cases in mixture.items()}


def read_cases(mixture: Mapping[str, Sequence[Case]], hidden_states: HiddenStates) -> list[ReadCase]:
    planned = [(task, case, _views(case, number)) for task, own in mixture.items() for number, case in enumerate(own)]
    hidden_states.compute([view for _, _, views in planned for view in views])
    cases = []
    for task, case, views in planned:
        read = [(view, found) for view in views if (found := hidden_states.get(view)) is not None]
        if len(read) == len(views):
            cases.append(ReadCase(task, case, read))
    return cases


def _views(case: Case, number: int) -> list[View]:
    views = LearnedWording(case.question, demonstrations("case", case.question)).views(parse_state(case.state))
    return views if number % _SECOND_VIEW_EVERY == 0 else views[:1]


def _layer_count(model: str, folder: Path) -> int:
    with loading(model):
        config = json.loads((folder / "config.json").read_bytes())
        text_config = config.get("text_config", config)
        return int(text_config.get("num_hidden_layers") or text_config["n_layer"])


def _checked_layers(layers: Collection[int], depth: int) -> tuple[int, ...]:
    for layer in layers:
        if not isinstance(layer, int) or not 1 <= layer <= depth:
            raise InvalidRequestError(f"got {quote(layer)}. The model's layers run from 1 to {depth}.", ("layers",))
    return tuple(sorted(set(layers) or {max(1, round(share * depth)) for share in _SHARES_OF_DEPTH}))
