"""What `sayso fit` prints: the verdict first, and then the evidence for each question."""

import shlex
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from sayso.cli.display import plain_console, printable
from sayso.training.results import FitResult, QuestionFit


def show_fit(result: FitResult, command: Sequence[str]) -> None:
    """`command` is the one that was run, less its bounds."""
    console = plain_console()
    for question_id, question in result.questions.items():
        console.print(Text.assemble((printable(question_id), "bold"), ": ", printable(question.verdict)))
    console.print(Text.assemble("\n", ("Next:", "bold"), " ", printable(result.advice), "\n"))
    for question_id, question in result.questions.items():
        _show_question(console, question_id, question)
    for note in result.notes:
        console.print(printable(note), style="yellow")
    for step in result.next_steps:
        console.print(printable(step.advice))
        console.print(printable(f"  {shlex.join([*command, *step.flags])}"), style="bold", soft_wrap=True)
    console.print(
        printable(f"Wrote {result.folder} from {result.rows} rows in {result.seconds:.0f} s."), soft_wrap=True
    )


def _show_question(console: Console, question_id: str, question: QuestionFit) -> None:
    (_, *headings), *lines = question.table()
    table = Table(box=None, header_style="bold", pad_edge=False)
    table.add_column(printable(question_id), overflow="fold")
    for heading in headings:
        # On two lines, which leaves room for the candidates' names.
        table.add_column("\n".join(heading.rsplit(" ", 1)), justify="right", no_wrap=True)
    for line in lines:
        table.add_row(*map(printable, line), style={"chosen": "bold cyan", "dropped": "dim"}.get(line[-1]))
    console.print(table)
    console.print(printable(question.recall_in_words(most=6)))
    for certificate in question.certificates:
        console.print(printable(certificate.summary), style="yellow" if certificate.threshold is None else "green")
    console.print()
