"""Files in and out, with errors that name them. Above all the JSON and YAML that people write by hand."""

import json
import os
import re
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ClassVar

import yaml

from sayso.errors import InvalidRequestError, first_line, quote
from sayso.util.files import atomic_write

STDIN = Path("-")

_COMMENT = re.compile(r"(?:[ \t]+|[ \t]*\r?\n(?P<indent> +))#(?P<text>[^\r\n\0]*)")
_KEYWORDS = ("choice", "score", "noul", "true", "false", "null", "~")


def read_bytes(path: Path) -> bytes:
    """`-` is standard input."""
    try:
        return sys.stdin.buffer.read() if path == STDIN else path.read_bytes()
    except OSError as error:
        raise InvalidRequestError(f"cannot read {path}: {error.strerror}. Check the path.") from None


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidRequestError(f"{display_name(path)}: line {line} is not UTF-8 text. Save it as UTF-8.") from None


def write_text(path: Path, text: str, source: os.stat_result | None = None) -> None:
    try:
        is_device = path.exists() and not path.is_file()
        with nullcontext(path) if is_device else atomic_write(path.resolve(), source) as staged:
            staged.write_text(text, "utf-8", errors="backslashreplace")
    except OSError as error:
        raise InvalidRequestError(f"cannot write {path}: {error.strerror}. Choose another path.") from None


def display_name(path: Path) -> str:
    return "standard input" if path == STDIN else path.name


def read_document(path: Path) -> Any:
    """A `.json` file is JSON, a `.yaml` or `.yml` file is YAML, and anything else is JSON if it starts like it."""
    data, suffix = read_bytes(path), path.suffix.lower()
    is_json = suffix == ".json" or (suffix not in (".yaml", ".yml") and re.match(rb'[^\w#]*\{[^\w"]*"', data))
    try:
        return json.loads(data, object_pairs_hook=unique_keys) if is_json else yaml.load(data, _Loader)
    except json.JSONDecodeError as error:
        problem = (
            f"line {error.lineno}, column {error.colno}, {_excerpt(error.doc, error.pos)}: {error.msg}. "
            "JSON takes double quotes, and no comments or trailing commas."
        )
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = (
            f"line {mark.line + 1}, column {mark.column + 1}, {_excerpt(mark.buffer, mark.pointer or 0)}: "
            if mark
            else ""
        )
        problem = (
            f"{place}{error.problem}. Indent with spaces, and put text that has a colon or a # in quotes. "
            "A comment goes on a line of its own."
        )
    except (UnicodeDecodeError, yaml.reader.ReaderError) as error:
        problem = f"it is not UTF-8 text ({first_line(error)}). Save it as UTF-8."
    except RecursionError:
        problem = "it is nested too deeply. Flatten it."
    except (InvalidRequestError, ValueError) as error:
        problem = str(error)
    raise InvalidRequestError(f"{display_name(path)}: {problem}")


def _excerpt(text: str | None, position: int) -> str:
    rest = (text or "")[position : position + 30].partition("\n")[0].rstrip("\r\0")
    return f"at {quote(rest)}" if rest else "at the end"


def unique_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise InvalidRequestError(f"the key {quote(key)} appears twice in one object. Rename or remove one.")
        mapping[key] = value
    return mapping


def _runs_into_comment(node: yaml.ScalarNode) -> bool:
    """YAML reads "posted in #support" and "the # of items?" as a few words and a comment."""
    document, start = node.end_mark.buffer or "", node.start_mark.pointer or 0
    comment = _COMMENT.match(document, node.end_mark.pointer or 0)
    if not comment or node.value.lower() in _KEYWORDS:
        return False
    line = document[document.rfind("\n", 0, start) + 1 : start]
    if comment["indent"] and len(comment["indent"]) <= len(line) - len(line.lstrip(" -")):
        return False  # Only a line that is indented further could carry the text on.
    text = comment["text"].rstrip()
    if text[:1].strip("# \t"):
        return True
    is_unfinished = node.value[-1:].isalnum() and comment[0].startswith(" #")
    return is_unfinished and (text.endswith("?") or re.match(r" (?:of\b|\d)", text) is not None)


class _Loader(yaml.SafeLoader):
    """Only what JSON would call a number, a boolean or null is one, so `no`, `007` and `12:30` stay text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> Any:
        if isinstance(node, yaml.ScalarNode) and not node.style and _runs_into_comment(node):
            raise yaml.MarkedYAMLError(problem="this would be dropped as a comment", problem_mark=node.end_mark)
        return super().construct_scalar(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        unique_keys((key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        self.flatten_mapping(node)
        # Keys are names: `1:` and `null:` mean the text as typed.
        return {self._key(key): self.construct_object(value, deep=True) for key, value in node.value}

    def _key(self, node: yaml.Node) -> str:
        return str(self.construct_scalar(node))  # type: ignore[arg-type]


for _kind, _pattern in {
    "null": "~|null|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "-?(0|[1-9][0-9]*)",
    "float": r"-?(0|[1-9][0-9]*)?\.[0-9]+([eE][-+]?[0-9]+)?|[0-9]e-[0-9]+",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(f"^({_pattern})$"), None)
