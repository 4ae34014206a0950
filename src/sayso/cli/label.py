"""`sayso label`: a table in, and the same table out with answers."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from sayso.bulk.ray import RayCluster
from sayso.cli import options as shared
from sayso.cli.fit import FeatureChoice, parse_seconds
from sayso.config import Options
from sayso.data.tables.formats import STDOUT, refuse_overwriting
from sayso.data.tables.table import Format
from sayso.errors import BackendError, InvalidRequestError, quote
from sayso.labelling.options import DEFAULT_HARD, DEFAULT_RANDOM, DEFAULT_SAMPLE, Distillation, Review

_SOME_ROWS_FAILED = 3
_RESUME = "What was finished is kept: the same command carries on, and with --partial it writes the rows so far."


@shared.with_model_options
def label_command(
    data: Annotated[Path, Argument(metavar="INPUT", help=f"{shared.TABLE_HELP} - is standard input.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="Its ending gives the format. - is standard output.")
    ] = STDOUT,
    state: shared.StateFlags = None,
    questions: shared.QuestionsFile = None,
    noul: shared.NoulFlags = None,
    choice: shared.ChoiceFlags = None,
    options: shared.OptionsFlags = None,
    score: shared.ScoreFlags = None,
    levels: shared.LevelsFlags = None,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    format: Annotated[Format | None, Option(help="The output's format, whatever its name.")] = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Add each answer's probability.")] = False,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Label only the first N rows.")] = None,
    partial: Annotated[bool, Option("--partial", help="Write what is finished so far, and compute nothing.")] = False,
    review: Annotated[
        Path | None, Option(metavar="FILE", help="Also write rows to correct by hand, for `sayso fit`.")
    ] = None,
    review_hard: Annotated[
        int | None,
        Option(min=0, metavar="N", help=f"Its doubtful rows. Default: all that are not accepted, or {DEFAULT_HARD}."),
    ] = None,
    review_random: Annotated[
        int | None, Option(min=0, metavar="N", help=f"Its random rows. Default: {DEFAULT_RANDOM}.")
    ] = None,
    corrections: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A corrected review file. A person's answers win. May be repeated."),
    ] = None,
    agreement: Annotated[
        str | None,
        Option(metavar="RATE", help="Fit a fast head to the model, and use it where it agrees at this rate, as 95%."),
    ] = None,
    sample: Annotated[
        int | None, Option(metavar="N", help=f"The rows that the model labels for the head. Default: {DEFAULT_SAMPLE}.")
    ] = None,
    features: Annotated[
        list[FeatureChoice] | None, Option(help="What the head may use. Default: words, embedder and tuned.")
    ] = None,
    budget: Annotated[str | None, Option(metavar="TIME", help="How long to search for the head.")] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster: HOST:PORT, or auto.")] = None,
    ray_workers: Annotated[int | None, Option(metavar="N", help="Default: one for each machine, or GPU.")] = None,
    ray_cpus: Annotated[float | None, Option(metavar="N", help="CPUs for each worker.")] = None,
    ray_gpus: Annotated[float | None, Option(metavar="N", help="GPUs for each worker. Default: 0.")] = None,
    fitted: shared.Fitted = None,
    store: shared.StoreFile = None,
    fresh: shared.Fresh = False,
    as_json: shared.Json = False,
    *,
    client_options: Options,
) -> None:
    """Answer questions about every row of a spreadsheet or a data file.

    \b
    sayso label reviews.xlsx --questions questions.yaml --state review -o out.xlsx
    sayso label - --state text --noul "Is it spam?" < messages.csv > out.csv
    sayso label reviews.csv --state review --fitted reviews.fit -o out.csv --review check.xlsx
    sayso label reviews.csv --state review --fitted reviews.fit -o out.csv --corrections check.xlsx
    sayso label reviews.csv --state review -q questions.yaml -o out.csv --agreement 95%

    Stop it at any time: the same command carries on where it left off. The exit status is 3 if some rows failed.
    """
    from sayso.cli.display import progress_bars, show_labelling
    from sayso.labelling.label import label

    if as_json and output == STDOUT:
        raise InvalidRequestError("--json and the table cannot both go to standard output. Add -o FILE.")
    for path in filter(None, [output, review]):
        refuse_overwriting(path, [questions] if questions and path != STDOUT else [])
    asked = _questions(questions, shared.quick_questions(noul, choice, options, score, levels), fitted)
    picks = _given("--review", review, "--review-", hard=review_hard, random=review_random)
    plan = _given(
        "--agreement", agreement, "--", sample=sample, features=features, budget=budget and parse_seconds(budget)
    )
    workers = _given("--ray", ray, "--ray-", workers=ray_workers, cpus=ray_cpus, gpus=ray_gpus)
    settings = client_options | Options(fitted=fitted)
    try:
        with progress_bars() as show:
            result = label(
                data,
                asked,
                output,
                state=state,
                sheet=sheet,
                encoding=encoding,
                format=format,
                review=Review(review, **picks) if review else None,
                corrections=corrections or (),
                partial=partial,
                probabilities=probabilities,
                limit=limit,
                distil=None if agreement is None else Distillation(agreement=_rate(agreement), **plan),
                ray=None if ray is None else RayCluster(address=ray, **workers),
                store=store,
                fresh=fresh,
                on_progress=show,
                **settings,
            )
    except KeyboardInterrupt, BackendError:
        print(f"Stopped. {_RESUME}", file=sys.stderr)
        raise
    if as_json:
        sys.stdout.buffer.write(result.model_dump_json().encode() + b"\n")
    else:
        show_labelling(result, output)
    if result.failed:
        raise Exit(_SOME_ROWS_FAILED)


def _questions(file: Path | None, quick: dict[str, Any], fitted: Path | None) -> Any:
    if file and quick:
        raise InvalidRequestError("got both --questions and question flags. Give only one of them.")
    if not (file or quick or fitted):
        raise InvalidRequestError('no questions. Add --noul "Is it urgent?", --questions FILE or --fitted FOLDER.')
    return shared.read_questions(file) if file else quick or None


def _given(flag: str, value: object, prefix: str, **details: Any) -> dict[str, Any]:
    """The flags that refine `flag`, which mean nothing without it."""
    given = {name: detail for name, detail in details.items() if detail is not None}
    if given and value is None:
        raise InvalidRequestError(f"{prefix}{next(iter(given))} needs {flag}. Add that, or leave it out.")
    return given


def _rate(text: str) -> float:
    if not (match := re.fullmatch(r"(\d*\.?\d+)\s*(%?)", text.strip())):
        raise InvalidRequestError(f"--agreement: got {quote(text)}. Write 0.95 or 95%.")
    return float(match[1]) / (100 if match[2] else 1)
