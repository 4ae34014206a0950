"""What became of one state, as it is kept."""

from typing import NamedTuple, Self

from pydantic_core import from_json, to_json


class Outcome(NamedTuple):
    """The lists have an item for each question. They are empty if there is an `error`."""

    probabilities: list[list[float]]
    accepted: list[bool | None]
    error: str | None = None

    @classmethod
    def failed(cls, error: str) -> Self:
        return cls([], [], error.encode(errors="backslashreplace").decode())

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls(*from_json(stored))

    def to_bytes(self) -> bytes:
        return to_json(self)

    @property
    def is_accepted(self) -> bool:
        return not self.error and all(self.accepted)
