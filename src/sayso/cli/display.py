"""Answers for people: a bar for each probability."""

import sys
import unicodedata

from rich.console import Console
from rich.table import Table
from rich.text import Text

from sayso.answers import Answer, ChoiceAnswer, NoulAnswer, Reading, ScoreAnswer, SystemOneResponse
from sayso.content import as_text

_BAR_CELLS = 24
_MOST_OPTIONS_SHOWN = 10


def printable(text: str, keep: str = "") -> str:
    """Escape what a terminal would act on, or could not encode."""
    escaped = (
        repr(character)[1:-1] if unicodedata.category(character) == "Cc" and character not in keep else character
        for character in text
    )
    encoding = sys.stdout.encoding or "utf-8"
    return "".join(escaped).encode(encoding, "backslashreplace").decode(encoding)


def plain_console(stderr: bool = False) -> Console:
    """Users' text is never read as rich's markup."""
    return Console(markup=False, emoji=False, highlight=False, stderr=stderr)


def show_response(response: SystemOneResponse) -> None:
    console = plain_console()
    for question_id, answer in response.answers.items():
        verdict, rows = _summary(answer)
        console.print(Text.assemble((printable(question_id), "bold"), ": ", (printable(verdict), "bold cyan")))
        console.print(_bars(rows, "#" if console.options.ascii_only else "█"))
        for reading in (response.diagnostics or {}).get(question_id, []):
            _show_reading(console, reading)
        console.print()
    usage = response.usage
    console.print(f"{printable(response.model)}, {usage.input_tokens} tokens", style="dim")


def _summary(answer: Answer) -> tuple[str, list[tuple[str, float]]]:
    match answer:
        case ChoiceAnswer():
            ranked = sorted(answer.probabilities.items(), key=lambda option: -option[1])
            rest = [probability for _, probability in ranked[_MOST_OPTIONS_SHOWN:]]
            return answer.choice, ranked[:_MOST_OPTIONS_SHOWN] + ([(f"({len(rest)} more)", sum(rest))] if rest else [])
        case ScoreAnswer():
            rows = [(f"{level} {as_text(answer.legend[level])}", p) for level, p in answer.probabilities.items()]
            return f"{answer.score:.2f} on a scale of 0 to {len(rows) - 1}", rows
        case NoulAnswer():
            return "yes" if answer.noul > 0.5 else "no", [("yes", answer.noul), ("no", 1 - answer.noul)]


def _bars(rows: list[tuple[str, float]], cell: str) -> Table:
    table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    table.add_column(max_width=40, overflow="fold")
    table.add_column(justify="right", no_wrap=True)
    table.add_column(style="cyan", no_wrap=True, overflow="crop")
    for name, probability in rows:
        table.add_row(printable(name), f"{probability:.1%}", cell * round(probability * _BAR_CELLS))
    return table


def _show_reading(console: Console, reading: Reading) -> None:
    logits = ", ".join(f"{label} {logit:.3f}" for label, logit in reading.logits.items())
    console.print(printable(reading.prompt, keep="\n"), style="dim", soft_wrap=True)
    console.print(printable(f"logits: {logits}; label mass: {reading.label_mass:.1%}"))
