"""`sayso ask`: one request, from flags, files or standard input."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sayso.cli import options as shared
from sayso.client import LazyClient
from sayso.config import Options
from sayso.data.documents import STDIN, read_document, read_text
from sayso.errors import InvalidRequestError, quote


@shared.with_model_options
def ask(
    text: Annotated[
        str | None, Argument(help="The state. Read from standard input if left out, or if it is -.")
    ] = None,
    questions: shared.QuestionsFile = None,
    request: Annotated[
        Path | None, Option(metavar="FILE", help="A whole request, as JSON or YAML. - is standard input.")
    ] = None,
    noul: shared.NoulFlags = None,
    choice: shared.ChoiceFlags = None,
    options: shared.OptionsFlags = None,
    score: shared.ScoreFlags = None,
    levels: shared.LevelsFlags = None,
    fitted: shared.Fitted = None,
    diagnostics: Annotated[bool, Option("--diagnostics", help="Also show the prompts and label logits.")] = False,
    as_json: shared.Json = False,
    *,
    client_options: Options,
) -> None:
    """Answer questions about a text or a conversation.

    \b
    sayso ask "Charged twice" --noul "Is this about billing?"
    sayso ask "Charged twice" --choice "Which team?" --options billing,technical
    sayso ask --questions questions.yaml < ticket.txt
    sayso ask --request request.json --json
    sayso ask "Charged twice" --fitted tickets.fit
    sayso ask "Charged twice" --noul "Is this about billing?" --base-url http://localhost:8080/v1
    """
    quick = shared.quick_questions(noul, choice, options, score, levels)
    body = _request_body(text, questions, quick, request, has_questions=fitted is not None)
    # The model is loaded after the request has been checked: a mistake should not have to wait for a download.
    with LazyClient(**(client_options | Options(fitted=fitted))) as client:
        response = client.system_one(**body, diagnostics=diagnostics)
    if as_json:
        sys.stdout.buffer.write(response.model_dump_json().encode() + b"\n")
    else:
        from sayso.cli.display import show_response

        show_response(response)


def _request_body(
    text: str | None, questions: Path | None, quick: dict[str, Any], request: Path | None, has_questions: bool
) -> dict[str, Any]:
    sources = {"--request": request, "--questions": questions, "question flags": quick}
    given = [name for name, source in sources.items() if source]
    if len(given) > 1 or (request and text is not None):
        raise InvalidRequestError(f"got both {given[0]} and {[*given, 'a text'][1]}. Give only one of them.")
    if not given and not has_questions and (text is not None or sys.stdin.isatty()):
        raise InvalidRequestError('no questions. Add --noul "Is it urgent?", --questions FILE or --request FILE.')
    if questions or quick or (has_questions and not request):
        asked = shared.read_questions(questions) if questions else quick or None
        document = {"questions": asked, "state": _piped_text() if text in (None, "-") else text}
    else:
        document = read_document(request or STDIN)
    if not isinstance(document, dict):
        raise InvalidRequestError(
            f'the request is {quote(document)}. Write {{"state": ..., "questions": ...}}, '
            "or give a text with --questions FILE."
        )
    return {field: document.get(field) for field in ("state", "messages", "questions", "examples")}


def _piped_text() -> str:
    text = "" if sys.stdin.isatty() else read_text(STDIN)
    if not text.strip():
        raise InvalidRequestError("no text to ask about. Give it as an argument, or pipe it in.")
    return text.strip().replace("\r\n", "\n")
