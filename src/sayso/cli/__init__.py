"""The `sayso` command."""

import gc
import sys

import typer

from sayso.cli.ask import ask
from sayso.cli.evaluate import evaluate_command
from sayso.cli.fit import fit_command
from sayso.cli.label import label_command
from sayso.cli.serve import serve
from sayso.errors import InvalidRequestError, SaysoError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(ask)
app.command("eval")(evaluate_command)
app.command("fit")(fit_command)
app.command("label")(label_command)
app.command()(serve)


@app.callback()
def describe() -> None:
    """Typed decisions from language models, on your own machine."""


def run() -> None:
    """The program. A process that is about to end has no need to search its million objects for garbage."""
    try:
        main()
    finally:
        gc.freeze()


def main() -> None:
    """Exits with 2 for a caller's mistake, and with 1 for a fault of the model."""
    try:
        app(prog_name="sayso")
    except SaysoError as error:
        from sayso.cli.display import printable

        print(f"sayso: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InvalidRequestError) else 1)
