"""Output for people: each command's result, and the progress bar."""

import math
import sys
import time
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from sayso.bulk.runner import OnProgress
from sayso.core.answers import Answer, ChoiceAnswer, NoulAnswer, Reading, ScoreAnswer, SystemOneResponse
from sayso.core.content import as_text
from sayso.data.tables.formats import STDOUT
from sayso.evaluation.results import Cut, Evaluation, sections
from sayso.labelling.results import LabelResult

if TYPE_CHECKING:
    from sayso.training.readout.report import ReadoutReport

_BAR_CELLS = 24
_MOST_OPTIONS_SHOWN = 10
_SECONDS_BETWEEN_LOG_LINES = 20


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
        verdict += {True: " (accepted)", False: " (not accepted)", None: ""}[answer.accepted]
        console.print(Text.assemble((printable(question_id), "bold"), ": ", (printable(verdict), "bold cyan")))
        console.print(bars(rows, console))
        if answer.missing_labels:
            console.print(printable(f"estimated, as the server left them out: {', '.join(answer.missing_labels)}"))
        if trace := (response.reasoning or {}).get(question_id):
            console.print(printable(trace, keep="\n"), style="italic")
        for reading in (response.diagnostics or {}).get(question_id, []):
            _show_reading(console, reading)
        console.print()
    tokens = response.usage.input_tokens + response.usage.output_tokens
    console.print(
        ", ".join(filter(None, [printable(response.model), response.method, f"{tokens} tokens"])), style="dim"
    )


def show_evaluations(runs: Sequence[Evaluation]) -> None:
    console = plain_console()
    # A model's name is too wide to head a column.
    headings = [f"run {number}" for number in range(1, len(runs) + 1)] if len(runs) > 1 else [""]
    for heading, run in zip(headings, runs, strict=True):
        resumed = f", {run.resumed_rows} of them from an earlier run" if run.resumed_rows else ""
        console.print(f"{heading and heading + ': '}{printable(run.title)}, {run.rows} rows{resumed}")
    for section in sections(runs):
        table = Table(box=None, header_style="bold")
        table.add_column(printable(section.title), overflow="fold")
        for heading in headings:
            table.add_column(heading, justify="right", overflow="fold")
        for name, cells in section.figures.items():
            table.add_row(name, *cells, style="bold cyan" if name in ("accuracy", "skill") else None)
        console.print()
        console.print(table)
        for heading, metrics in zip(headings, section.metrics, strict=True):
            if section.kind == "question" and metrics and metrics.cuts:
                _show_cuts(console, metrics.cuts, heading)
    for heading, run in zip(headings, runs, strict=True):
        for note in run.notes:
            console.print(f"\n{heading and heading + ': '}{printable(note)}", style="yellow")


def _show_cuts(console: Console, cuts: Sequence[Cut], run: str) -> None:
    table = Table(box=None, header_style="bold", padding=(0, 0, 0, 1))
    table.add_column("cut for yes")
    for each in cuts:
        table.add_column(f"{each.cut:g}", justify="right", overflow="fold")
    table.add_row("yeses found", *(str(each.yeses_found) for each in cuts))
    table.add_row("false alarms", *(str(each.false_alarms) for each in cuts))
    console.print(f"\n {run and run + ', '}labelled yes: {cuts[0].yeses}, labelled no: {cuts[0].noes}")
    console.print(table)


def show_readout(report: ReadoutReport) -> None:
    console = plain_console()
    table = Table("task, left out", box=None, header_style="bold", pad_edge=False)
    for heading in "cases", "skill", "accuracy", "calibration error":
        table.add_column(heading, justify="right")
    for name, task in report.tasks.items():
        skill = "" if task.skill is None else f"{task.skill:.2f}"
        table.add_row(printable(name), str(task.cases), skill, f"{task.accuracy:.2f}", f"{task.calibration_error:.2f}")
    console.print(table)
    if report.unread_cases:
        console.print(
            f"\nThe model could not read {report.unread_cases} cases, which were passed over.", style="yellow"
        )
    layers = ", ".join(map(str, report.card.layers))
    console.print()
    console.print(printable(f"Wrote {report.path}, which reads the layers {layers}."), soft_wrap=True)


@contextmanager
def progress_bars() -> Iterator[OnProgress]:
    """A bar for each stage on a terminal, and a line now and then in a log. Nothing shows until there is work."""
    console = plain_console(stderr=True)
    counts = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    columns = *counts, TextColumn("{task.fields[rate]}"), TimeRemainingColumn()
    bar = Progress(*columns, console=console, speed_estimate_period=600, transient=True, redirect_stdout=False)
    bar.add_task("", rate="")
    [task] = bar.tasks
    logged_at = -math.inf

    def show(stage: str, done: int, total: int) -> None:
        nonlocal logged_at
        if (task.description, task.total) != (printable(stage), total):
            bar.reset(task.id, total=total, completed=done, description=printable(stage))
        bar.update(task.id, completed=done)
        rate = f"{task.speed:,.1f} a second" if task.speed else ""
        bar.update(task.id, rate=rate)
        if console.is_terminal:
            if not bar.live.is_started:
                shown.enter_context(bar)
        elif done == total or time.monotonic() - logged_at > _SECONDS_BETWEEN_LOG_LINES:
            pace = f", {rate}, {timedelta(seconds=task.time_remaining or 0)} left" if rate and done < total else ""
            console.print(f"{printable(stage)}: {done}/{total}{pace}", soft_wrap=True)
            logged_at = time.monotonic()

    with ExitStack() as shown:
        yield show


def _summary(answer: Answer) -> tuple[str, list[tuple[str, float]]]:
    match answer:
        case ChoiceAnswer():
            return answer.choice, most_likely(answer.probabilities)
        case ScoreAnswer():
            rows = [(f"{level} {as_text(answer.legend[level])}", p) for level, p in answer.probabilities.items()]
            return f"{answer.score:.2f} on a scale of 0 to {len(rows) - 1}", rows
        case NoulAnswer():
            return "yes" if answer.noul >= 0.5 else "no", [("yes", answer.noul), ("no", 1 - answer.noul)]


def most_likely(shares: Mapping[str, float]) -> list[tuple[str, float]]:
    ranked = sorted(shares.items(), key=lambda option: -option[1])
    rest = [share for _, share in ranked[_MOST_OPTIONS_SHOWN:]]
    return ranked[:_MOST_OPTIONS_SHOWN] + ([(f"({len(rest)} more)", sum(rest))] if rest else [])


def bars(rows: list[tuple[str, float]], console: Console) -> Table:
    cell = "#" if console.options.ascii_only else "█"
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
    if reading.reply is not None:
        console.print(printable(f"reply: {reading.reply}", keep="\n"), soft_wrap=True)
    else:
        console.print(printable(f"logits: {logits}; label mass: {reading.label_mass:.1%}"))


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
    read = ", ".join(map(repr, result.state_columns))
    console.print(printable(f"Read the column{'s' * (len(result.state_columns) != 1)} {read}."), soft_wrap=True)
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
