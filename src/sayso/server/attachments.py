"""Images where the hosted APIs allow them: in any text of a state or a question.

The client reads images only in a conversation. So a state that holds one becomes a conversation, and a question's own
images follow the state, numbered, in a call of their own, which leaves the other questions' answers unchanged.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sayso.content import as_text
from sayso.errors import InvalidRequestError
from sayso.images import IMAGE_PARTS, PLACEHOLDER, Image, parse_image
from sayso.prompts.turns import tools_as_text
from sayso.server.calls import Call
from sayso.server.limits import Limits
from sayso.server.refusals import too_large
from sayso.states import Turn, parse_state


def split_by_images(call: Call, named: Mapping[str, Image], limits: Limits) -> list[Call]:
    """The calls that show each image of `named` wherever `call` has its name."""
    if len(named) > limits.max_images:
        raise too_large("the number of images", limits.max_images, "--max-images")
    tally = _Tally(limits)
    for image in _inline_images([call.state, call.messages, call.questions, call.examples]):
        tally.add(image)
    return _Placer(named, tally).calls(call) if named else [call]


class _Tally:
    """An image counts once for each place where it stands, since each takes its tokens."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._images = self._pixels = 0

    def add(self, image: Image) -> None:
        self._images += 1
        if self._images > self.limits.max_images:
            raise too_large("the number of images", self.limits.max_images, "--max-images")
        with image.opened() as picture:
            self._pixels += picture.width * picture.height
        if self._pixels > self.limits.max_image_pixels:
            what = f"the images' size, {self._pixels:,} pixels or more,"
            raise too_large(what, self.limits.max_image_pixels, "--max-image-pixels")


class _Placer:
    def __init__(self, named: Mapping[str, Image], tally: _Tally) -> None:
        self._named = named
        self._tally = tally
        self._unused = set(named)
        self._by_digest = {image.digest: image for image in named.values()}

    def calls(self, call: Call) -> list[Call]:
        turns = self._turns(call.state, call.messages)
        call = replace(call, examples=self._examples(call.examples))
        if any(PLACEHOLDER.search(turn.content) for turn in turns):
            call = replace(call, state=None, messages=self._messages(turns))
        groups: dict[tuple[Image, ...], dict[str, Any]] = {}
        for key, question in call.questions.items() if isinstance(call.questions, dict) else ():
            own: list[Image] = []
            numbered = self._question(question, own)
            groups.setdefault(tuple(own), {})[key] = numbered
        if self._unused and (groups or call.questions is None):
            raise InvalidRequestError(
                "this name appears in no state or question, so the model would not see the image. "
                "Put the name where the image belongs, or remove the asset.",
                ("assets", min(self._unused)),
            )
        return [self._call(call, turns, own, questions) for own, questions in groups.items()] or [call]

    def _call(self, call: Call, turns: list[Turn], own: tuple[Image, ...], questions: dict[str, Any]) -> Call:
        if not own:
            return replace(call, questions=questions)
        shown = "".join(f"Image {number}:{image.placeholder}" for number, image in enumerate(own, 1))
        return replace(call, state=None, messages=self._messages([*turns, Turn("user", shown)]), questions=questions)

    def _question(self, question: Any, own: list[Image]) -> Any:
        def mention(image: Image) -> str:
            if image not in own:
                own.append(image)
            return f"image {own.index(image) + 1}"

        if not isinstance(question, dict):
            return question
        texts = {key: self._replace(question[key], mention) for key in ("instructions", "criteria") if key in question}
        return question | texts | {"examples": self._examples(question.get("examples"))}

    def _examples(self, examples: Any) -> Any:
        """A list of examples, or lists by question id. What is malformed is left for the client to explain."""
        if isinstance(examples, dict):
            return {key: self._examples(each) for key, each in examples.items()}
        return list(map(self._example, examples)) if isinstance(examples, list) else examples

    def _example(self, example: Any) -> Any:
        with suppress(InvalidRequestError):
            turns = self._turns(example.get("state") if isinstance(example, dict) else None)
            if any(PLACEHOLDER.search(turn.content) for turn in turns):
                return example | {"state": self._messages(turns)}
        return example

    def _turns(self, state: object, messages: object = None) -> list[Turn]:
        """The state as plain turns, with placeholders for all its images."""
        parsed = parse_state(state, messages)
        self._by_digest |= {image.digest: image for image in parsed.images}
        said = [(turn.role, turn.content) for turn in tools_as_text(parsed.turns)]
        return [
            Turn(role, as_text(self._replace(content, lambda image: image.placeholder)))
            for role, content in (said if said else [("user", parsed.data or "")])
        ]

    def _messages(self, turns: list[Turn]) -> list[dict[str, Any]]:
        def parts(text: str) -> Iterator[dict[str, Any]]:
            for index, piece in enumerate(PLACEHOLDER.split(text)):
                if index % 2:
                    yield self._by_digest[piece].as_part()
                elif piece.strip():
                    yield {"type": "text", "text": piece.strip()}

        return [{"role": turn.role, "content": list(parts(turn.content))} for turn in turns]

    def _replace(self, value: Any, stand_in: Callable[[Image], str]) -> Any:
        """`value` with a stand-in for each name in its strings. Keys stay, since answers are given by key."""
        if isinstance(value, dict):
            return {key: self._replace(item, stand_in) for key, item in value.items()}
        if isinstance(value, list):
            return [self._replace(item, stand_in) for item in value]
        if not isinstance(value, str):
            return value
        # Placeholders are split off too, so that a name such as "image" is not found inside one.
        names = [*self._named, *(image.placeholder for image in self._by_digest.values())]
        return "".join(self._pieces(value, sorted(names, key=len, reverse=True), stand_in))

    def _pieces(self, text: str, names: list[str], stand_in: Callable[[Image], str]) -> Iterator[str]:
        """A regular expression made of the caller's names could take minutes over a large text."""
        name = next((name for name in names if name in text), None)
        if name is None:
            yield text
            return
        # With more pieces than this, the tally refuses the request anyway.
        for index, piece in enumerate(text.split(name, self._tally.limits.max_images + 1)):
            if index:
                yield stand_in(self._use(name)) if name in self._named else name
            yield from self._pieces(piece, names, stand_in)

    def _use(self, name: str) -> Image:
        self._unused.discard(name)
        self._tally.add(self._named[name])
        return self._named[name]


def _inline_images(value: object) -> Iterator[Image]:
    if isinstance(value, dict) and value.get("type") in IMAGE_PARTS:
        with suppress(InvalidRequestError):  # It is a record of the caller's, or the client will name the fault.
            yield parse_image(value)
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _inline_images(item)
