"""Commands that use trained runs."""

import json
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from distrl.cli.chess import print_puzzles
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
    puzzles: Annotated[
        str | None, Option(help="Chess: solve a CSV file of Lichess puzzles instead.")
    ] = None,
) -> None:
    """Play a run's weights, and print the scores."""
    if puzzles is not None:
        print_puzzles(_policy(run_dir, best, trust_code), puzzles, as_json)
        return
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
        str, Option(help="A folder for the page, and its PNG and CSV files.")
    ] = "report",
    episodes: Annotated[
        int | None, Option(min=1, max=10**6, help="Play each run this often for its final scores.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Compare runs on one HTML page. They are grouped by the settings that differ."""
    from distrl.analysis.report import PAGE, write_report

    print_comparison(write_report(run_dirs, out, say, episodes, trust_code), f"{out}/{PAGE}")


class Target(StrEnum):
    """The formats that `distrl export` writes."""

    torch = "torch"
    rllib = "rllib"


@app.command()
def export(
    run_dir: str,
    out: Annotated[str, Option(help="A .pt2 file for torch, or a folder for RLlib.")],
    to: Annotated[Target, Option(case_sensitive=False)] = Target.torch,
    game: Game = None,
    best: Best = False,
    trust_code: TrustCode = False,
) -> None:
    """Save one game's policy for torch.export or RLlib."""
    from distrl.export.exporting import export

    export(_policy(run_dir, best, trust_code), game, to, out)
    print(f"Wrote {out}.")


def _policy(run_dir: str, best: bool, trust_code: bool) -> "Policy":
    from distrl.policy import Policy
    from distrl.storage.checkpoints import read_weights

    return Policy(read_weights(run_dir, say, best), trust_code)
