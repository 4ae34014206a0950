"""A fit in memory, and the checks that keep it from being used with anything it was not fitted on."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from sayso.errors import InvalidQuestionError, InvalidRequestError, located, quote
from sayso.examples import Demonstration, demonstrations
from sayso.fingerprints import digest
from sayso.fitting.heads import Head
from sayso.fitting.sources import PinnedModel, Stored, full_name
from sayso.prompts import formats, v1
from sayso.prompts.labelling import label_question
from sayso.questions import Choice, Question
from sayso.readouts.choosing import remote_question
from sayso.reads import Abilities
from sayso.settings import Api, Method, Precision, PromptName, ReasoningConfig, Settings
from sayso.states import State

_PROBE = State("{state}")


class RecordedServer(Stored):
    """What a server had, and how it was asked. Its URL is left out: a folder must not decide where a key is sent.

    `extra_body` is a digest, since those fields may hold a secret.
    """

    weights: str
    method: str
    has_prefill: bool
    extra_body: str

    @classmethod
    def of(cls, served: Abilities, settings: Settings) -> Self:
        fields = digest(json.dumps(settings.extra_body, sort_keys=True))
        return cls(weights=served.weights, method=served.method, has_prefill=served.has_prefill, extra_body=fields)


class RecordedSettings(Stored):
    """The client options that change the language model's answers.

    `digest` identifies its weights. It is None if the fit never needed them, and so never fetched them, or if
    they were on a `server`.
    """

    model: str
    revision: str | None
    digest: str | None
    precision: Precision
    prompt: PromptName
    calibrate: bool
    embedder: str
    method: Method = "auto"
    reasoning: ReasoningConfig | None = None
    api: Api | None = None
    server: RecordedServer | None = None


@dataclass(frozen=True)
class Fitted:
    """A question with no head is left to the language model. `wording` has the prompts of the heads that ask it."""

    name: str
    settings: RecordedSettings
    questions: dict[str, Question]
    heads: Mapping[str, Head]
    wording: Mapping[str, list[str]]
    tensor_file: str = ""

    @property
    def fingerprint(self) -> object:
        numbers = [
            (key, head.readout_weight, head.thresholds, head.shortcut and head.shortcut.confidence)
            for key, head in self.heads.items()
        ]
        return self.tensor_file, numbers

    def complete(self, given: Settings) -> Settings:
        """Settings in which what the caller left out is the fit's. What the caller gave must agree with it."""
        if given.is_remote != bool(self.settings.server):
            return self._with_another_model(given)
        recorded = {name: value for name, value in self.settings if name not in ("digest", "server")}
        chosen = {name: getattr(given, name) for name in recorded if name in given.model_fields_set}
        chosen = {name: value for name, value in chosen.items() if value != "auto"}
        if "embedder" in chosen:
            chosen["embedder"] = full_name(given.embedder)
        model = chosen.get("model", self.settings.model)
        same_weights = not given.is_remote and self._is_same_model(model, chosen.get("revision"))
        for name, value in chosen.items():
            # A precision stays "auto" only if no head depends on it, and a method is checked against the server.
            is_open = name in ("precision", "method") and recorded[name] == "auto"
            if value != recorded[name] and not is_open and not (name in ("model", "revision") and same_weights):
                raise InvalidRequestError(
                    f"got {quote(value)}, but {self.name} was fitted with {quote(recorded[name])}. "
                    "Leave it out, or fit again.",
                    (name,),
                )
        return given.model_copy(update=recorded | chosen | {"fitted": self})

    def check_model(self, settings: Settings) -> None:
        """A folder's weights can be replaced under the same name."""
        if self.settings.digest and not settings.is_remote:
            PinnedModel(name=settings.model, revision=settings.revision, digest=self.settings.digest).checked_folder()

    def check_server(self, served: Abilities, settings: Settings) -> None:
        """A server can be started again with another model, or with other abilities."""
        if not (self.wording and self.settings.server):
            return
        for (name, recorded), (_, found) in zip(self.settings.server, RecordedServer.of(served, settings), strict=True):
            if found != recorded:
                change = "" if name == "extra_body" else f" from {quote(recorded)} to {quote(found)}"
                raise InvalidRequestError(
                    f"the server's {name!r} changed{change} since {self.name} was fitted. Restore it, or fit again.",
                    ("fitted",),
                )

    def check_questions(
        self, questions: Mapping[str, Question], examples: Mapping[str, Sequence[Demonstration]]
    ) -> dict[str, tuple[Demonstration, ...]]:
        """Gives the fit's own examples for the questions that have heads, since a wire dump leaves examples out."""
        return {key: self._check_question(key, questions[key], examples[key]) for key in questions if key in self.heads}

    def _check_question(
        self, key: str, question: Question, examples: Sequence[Demonstration]
    ) -> tuple[Demonstration, ...]:
        fitted = self.questions[key]
        fitted_examples = demonstrations(key, fitted)
        with located("questions", key):
            if change := _first_change(fitted, question):
                field, description = change
                raise InvalidQuestionError(
                    f"{description}, since {self.name} was fitted. Undo the change, or fit again.", (field,)
                )
            if examples and tuple(examples) != fitted_examples:
                raise InvalidQuestionError(
                    f"they are not those that {self.name} was fitted with. Leave them out, or fit again.", ("examples",)
                )
            if key in self.wording and self.wording[key] != wording(fitted, self.settings.prompt, self.settings.server):
                raise InvalidQuestionError(f"{self.name} was fitted on a prompt with other wording. Fit again.")
        return fitted_examples

    def _with_another_model(self, given: Settings) -> Settings:
        """Where no head asks the language model, the one that answers the other questions may run anywhere."""
        if not self.wording:
            return given.model_copy(update={"fitted": self})
        place = "behind an API. Give its base URL" if self.settings.server else "in this process. Give no base URL"
        raise InvalidRequestError(
            f"{self.name} was fitted on the answers of {quote(self.settings.model)} {place} or client.", ("fitted",)
        )

    def _is_same_model(self, name: str, revision: str | None) -> bool:
        """A copy of the weights in a folder will do, and so will a branch that points at the same commit."""
        if name == self.settings.model and revision is None:
            return True
        if name != self.settings.model and not Path(name).expanduser().is_dir():
            return False
        found = PinnedModel.find(name, revision)
        return found.digest == self.settings.digest if self.settings.digest else found.name == self.settings.model


def wording(question: Question, prompt: PromptName, server: RecordedServer | None = None) -> list[str]:
    """The question's prompt as this version of sayso words it, with no model's chat template."""
    if server and server.method == "systemone":
        return []
    if prompt == "v1":
        rendered = v1.render(v1.system_text([question]), question, _PROBE)
    elif server:
        asking = remote_question(question, server.method, server.has_prefill)
        rendered = formats.render(asking, _PROBE, (), state_last=prompt != "state_first")
    else:
        labelled = label_question(question, tells_apart=lambda prefill, labels: True)
        rendered = formats.render(labelled, _PROBE, (), state_last=prompt == "state_last")
    return [*(turn.content for turn in rendered.turns), rendered.prefill]


def _first_change(fitted: Question, asked: Question) -> tuple[str, str] | None:
    """The order of a choice's options may change, since a head knows them by key."""
    for field in ("type", "instructions", "criteria"):
        before, now = getattr(fitted, field), getattr(asked, field)
        if before == now:
            continue
        if field == "criteria" and isinstance(fitted, Choice):
            return field, _changed_option(before, now)
        return field, f"changed from {quote(before)} to {quote(now)}"
    return None


def _changed_option(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    changes = [f"the option {quote(key)} was added" for key in now if key not in before]
    changes += [f"the option {quote(key)} was removed" for key in before if key not in now]
    changes += [f"the description of {quote(key)} changed" for key in now if now[key] != before.get(key, now[key])]
    return " and ".join(changes[:2])
