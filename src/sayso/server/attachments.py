"""Images where the hosted APIs allow them: in any text of a state or a question.

The client reads images only in a conversation. So a state that holds one becomes a conversation, and a question's own
images follow the state, numbered, in a call of their own, which leaves the other questions' answers unchanged.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sayso.core.images import IMAGE_PARTS, Image, RichText, as_rich_json, concat, images_in, parse_image, parts_of
from sayso.core.states import Turn, parse_state, tools_as_text
from sayso.errors import InvalidRequestError
from sayso.server.dialects.base import ClientCall
from sayso.server.errors import too_large
from sayso.server.limits import Limits


def split_by_images(call: ClientCall, named: Mapping[str, Image], limits: Limits) -> list[ClientCall]:
    """The calls that show each image of `named` wherever `call` has its name."""
    if len(named) > limits.max_images:
        raise too_large("the number of images", limits.max_images, "--max-images")
    tally = _Tally(limits)
    for image in _inline_images([call.state, call.messages, call.questions, call.examples]):
        tally.add(image)
    return _Placer(named, tally).calls(call) if named or call.has_rich_questions else [call]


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
        self._names = sorted(named, key=len, reverse=True)
        self._unused = set(named)

    def calls(self, call: ClientCall) -> list[ClientCall]:
        turns = self._turns(call.state, call.messages)
        call = replace(call, examples=self._examples(call.examples))
        if any(images_in(turn.content) for turn in turns):
            call = replace(call, state=None, messages=_messages(turns))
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

    def _call(
        self, call: ClientCall, turns: list[Turn], own: tuple[Image, ...], questions: dict[str, Any]
    ) -> ClientCall:
        if not own:
            return replace(call, questions=questions)
        shown = concat(*(concat(f"Image {number}:", image) for number, image in enumerate(own, 1)))
        return replace(call, state=None, messages=_messages([*turns, Turn("user", shown)]), questions=questions)

    def _question(self, question: Any, own: list[Image]) -> Any:
        """With a number in the place of each image, which is added to `own`."""

        def mention(part: str | Image) -> str:
            if isinstance(part, str):
                return part
            if part not in own:
                own.append(part)
            return f"image {own.index(part) + 1}"

        def numbered(text: RichText) -> str:
            for image in images_in(text):  # These came inside the question, and under no name.
                self._tally.add(image)
            return "".join(map(mention, parts_of(self._with_images(text))))

        if not isinstance(question, dict):
            return question
        texts = {key: _map_texts(numbered, question[key]) for key in ("instructions", "criteria") if key in question}
        return question | texts | {"examples": self._examples(question.get("examples"))}

    def _examples(self, examples: Any) -> Any:
        """A list of examples, or lists by question id. What is malformed is left for the client to explain."""
        if isinstance(examples, dict):
            return {key: self._examples(each) for key, each in examples.items()}
        return list(map(self._example, examples)) if isinstance(examples, list) else examples

    def _example(self, example: Any) -> Any:
        with suppress(InvalidRequestError):
            turns = self._turns(example.get("state") if isinstance(example, dict) else None)
            if any(images_in(turn.content) for turn in turns):
                return example | {"state": _messages(turns)}
        return example

    def _turns(self, state: object, messages: object = None) -> list[Turn]:
        """The state as plain turns, with all its images in their places."""
        parsed = parse_state(state, messages)
        if parsed.turns:
            return [Turn(turn.role, self._with_images(turn.content)) for turn in tools_as_text(parsed.turns)]
        data = _map_texts(self._with_images, parsed.data or "")
        return [Turn("user", data if isinstance(data, str | tuple) else as_rich_json(data))]

    def _with_images(self, text: RichText) -> RichText:
        return concat(*(piece for part in parts_of(text) for piece in self._pieces(part)))

    def _pieces(self, part: str | Image) -> Iterator[str | Image]:
        """A regular expression made of the caller's names could take minutes over a large text."""
        name = next((name for name in self._names if isinstance(part, str) and name in part), None)
        if isinstance(part, Image) or name is None:
            yield part
            return
        self._unused.discard(name)
        # With more pieces than this, the tally refuses the request anyway.
        for index, piece in enumerate(part.split(name, self._tally.limits.max_images + 1)):
            if index:
                self._tally.add(self._named[name])
                yield self._named[name]
            yield from self._pieces(piece)


def _messages(turns: Iterable[Turn]) -> list[dict[str, Any]]:
    def parts(text: RichText) -> Iterator[dict[str, Any]]:
        for part in parts_of(text):
            if isinstance(part, Image):
                yield part.as_part()
            elif part.strip():
                yield {"type": "text", "text": part.strip()}

    return [{"role": turn.role, "content": list(parts(turn.content))} for turn in turns]


def _map_texts(change: Callable[[RichText], RichText], value: Any) -> Any:
    """A JSON value with each text changed. Keys stay, since answers are given by key."""
    if isinstance(value, dict):
        return {key: _map_texts(change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(change, item) for item in value]
    return change(value) if isinstance(value, str | tuple) else value


def _inline_images(value: object) -> Iterator[Image]:
    if isinstance(value, dict) and value.get("type") in IMAGE_PARTS:
        with suppress(InvalidRequestError):  # It is a record of the caller's, or the client will name the fault.
            yield parse_image(value)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _inline_images(item)
