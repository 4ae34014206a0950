"""The `sayso` command."""

import atexit
import errno
import gc
import os
import sys

import typer

from sayso.cli.ask import ask
from sayso.cli.evaluate import evaluate_command
from sayso.cli.fit import fit_command
from sayso.cli.label import label_command
from sayso.cli.review import review_command
from sayso.cli.serve import serve
from sayso.cli.train_readout import train_readout_command
from sayso.errors import InvalidRequestError, SaysoError

_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(ask)
app.command("eval")(evaluate_command)
app.command("fit")(fit_command)
app.command("label")(label_command)
app.command("review")(review_command)
app.command()(serve)
app.command("train-readout")(train_readout_command)


@app.callback()
def describe() -> None:
    """Typed decisions from language models, on your own machine."""


def run() -> None:
    """The program. A process that is about to end has no need to search its million objects for garbage."""
    # Triton, which comes with torch, would list what is left as leaks, after Python itself has finished.
    atexit.register(os.dup2, os.open(os.devnull, os.O_WRONLY), 2)
    try:
        main()
    finally:
        gc.freeze()


def main() -> None:
    """Exits with 2 for a caller's mistake, and with 1 for a fault of the model."""
    try:
        try:
            # On Windows, typer would expand `*`, `~` and `%NAME%` in every argument, the state among them.
            app(prog_name="sayso", windows_expand_args=False)
        finally:
            sys.stdout.flush()
    except SaysoError as error:
        from sayso.cli.display import printable

        is_mistake = isinstance(error, InvalidRequestError)  # It may list several, one a line.
        print("sayso:", printable(str(error), keep="\n" if is_mistake else ""), file=sys.stderr)
        sys.exit(2 if is_mistake else 1)
    except OSError as error:  # Every file that sayso opens has an error of its own, so this is standard output.
        if error.errno not in _DISK_IS_FULL:
            raise
        print(f"sayso: cannot write the output: {error.strerror}. Make room, or send it elsewhere.", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python would try again as it exits.
        sys.exit(2)
