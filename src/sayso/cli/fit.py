"""`sayso fit`: from labelled rows to a folder that answers quickly, with a known error rate."""

import re
import sys
from enum import StrEnum
from itertools import pairwise
from pathlib import Path
from typing import Annotated, cast, get_args

from typer import Option

from sayso.cli import options as shared
from sayso.config import DEFAULT_BUDGET, EVERY_ANSWER, FeatureKind, Options
from sayso.errors import InvalidRequestError, quote

# typer takes a Literal only for an option that is given once.
FeatureChoice = StrEnum("FeatureChoice", get_args(FeatureKind))  # type: ignore[misc]

_NUMBER = r"\d*\.?\d+(?:e-?\d+)?"
_SECONDS_IN = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


@shared.with_model_options
def fit_command(
    data: shared.LabelledData,
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="The folder to write, for --fitted.")],
    questions: shared.QuestionsFile = None,
    state: shared.StateFlags = None,
    label: shared.LabelNames = None,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    blank: shared.BlankLabels = None,
    levels_from: shared.LevelsFrom = None,
    max_error: Annotated[
        list[str] | None,
        Option(
            metavar="[ANSWER=]RATE", help="Certify that accepted answers are wrong at most this often. May be repeated."
        ),
    ] = None,
    catch_all: Annotated[
        list[str] | None,
        Option(metavar="ID=[OPTION]", help="The option that collects unfamiliar text, or none. May be repeated."),
    ] = None,
    budget: Annotated[
        str, Option(metavar="TIME", help="How long to search: 90s, 5m or 1h.")
    ] = f"{DEFAULT_BUDGET / 60:g}m",
    features: Annotated[list[FeatureChoice] | None, Option(help="Try only this kind. May be repeated.")] = None,
    hidden_model: Annotated[str | None, Option(metavar="NAME", help="The model whose hidden states are tried.")] = None,
    model_labelled: Annotated[
        Path | None, Option(metavar="FILE", help="More rows, as `sayso label` answered them, to tune the encoder on.")
    ] = None,
    store: shared.StoreFile = None,
    as_json: shared.Json = False,
    *,
    client_options: Options,
) -> None:
    """Fit a fast, calibrated head for each question to labelled rows.

    \b
    sayso fit tickets.jsonl --questions questions.yaml -o tickets.fit
    sayso fit tickets.jsonl -q questions.yaml -o tickets.fit --max-error 0.05 --max-error safe=0.01

    Stop it at any time: the same command carries on where it left off.
    """
    from sayso.cli.display import progress_bars
    from sayso.cli.fit_display import show_fit
    from sayso.data.labelled import LabelledFile
    from sayso.training.fit import fit

    with progress_bars() as show:
        result = fit(
            shared.labelled_file(data, state, label, sheet, encoding, blank, levels_from),
            shared.read_questions(questions) if questions else None,
            output,
            max_error=_rates(max_error or []),
            catch_all=_catch_alls(catch_all or []),
            budget=parse_seconds(budget),
            features=cast(list[FeatureKind], list(map(str, features or FeatureChoice))),
            hidden_model=hidden_model,
            model_labelled=LabelledFile(model_labelled, state=state) if model_labelled else None,
            store=store,
            on_progress=show,
            **client_options,
        )
    if as_json:
        sys.stdout.buffer.write(result.model_dump_json().encode() + b"\n")
    else:
        show_fit(result, ["sayso", *_without_bounds(sys.argv[1:])])


def _without_bounds(arguments: list[str]) -> list[str]:
    return [
        argument
        for before, argument in pairwise(["", *arguments])
        if "--max-error" not in (before, argument.partition("=")[0])
    ]


def _rates(values: list[str]) -> dict[str, float]:
    rates = {}
    for value in values:
        if not (match := re.fullmatch(rf"(?:(.+)=)?\s*({_NUMBER})\s*(%?)", value.strip())):
            raise InvalidRequestError(f"--max-error: got {quote(value)}. Write 0.05, 5% or ANSWER=0.01.")
        if (target := (match[1] or EVERY_ANSWER).strip()) in rates:
            raise InvalidRequestError(f"--max-error: {quote(value)} bounds the same answers as another. Give only one.")
        rates[target] = float(match[2]) / (100 if match[3] else 1)
    return rates


def _catch_alls(values: list[str]) -> dict[str, str | None]:
    options = {}
    for value in values:
        key, equals, option = value.partition("=")
        if not equals:
            raise InvalidRequestError(f"--catch-all: got {quote(value)}. Write team=other, or team= for none.")
        options[key.strip()] = option.strip() or None
    return options


def parse_seconds(budget: str) -> float:
    if not (match := re.fullmatch(rf"({_NUMBER})\s*({'|'.join(_SECONDS_IN)})", budget.strip().lower())):
        raise InvalidRequestError(f"--budget: got {quote(budget)}. Write 90s, 5m or 1h.")
    return float(match[1]) * _SECONDS_IN[match[2]]
