"""What `sayso label` says when it is done."""

from pathlib import Path

from rich.text import Text

from sayso.cli.display import bars, most_likely, plain_console, printable
from sayso.labelling.results import LabelResult
from sayso.tables.writing import STDOUT


def show_labelling(result: LabelResult, output: Path) -> None:
    console = plain_console(stderr=output == STDOUT)
    for question in result.questions.values() if result.answered else ():
        accepted = "" if question.accepted is None else f", {question.accepted / result.answered:.1%} accepted"
        console.print(Text.assemble((printable(question.column), "bold"), accepted))
        console.print(
            bars(most_likely({key: rows / result.answered for key, rows in question.answers.items()}), console)
        )
        console.print()
    for note in result.notes:
        console.print(printable(note), style="yellow", soft_wrap=True)
    if result.head:
        console.print(printable(f"The head and its report are in {result.head}"), soft_wrap=True)
    for error in result.errors:
        console.print(printable(error), style="red", soft_wrap=True)
    for stage in result.stages:
        rate = stage.states / stage.seconds
        console.print(f"{stage.name}: {stage.states} states in {stage.seconds:.1f} s, {rate:.1f} a second", style="dim")
    counts = {f"answered by {name}": rows for name, rows in result.answered_by.items()}
    counts |= {
        "left blank for an empty state": result.blank,
        "failed": result.failed,
        "not answered yet": result.pending,
    }
    parts = ", ".join(f"{rows} {what}" for what, rows in counts.items() if rows)
    where = "" if output == STDOUT else f" to {output}"
    console.print(
        printable(f"Wrote {result.rows} row{'s' * (result.rows != 1)}{where}{parts and ': '}{parts}."), soft_wrap=True
    )
