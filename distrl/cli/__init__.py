"""The command line. Commands import what they use, so that --help and bad input answer at once."""

import sys
from typing import Annotated

import typer

from distrl.cli import chess, datasets, making, operating, probes, results, training
from distrl.errors import InputError, RunError

app = typer.Typer(
    help="Distributed multi-game Q-learning with HL-Gauss heads, on Ray.",
    add_completion=False,
    pretty_exceptions_enable=False,
    no_args_is_help=True,
    rich_markup_mode=None,
)
app.add_typer(training.app)
app.add_typer(operating.app)
app.add_typer(results.app)
app.add_typer(chess.app)
datasets.app.add_typer(making.app)
app.add_typer(datasets.app, name="dataset", no_args_is_help=True)
app.add_typer(probes.app, name="probe", no_args_is_help=True)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"distrl {version('distrl')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Print the version.", callback=_print_version),
    ] = False,
) -> None:
    """Takes the options that come before any command."""


def main() -> None:
    """Runs the command line, and exits with 2 for bad input or 1 for a failed run."""
    try:
        app(prog_name="distrl")
    except (InputError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
