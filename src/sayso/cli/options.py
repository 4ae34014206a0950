"""Options that mean the same in every command."""

import inspect
import json
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sayso.config import DEFAULT_MODEL, KEY_VARIABLE, Api, Effort, Method, Options, Precision, PromptName, ReasoningMode
from sayso.data.documents import read_document
from sayso.data.labelled import LabelledFile
from sayso.data.labels import Blank
from sayso.errors import InvalidRequestError, quote

MODEL_HELP = (
    f"A Hugging Face model or a folder. Default: $SAYSO_MODEL, or {DEFAULT_MODEL}. With --base-url, the server's name "
    "for a model."
)
PROMPT_HELP = "The prompt format."

ModelFlag = Annotated[str | None, Option(metavar="NAME", help=MODEL_HELP)]
Revision = Annotated[str | None, Option(metavar="COMMIT", help="The model's branch, tag or commit.")]
PromptFlag = Annotated[PromptName, Option(help=PROMPT_HELP)]
ReadoutFlag = Annotated[
    Path | None, Option(metavar="FILE", help="A readout from `sayso train-readout`. Default: the model's own, if any.")
]
NoCalibrate = Annotated[
    bool, Option("--no-calibrate", help="Read the model's own logits, with no learned readout and no correction.")
]
EmbedderFlag = Annotated[
    str | None, Option(metavar="NAME", help="The sentence embedder that ranks long lists of options.")
]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, mps, cuda or cuda:N.")]
ModelPrecision = Annotated[Precision, Option(help="The precision of the model's arithmetic.")]
Fitted = Annotated[
    Path | None, Option(metavar="FOLDER", help="A folder from `sayso fit`. Its questions need not be given again.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]
StoreFile = Annotated[
    Path | None, Option(metavar="FILE", help="Where results are kept. Default: ~/.cache/sayso/results.sqlite.")
]
Fresh = Annotated[bool, Option("--fresh", help="Answer every row again, even if its answers are kept.")]

TABLE_HELP = "A CSV, TSV, XLSX, JSON Lines or Parquet file."
LabelledData = Annotated[Path, Argument(help=f"{TABLE_HELP} Its rows have labels. - is standard input.")]
StateFlags = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="The column to read. Repeat it to read several as one object.")
]
LabelNames = Annotated[
    list[str] | None, Option(metavar="ID=COLUMN", help="The column of a question's labels. Default: the question's id.")
]
BlankLabels = Annotated[Blank | None, Option(help="Whether a blank yes/no label means no, or is one to skip.")]
LevelsFrom = Annotated[
    int | None, Option(min=0, max=1, metavar="0|1", help="The number by which labels give a score's lowest level.")
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet. Default: the one with the columns.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="A text file's encoding, if it is not recognised.")]
QuestionsFile = Annotated[
    Path | None, Option("--questions", "-q", metavar="FILE", help="A JSON or YAML file of questions.")
]
NoulFlags = Annotated[list[str] | None, Option(metavar="QUESTION", help="A yes/no question. May be repeated.")]
ChoiceFlags = Annotated[list[str] | None, Option(metavar="QUESTION", help="A question answered by one of --options.")]
OptionsFlags = Annotated[list[str] | None, Option(metavar="A,B,C", help="The options of a --choice.")]
ScoreFlags = Annotated[list[str] | None, Option(metavar="QUESTION", help="A question answered on --levels.")]
LevelsFlags = Annotated[list[str] | None, Option(metavar="LOW,HIGH", help="The levels of a --score, lowest first.")]


def _model_options(
    *,
    model: ModelFlag = None,
    revision: Revision = None,
    prompt: PromptFlag = "auto",
    readout: ReadoutFlag = None,
    no_calibrate: NoCalibrate = False,
    embedder: EmbedderFlag = None,
    device: Device = "auto",
    precision: ModelPrecision = "auto",
) -> Options:
    return Options(
        model=model,
        revision=revision,
        prompt=prompt,
        readout=readout,
        calibrate=False if no_calibrate else None,
        embedder=embedder,
        device=device,
        precision=precision,
    )


def _remote_options(
    *,
    base_url: Annotated[
        str | None, Option(metavar="URL", help=f"Ask a model behind this API. Any key goes in ${KEY_VARIABLE}.")
    ] = None,
    api: Annotated[Api | None, Option(help="The API to speak there. Default: chat_completions.")] = None,
    method: Annotated[Method | None, Option(help="How an answer is read. Default: auto.")] = None,
    reasoning: Annotated[ReasoningMode | None, Option(help="Have the model reason before each answer.")] = None,
    reasoning_effort: Annotated[Effort | None, Option(help="How hard a reasoning model thinks.")] = None,
    reasoning_tokens: Annotated[int | None, Option(min=1, metavar="N", help="The most tokens of reasoning.")] = None,
    max_concurrency: Annotated[int | None, Option(metavar="N", help="The most API calls at once. Default: 8.")] = None,
    deadline: Annotated[float | None, Option(metavar="SECONDS", help="How long the API may take for a state.")] = None,
    extra_body: Annotated[str | None, Option(metavar="JSON", help="Fields to add to each API call.")] = None,
) -> Options:
    config = {"mode": reasoning, "effort": reasoning_effort, "budget_tokens": reasoning_tokens}
    try:
        fields = None if extra_body is None else json.loads(extra_body)
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(f"--extra-body: not JSON ({error}). Write it as '{{\"seed\": 1}}'.") from None
    return Options(
        base_url=base_url,
        api=api,
        method=method,
        reasoning={name: value for name, value in config.items() if value} or None,
        max_concurrency=max_concurrency,
        deadline=deadline,
        extra_body=fields,
    )


def with_remote_options(command: Callable[..., None]) -> Callable[..., None]:
    return _with_flags(command, _remote_options)


def with_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that asks one model, in this process or behind an API."""
    return _with_flags(command, _model_options, _remote_options)


def _with_flags(command: Callable[..., None], *groups: Callable[..., Options]) -> Callable[..., None]:
    """Gives a command the groups' flags. It takes them together, in a keyword-only `client_options: Options`."""
    flags = {group: inspect.signature(group).parameters for group in groups}

    @wraps(command)
    def run(**given: Any) -> None:
        options = Options()
        for group, names in flags.items():
            options |= group(**{name: given.pop(name) for name in names})
        command(**given, client_options=options)

    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "client_options"]
    added = [parameter for group in flags.values() for parameter in group.values()]
    run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    return run


def labelled_file(
    data: Path,
    state: list[str] | None,
    label: list[str] | None,
    sheet: str | None,
    encoding: str | None,
    blank: Blank | None,
    levels_from: int | None,
) -> LabelledFile:
    for value in label or []:
        if "=" not in value:
            raise InvalidRequestError(
                f"--label: got {quote(value)}. Write a question's id and a column, as team=class."
            )
    labels = dict(value.split("=", 1) for value in label or [])
    return LabelledFile(
        data, state=state, labels=labels, sheet=sheet, encoding=encoding, blank=blank, levels_from=levels_from
    )


def read_questions(path: Path) -> Any:
    """The file holds the `questions` object, bare or under that key."""
    document = read_document(path)
    wrapped = document.get("questions") if isinstance(document, Mapping) and len(document) == 1 else None
    return wrapped if isinstance(wrapped, Mapping) and not isinstance(wrapped.get("type"), str) else document


def quick_questions(
    noul: list[str] | None,
    choice: list[str] | None,
    options: list[str] | None,
    score: list[str] | None,
    levels: list[str] | None,
) -> dict[str, Any]:
    """Questions from flags. Each is named for its type: `noul`, then `noul_2`."""
    criteria: dict[str, list[Any]] = {
        "choice": [dict.fromkeys(names) for names in _lists("--choice", choice, "--options", options)],
        "score": _lists("--score", score, "--levels", levels),
        "noul": [None] * len(noul or []),
    }
    questions = {}
    for kind, texts in {"choice": choice, "score": score, "noul": noul}.items():
        for index, text in enumerate(texts or []):
            key = f"{kind}_{index + 1}" if index else kind
            questions[key] = {"type": kind, "instructions": text, "criteria": criteria[kind][index]}
    return questions


def _lists(question_flag: str, questions: list[str] | None, flag: str, values: list[str] | None) -> list[list[str]]:
    questions, values = questions or [], values or []
    if len(questions) != len(values):
        raise InvalidRequestError(
            f"got {len(questions)} {question_flag} and {len(values)} {flag}. Give each question one {flag} a,b,c."
        )
    lists = [[name.strip() for name in value.split(",") if name.strip()] for value in values]
    for value, names in zip(values, lists, strict=True):
        if len(set(names)) < max(2, len(names)):
            raise InvalidRequestError(f"{flag}: got {quote(value)}. Give two or more different names, with commas.")
    return lists
