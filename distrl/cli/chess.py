"""Commands for chess runs."""

import json
import sys
from functools import partial
from typing import TYPE_CHECKING

import typer

from distrl.cli.options import Best, TrustCode
from distrl.errors import InputError

if TYPE_CHECKING:
    from distrl.policy import Policy

app = typer.Typer()


@app.command()
def uci(run_dir: str, best: Best = False, trust_code: TrustCode = False) -> None:
    """Be a UCI engine for any chess program, with a chess run's weights."""
    from distrl.policy import load
    from distrl.tasks.chess.uci import UciEngine

    policy = _of_chess(load(run_dir, best=best, trust_code=trust_code), "distrl uci")
    lines = (line.decode(errors="replace") for line in sys.stdin.buffer)
    UciEngine(policy.q_values, partial(print, flush=True)).serve(lines)


def puzzle_figures(policy: "Policy", path: str) -> dict[str, float]:
    """The share of a file's puzzles that a chess policy has `solved`, and related figures."""
    from distrl.tasks.chess.puzzles import score_puzzles

    return score_puzzles(_of_chess(policy, "--puzzles").act, path)


def print_puzzles(policy: "Policy", path: str, as_json: bool) -> None:
    """Prints `puzzle_figures`, in words or under the key `puzzles`."""
    figures = puzzle_figures(policy, path)
    if as_json:
        print(json.dumps({"puzzles": figures}))
        return
    print(f"Solved {figures.pop('solved'):.1%} of {figures.pop('count'):,} puzzles.")
    for name, share in figures.items():
        print(f"  {name.replace('_', ' ')}: {share:.1%}")


def _of_chess(policy: "Policy", feature: str) -> "Policy":
    if policy.games != ("chess",):
        raise InputError(f"{feature} needs a chess run, and this one plays {policy.games[0]}")
    return policy
