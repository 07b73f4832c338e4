"""Commands that use trained runs."""

import json
import signal
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from distrl.cli.chess import print_puzzles
from distrl.cli.options import AsJson, Best, Episodes, Game, Seed, Step, TrustCode
from distrl.cli.printing import describe_unfinished, print_comparison, print_evaluation, say
from distrl.runtime.allocator import keep_freed_memory

if TYPE_CHECKING:
    from distrl.policy import Policy

app = typer.Typer()


class Device(StrEnum):
    """Where `distrl eval` runs the network."""

    cpu = "cpu"
    cuda = "cuda"


@app.command("eval")
def evaluate(
    run_dir: str,
    game: Annotated[
        list[str] | None, Option(help="Games or suites, separated by commas. Default: all.")
    ] = None,
    episodes: Episodes = 10,
    seed: Seed = 0,
    best: Best = False,
    step: Step = None,
    epsilon: Annotated[
        float | None, Option(help="The chance of a random action. Default: 0.001 on Atari, else 0.")
    ] = None,
    sticky: Annotated[float | None, Option(help="Replaces the run's env.sticky.")] = None,
    noops: Annotated[int | None, Option(help="Replaces the run's env.noops.")] = None,
    max_frames: Annotated[
        float | None, Option(metavar="N", help="Replaces the run's env.max_frames.")
    ] = None,
    device: Annotated[
        Device | None, Option(case_sensitive=False, help="Default: cuda, if there is a GPU.")
    ] = None,
    cores: Annotated[int | None, Option(min=1, help="The most to use. Default: all.")] = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
    puzzles: Annotated[
        str | None, Option(help="Chess: solve a CSV file of Lichess puzzles instead.")
    ] = None,
) -> None:
    """Play a run's weights, and print the scores. After Ctrl-C, print those so far."""
    from distrl.evaluation import EvaluationInterrupt

    keep_freed_memory()
    policy, status = _policy(run_dir, best, step, trust_code), 0
    if puzzles is not None:
        print_puzzles(policy, puzzles, as_json)
        return
    try:
        result = policy.evaluate(
            episodes,
            seed,
            game=game or None,
            epsilon=epsilon,
            sticky=sticky,
            noops=noops,
            max_frames=max_frames,
            device=device and device.value,
            cores=cores,
            progress=True,
        )
    except EvaluationInterrupt as interrupt:
        result, status = interrupt.result, 128 + signal.SIGINT
    if as_json:
        print(json.dumps(result))
    else:
        print_evaluation(result)
    if result["unfinished"]:
        say(describe_unfinished(result))
    raise typer.Exit(status)


@app.command()
def watch(
    run_dir: str,
    out: Annotated[str, Option(help="A .gif or .mp4 file.")],
    game: Annotated[str | None, Option(help="Games or suites. Several play side by side.")] = None,
    seconds: Annotated[float, Option(help="Of play, unless the game ends first.")] = 60,
    seed: Seed = 0,
    best: Best = False,
    step: Step = None,
    trust_code: TrustCode = False,
) -> None:
    """Film the agent, beside its predictions for each action."""
    from distrl.analysis.video import record

    print(record(_policy(run_dir, best, step, trust_code), game, out, seconds, seed))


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
    to: Annotated[
        Target | None,
        Option(case_sensitive=False, help="By default onnx for an .onnx file, and else torch."),
    ] = None,
    game: Game = None,
    best: Best = False,
    step: Step = None,
    trust_code: TrustCode = False,
) -> None:
    """Save one game's policy for torch.export, ONNX or RLlib."""
    from distrl.export.exporting import export

    export(_policy(run_dir, best, step, trust_code), game, to, out)
    print(f"Wrote {out}.")


def _policy(run_dir: str, best: bool, step: str | None, trust_code: bool) -> "Policy":
    from distrl.policy import Policy
    from distrl.storage.checkpoints import read_weights

    return Policy(read_weights(run_dir, say, best, step), trust_code)
