"""`sayso review`: a page in the browser, from a raw file to answers with a known error rate."""

import os
import signal
import sys
import threading
from pathlib import Path
from typing import Annotated, cast

from typer import Argument, Option

from sayso.cli import options as shared
from sayso.cli.fit import FeatureChoice, parse_seconds
from sayso.config import DEFAULT_BUDGET, FeatureKind, Options
from sayso.data.tables.formats import refuse_overwriting

# Python's own 5 ms would be paid several times over by each key press, while a fit is running.
_SECONDS_BETWEEN_THREADS = 0.0005


@shared.with_model_options
def review_command(
    data: Annotated[Path, Argument(metavar="FILE", help=shared.TABLE_HELP)],
    questions: shared.QuestionsFile = None,
    fitted: shared.Fitted = None,
    state: shared.StateFlags = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="The labelled file. Default: in the folder.")
    ] = None,
    folder: Annotated[
        Path | None, Option("--folder", metavar="FOLDER", help="Where the work is kept. Default: FILE.review.")
    ] = None,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    features: Annotated[
        list[FeatureChoice] | None, Option(help="What the final fit may use. Default: words, embedder and readout.")
    ] = None,
    budget: Annotated[
        str, Option(metavar="TIME", help="How long the final fit may search.")
    ] = f"{DEFAULT_BUDGET / 60:g}m",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="The port. Default: a free one.")] = 0,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the page's address.")] = False,
    store: shared.StoreFile = None,
    *,
    client_options: Options,
) -> None:
    """Ask, teach, check and label a file, in a page in your browser.

    \b
    sayso review reviews.xlsx
    sayso review reviews.csv --questions questions.yaml --state review -o out.xlsx

    Stop it at any time: every answer is saved, and the same command carries on.
    """
    # Python's helper process would remark, after the abrupt exit below, on a lock that it has to remove itself.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    from sayso.cli.display import printable
    from sayso.review.rows import InputTable
    from sayso.review.running import ReviewServer
    from sayso.review.session import Session

    if output:
        refuse_overwriting(output, [questions] if questions else [])
    print(printable(f"Reading {data}"), file=sys.stderr)
    session = Session(
        InputTable(data.expanduser(), sheet, encoding),
        shared.read_questions(questions) if questions else None,
        state=state or (),
        folder=folder and folder.expanduser(),
        output=output and output.expanduser(),
        features=cast(list[FeatureKind], list(map(str, features or ()))),
        budget=parse_seconds(budget),
        store=store,
        options=client_options | Options(fitted=fitted),
    )
    server = ReviewServer(session, port)
    print(f"Open this address, and keep it to yourself:\n\n    {server.page_url}\n")
    print(printable(f"Every answer is saved in {session.folder}. Stop with Ctrl+C."), flush=True)
    if not no_browser:
        threading.Thread(target=server.open_in_browser, daemon=True).start()  # A browser in the terminal would block.
    sys.setswitchinterval(_SECONDS_BETWEEN_THREADS)
    for number in (signal.SIGINT, signal.SIGTERM):
        # All is on the disk already, and a thread that is loading a model cannot be stopped.
        signal.signal(number, lambda *_: os._exit(0))
    with session:
        server.run()
