"""`distrl probe`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from distrl.cli.options import AsJson, Episodes, Overrides, TrustCode
from distrl.cli.printing import print_evaluation, say

app = typer.Typer(help="Run a linear probe, or the non-stationary regression test.")


@app.command()
def linear(
    run_dir: str,
    out: Annotated[str, Option(help="The probe's own run directory.")],
    overrides: Overrides = None,
    episodes: Episodes = 10,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Learn a linear Q-function from scratch on a run's frozen features, and play it."""
    from distrl.analysis.linear_probe import probe

    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        result = probe(run_dir, overrides or [], out, episodes, trust_code, say)
    if as_json:
        print(json.dumps(result))
    else:
        print_evaluation(result)


@app.command()
def nonstationary(
    out: Annotated[str, Option(help="A folder for the curves, as PNG and CSV.")],
    images: Annotated[
        Path | None, Option(help="A .npy array of images. Default: Atari frames.")
    ] = None,
    frames: Annotated[int, Option(min=2, max=200_000, help="How many Atari frames.")] = 2000,
    heads: Annotated[str, Option(help="Separated by commas.")] = "mse,two_hot,hl_gauss",
    updates: Annotated[int, Option(min=1, max=10**7, help="In each of five stages.")] = 5000,
    batch_size: Annotated[int, Option(min=1, max=65_536)] = 512,
    seeds: Annotated[int, Option(min=1, max=1000)] = 1,
) -> None:
    """Fit targets that change and grow, to see which heads keep learning."""
    from distrl.analysis import nonstationary as test

    array = test.read_images(images) if images else test.atari_frames(frames)
    test.probe(array, heads.split(","), seeds, updates, batch_size, out, print)
    print(f"The curves are in {out}.")
