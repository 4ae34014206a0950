"""Which readout a question gets under sayso's own formats."""

from collections.abc import Sequence

from sayso.examples import Demonstration
from sayso.prompts.json_answers import DiscreteQuestion, JsonQuestion, StructuredQuestion
from sayso.prompts.labelling import label_question
from sayso.prompts.letters import LetteredQuestion
from sayso.questions import Choice, Question, outcomes
from sayso.readouts.calibration import Calibration, measured_calibration
from sayso.readouts.labels import LabelReadout
from sayso.readouts.plans import Readout
from sayso.readouts.reasoning import ReasonedReadout
from sayso.readouts.remote import JsonReadout, LetterReadout, OnlyAnswerReadout, PassthroughReadout
from sayso.readouts.shortlist import ShortlistReadout
from sayso.reads import Abilities, Backend
from sayso.settings import LABEL_METHODS, Settings

_MOST_OPTIONS_LISTED = 20


def choose_readout(
    question_id: str,
    question: Question,
    examples: Sequence[Demonstration],
    settings: Settings,
    backend: Backend,
    abilities: Abilities | None = None,
) -> Readout:
    if abilities:
        return _remote_readout(question_id, question, examples, settings, abilities)
    readout = _local_readout(question_id, question, examples, settings, backend)
    return ReasonedReadout(question_id, readout, settings.reasoning, native=False) if settings.reasoning else readout


def remote_question(question: Question, method: str, has_prefill: bool) -> LetteredQuestion | JsonQuestion:
    if method in LABEL_METHODS:
        return LetteredQuestion(question, has_prefill)
    return StructuredQuestion(question) if method == "structured" else DiscreteQuestion(question)


def _remote_readout(
    question_id: str, question: Question, examples: Sequence[Demonstration], settings: Settings, abilities: Abilities
) -> Readout:
    if abilities.method == "systemone":
        return PassthroughReadout(question_id, question, examples)
    if len(outcomes(question)) == 1:
        return OnlyAnswerReadout()
    config, state_last = settings.reasoning, settings.prompt != "state_first"
    prefers_native = abilities.api != "chat_completions" or bool(config and config.effort)
    native = config is not None and (config.mode == "native" or (config.mode == "auto" and prefers_native))
    asking = remote_question(question, abilities.method, abilities.has_prefill)
    readout: Readout
    if isinstance(asking, LetteredQuestion):
        readout = LetterReadout(question_id, asking, examples, state_last)
    else:
        readout = JsonReadout(question_id, asking, examples, state_last, thinking=config if native else None)
        if native:
            return readout
    return ReasonedReadout(question_id, readout, config, native) if config else readout


def _local_readout(
    question_id: str, question: Question, examples: Sequence[Demonstration], settings: Settings, backend: Backend
) -> Readout:
    # The corrections were measured without reasoning.
    calibrates = settings.calibrate and not settings.reasoning
    calibration = measured_calibration(backend.config_digest) if calibrates else Calibration()
    state_last = settings.prompt == "state_last"
    if isinstance(question, Choice):
        if len(question.criteria) > _MOST_OPTIONS_LISTED and not state_last:
            return ShortlistReadout(question_id, question, examples, calibration.list_temperature, backend.tells_apart)
    elif settings.prompt == "auto":
        # Not for a choice, which loses accuracy when the state comes between its options and the answer.
        state_last = bool(examples)
    # Balanced examples suggest that half of all states are a yes. Where the reading without them is corrected for
    # the model's own leaning, the mean of the two is better than either.
    both_ways = settings.prompt == "auto" and bool(examples and calibration.yes_bias)
    labelled = label_question(question, backend.tells_apart)
    return LabelReadout(question_id, labelled, examples, state_last, calibration, both_ways)
