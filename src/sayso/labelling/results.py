"""What a labelling job did. docs/label.md defines each figure."""

from pydantic import BaseModel, ConfigDict


class _Result(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Stage(_Result):
    """Work done in this run. `seconds` leaves out loading the model."""

    name: str
    states: int
    seconds: float


class QuestionSummary(_Result):
    """`answers` has the number of rows that got each one."""

    column: str
    answers: dict[str, int]
    accepted: int | None
    constant_answer: str | None


class LabelResult(_Result):
    """Each row is one of `answered`, `blank`, `failed` and `pending`. `errors` has the first few.

    `head` is the folder of the head that was fitted to the model, if one was.
    """

    rows: int
    answered: int
    blank: int
    failed: int
    pending: int
    distinct_states: int
    answered_by: dict[str, int]
    head: str | None
    questions: dict[str, QuestionSummary]
    stages: list[Stage]
    seconds: float
    errors: list[str]
    notes: list[str]
