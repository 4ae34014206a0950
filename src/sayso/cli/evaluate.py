"""`sayso eval`: how well models and prompts do on labelled rows."""

import json
from enum import StrEnum
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any, cast, get_args

from typer import Option

from sayso.cli import options as shared
from sayso.config import Options, PromptName, parse_settings
from sayso.data.documents import write_text
from sayso.errors import InvalidRequestError
from sayso.evaluation.evaluate import evaluate
from sayso.evaluation.results import Evaluation

# typer takes a Literal only for an option that is given once.
PromptChoice = StrEnum("PromptChoice", get_args(PromptName))  # type: ignore[misc]


@shared.with_remote_options
def evaluate_command(
    data: shared.LabelledData,
    questions: shared.QuestionsFile = None,
    state: shared.StateFlags = None,
    label: shared.LabelNames = None,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    blank: shared.BlankLabels = None,
    levels_from: shared.LevelsFrom = None,
    fitted: shared.Fitted = None,
    model: Annotated[list[str] | None, Option(metavar="NAME", help=f"{shared.MODEL_HELP} Repeat to compare.")] = None,
    revision: shared.Revision = None,
    prompt: Annotated[list[PromptChoice] | None, Option(help=f"{shared.PROMPT_HELP} Repeat to compare.")] = None,
    readout: shared.ReadoutFlag = None,
    no_calibrate: shared.NoCalibrate = False,
    embedder: shared.EmbedderFlag = None,
    device: shared.Device = "auto",
    precision: shared.ModelPrecision = "auto",
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Use only the first N rows.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write an HTML report.")] = None,
    predictions: Annotated[Path | None, Option(metavar="FILE", help="Write every answer as JSON Lines.")] = None,
    store: shared.StoreFile = None,
    fresh: shared.Fresh = False,
    as_json: shared.Json = False,
    *,
    client_options: Options,
) -> None:
    """Measure accuracy, calibration and speed on labelled rows.

    Stop it at any time: the same command carries on where it left off.
    """
    from sayso.cli.display import progress_bars, show_evaluations

    _check_outputs([report, predictions, store], inputs=[data, questions])
    asked = shared.read_questions(questions) if questions else None
    rows = shared.labelled_file(data, state, label, sheet, encoding, blank, levels_from)
    runs = []
    for name, form in product(model or [""], map(str, prompt or [PromptChoice("auto")])):
        options = client_options | Options(
            model=name or None,
            revision=revision,
            prompt=cast(PromptName, form),
            readout=readout,
            calibrate=False if no_calibrate else None,
            embedder=embedder,
            device=device,
            precision=precision,
            fitted=fitted,
        )
        settings = parse_settings(options)
        with progress_bars() as bars:
            show = partial(bars, str(fitted or f"{name or settings.base_url or settings.model} ({form})"))
            runs.append(evaluate(rows, asked, limit=limit, store=store, fresh=fresh, on_progress=show, **options))
    if report:
        from sayso.evaluation.report import write_report  # matplotlib is slow to import.

        write_report(runs, report, rows.permissions)
    if predictions:
        lines = (json.dumps(line) + "\n" for run in runs for line in _lines(run))
        write_text(predictions, "".join(lines), rows.permissions)
    if as_json:
        dumps = [run.model_dump(mode="json") for run in runs]
        print(json.dumps(dumps[0] | ({"runs": dumps} if len(runs) > 1 else {})))
    else:
        show_evaluations(runs)


def _check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Before the work, which may take hours."""
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise InvalidRequestError(f"{path} is given twice, and would be overwritten. Choose another path.")
        if path.is_dir() or not path.parent.is_dir():
            raise InvalidRequestError(f"cannot write {path}. Name a file in a folder that exists.")
        taken.add(path.resolve())


def _lines(run: Evaluation) -> list[dict[str, Any]]:
    shown = (
        "place",
        "question_id",
        "label",
        "answer",
        "correct",
        "accepted",
        "probabilities",
        "missing_labels",
        "seen",
    )
    return [
        {"model": run.model, "prompt": run.prompt} | {field: getattr(prediction, field) for field in shown}
        for prediction in run.predictions
    ]
