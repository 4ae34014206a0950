"""Which readout a question gets under sayso's own formats."""

from collections.abc import Sequence

from sayso.examples import Demonstration
from sayso.prompts.labelling import label_question
from sayso.questions import Choice, Question
from sayso.readouts.calibration import Calibration, measured_calibration
from sayso.readouts.labels import LabelReadout
from sayso.readouts.plans import Readout
from sayso.readouts.shortlist import ShortlistReadout
from sayso.reads import Backend
from sayso.settings import Settings

_MOST_OPTIONS_LISTED = 20


def choose_readout(
    question_id: str, question: Question, examples: Sequence[Demonstration], settings: Settings, backend: Backend
) -> Readout:
    calibration = measured_calibration(backend.config_digest) if settings.calibrate else Calibration()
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
