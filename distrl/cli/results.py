"""Commands that use trained runs."""

import json
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from distrl.cli.options import AsJson, Best, Episodes, Game, Seed, TrustCode
from distrl.cli.printing import print_comparison, print_evaluation, say

if TYPE_CHECKING:
    from distrl.policy import Policy

app = typer.Typer()


@app.command("eval")
def evaluate(
    run_dir: str,
    episodes: Episodes = 10,
    seed: Seed = 0,
    best: Best = False,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Play a run's weights, and print the scores."""
    result = _policy(run_dir, best, trust_code).evaluate(episodes, seed)
    if as_json:
        print(json.dumps(result))
    else:
        print_evaluation(result)


@app.command()
def watch(
    run_dir: str,
    out: Annotated[str, Option(help="A .gif or .mp4 file.")],
    game: Game = None,
    seconds: Annotated[float, Option(help="Of play, unless the game ends first.")] = 60,
    seed: Seed = 0,
    best: Best = False,
    trust_code: TrustCode = False,
) -> None:
    """Film the agent, beside its predictions for each action."""
    from distrl.analysis.video import record

    print(record(_policy(run_dir, best, trust_code), game, out, seconds, seed))


@app.command()
def report(
    run_dirs: Annotated[list[str], Argument(metavar="RUN_DIR...", help="Or folders of runs.")],
    out: Annotated[
        str, Option(help="A folder for the page, and its figures and CSV files.")
    ] = "report",
    episodes: Annotated[
        int | None, Option(min=1, max=10**6, help="Play each run this often for its final scores.")
    ] = None,
    step: Annotated[
        int | None, Option(min=1, help="Compare the runs at this step, and not at their ends.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Compare runs on one HTML page. They are grouped by the settings that differ."""
    from distrl.analysis.report import PAGE, write_report

    print_comparison(write_report(run_dirs, out, say, episodes, trust_code, step), f"{out}/{PAGE}")


class Target(StrEnum):
    """The formats that `distrl export` writes."""

    torch = "torch"
    onnx = "onnx"
    rllib = "rllib"


@app.command()
def export(
    run_dir: str,
    out: Annotated[str, Option(help="A .pt2 or .onnx file, or a folder for RLlib.")],
    to: Annotated[Target, Option(case_sensitive=False)] = Target.torch,
    game: Game = None,
    best: Best = False,
    trust_code: TrustCode = False,
) -> None:
    """Save one game's policy for torch.export, ONNX or RLlib."""
    from distrl.export.exporting import export

    export(_policy(run_dir, best, trust_code), game, to, out)
    print(f"Wrote {out}.")


def _policy(run_dir: str, best: bool, trust_code: bool) -> "Policy":
    from distrl.policy import Policy
    from distrl.storage.checkpoints import read_weights

    return Policy(read_weights(run_dir, say, best), trust_code)
