"""`sayso train-readout`: from a folder of labelled tasks to a learned readout for one model."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sayso.cli import options as shared
from sayso.config import DEFAULT_TASK_CHARACTERS


def train_readout_command(
    data: Annotated[Path, Argument(help="A folder of tasks: NAME/train.jsonl, and extra/NAME.jsonl.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write, for --readout.")],
    skip: Annotated[list[str] | None, Option(metavar="TASK", help="Do not train on it. May be repeated.")] = None,
    twins: Annotated[
        list[str] | None, Option(metavar="A,B", help="Tasks from one source, left out together. May be repeated.")
    ] = None,
    layer: Annotated[
        list[int] | None,
        Option(metavar="N", help="A layer to read. May be repeated. Default: half, 60 and 70 percent of the way up."),
    ] = None,
    characters: Annotated[
        int, Option(min=1, metavar="N", help="About how much text to take from each task.")
    ] = DEFAULT_TASK_CHARACTERS,
    model: shared.ModelFlag = None,
    revision: shared.Revision = None,
    device: shared.Device = "auto",
    precision: shared.ModelPrecision = "auto",
    store: shared.StoreFile = None,
    as_json: shared.Json = False,
) -> None:
    """Train a local model's learned readout, and report on tasks that it left out.

    \b
    sayso train-readout tasks/ --model HuggingFaceTB/SmolLM3-3B -o smol.safetensors

    Stop it at any time: the same command carries on where it left off.
    """
    from sayso.cli.display import progress_bars, show_readout
    from sayso.training.readout.train import train_readout

    with progress_bars() as show:
        report = train_readout(
            data,
            output,
            skip=skip or (),
            twins=[[name.strip() for name in names.split(",")] for names in twins or ()],
            layers=layer or (),
            characters=characters,
            store=store,
            on_progress=show,
            model=model,
            revision=revision,
            device=device,
            precision=precision,
        )
    if as_json:
        sys.stdout.buffer.write(report.model_dump_json().encode() + b"\n")
    else:
        show_readout(report)
