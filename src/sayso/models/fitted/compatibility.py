"""The checks that keep a fit from being used with anything that it was not fitted on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sayso.config import Settings
from sayso.core.model import CheckedQuestion, Identity
from sayso.core.questions import Choice, demonstrations
from sayso.errors import InvalidQuestionError, InvalidRequestError, quote
from sayso.models.checkpoints import full_name, full_path, model_folder, weights_digest
from sayso.models.fitted import format_1
from sayso.models.fitted.folder import Fit, RecordedBase


def fitted_settings(fit: Fit, given: Settings, is_served: bool) -> Settings:
    """Settings in which what the caller left out is the fit's. What the caller gave must agree with it."""
    recorded = dict(fit.base.settings)
    if is_served != fit.base.served:
        if not fit.base.identity:
            return given  # No head uses the base model, so the other questions may be answered anywhere.
        place = "behind an API. Give its base URL" if fit.base.served else "in this process. Give no base URL"
        raise InvalidRequestError(
            f"{fit.name} was fitted on the answers of {quote(recorded['model'])} {place} or client.", ("fitted",)
        )
    chosen = {name: value for name, value in given if name in recorded.keys() & given.model_fields_set}
    chosen = {name: value for name, value in chosen.items() if value != "auto"}
    if "embedder" in chosen:
        chosen["embedder"] = full_name(given.embedder)
    if given.readout:
        chosen["readout"] = full_path(given.readout)
    # A precision stays "auto" only if no head depends on it, and a method is checked against the server.
    free = {name for name in ("precision", "method") if recorded[name] == "auto"}
    if not is_served and _is_same_model(fit.base, chosen.get("model", recorded["model"]), chosen.get("revision")):
        free |= {"model", "revision"}
    for name, value in chosen.items():
        if value != recorded[name] and name not in free:
            raise InvalidRequestError(
                f"got {quote(value)}, but {fit.name} was fitted with {quote(recorded[name])}. "
                "Leave it out, or fit again.",
                (name,),
            )
    return given.model_copy(update={name: value for name, value in (recorded | chosen).items() if value is not None})


def check_weights(name: str, revision: str | None, expected_digest: str) -> None:
    """A folder's weights can be replaced under the same name."""
    if not _has_weights(model_folder(name, revision), expected_digest):
        raise InvalidRequestError(
            f"the weights of {name!r} have changed since the fit. Restore them, or fit again.", ("fitted",)
        )


def check_identity(fit: Fit, identity: Identity) -> None:
    """A server can be started again with another model, or with other abilities."""
    found = identity.as_dict()
    for name, recorded in fit.base.identity.items():
        if found.get(name) != recorded:
            raise InvalidRequestError(
                f"the model's {name!r} changed from {quote(recorded)} to {quote(found.get(name))} since {fit.name} "
                "was fitted. Restore it, or fit again.",
                ("fitted",),
            )


def check_question(fit: Fit, key: str, asked: CheckedQuestion) -> None:
    """The order of a choice's options may change, since a head knows them by key. Examples may be left out."""
    fitted = fit.questions[key]
    for name in ("type", "instructions", "criteria"):
        before, now = getattr(fitted, name), getattr(asked.question, name)
        if before == now:
            continue
        if name == "criteria" and isinstance(fitted, Choice):
            change = _changed_option(before, now)
        else:
            change = f"changed from {quote(before)} to {quote(now)}"
        raise InvalidQuestionError(
            f"{change}, since {fit.name} was fitted. Undo the change, or fit again.", ("questions", key, name)
        )
    if asked.examples and asked.examples != demonstrations(key, fitted):
        raise InvalidQuestionError(
            f"they are not those that {fit.name} was fitted with. Leave them out, or fit again.",
            ("questions", key, "examples"),
        )


def _is_same_model(base: RecordedBase, name: str, revision: str | None) -> bool:
    """A copy of the weights in a folder will do, and so will a branch that points at the same commit."""
    if name == base.settings.model and revision is None:
        return True
    if name != base.settings.model and not Path(name).expanduser().is_dir():
        return False
    folder = model_folder(name, revision)
    return _has_weights(folder, base.weights) if base.weights else full_name(name) == base.settings.model


def _has_weights(folder: Path, expected_digest: str) -> bool:
    find_digest = format_1.sampled_digest if format_1.is_sampled(expected_digest) else weights_digest
    return find_digest(folder) == expected_digest


def _changed_option(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    changes = [f"the option {quote(key)} was added" for key in now if key not in before]
    changes += [f"the option {quote(key)} was removed" for key in before if key not in now]
    changes += [f"the description of {quote(key)} changed" for key in now if now[key] != before.get(key, now[key])]
    return " and ".join(changes[:2])
