"""`distrl dataset make`."""

import signal
from typing import Annotated

import typer
from typer import Argument, Option

from distrl.cli.datasets import info
from distrl.cli.options import Address, Overrides

app = typer.Typer()


@app.command()
def make(
    source: Annotated[str, Argument(metavar="wordle|chess|robot|FILE.yaml")],
    out: Annotated[str, Option(help="A new folder, or a bucket URI.")],
    overrides: Overrides = None,
    address: Address = None,
) -> None:
    """Make a task's data, on all cores. The same command again goes on with it."""
    from distrl.runtime.signals import StopRequest
    from distrl.training.make_dataset import make_dataset

    stop = StopRequest()
    if not make_dataset(source, overrides or [], out, address, stop, print):
        raise typer.Exit(128 + (stop.signal or signal.SIGINT))
    info(out)
