"""Commands for chess runs."""

import json
import sys
from functools import partial
from typing import TYPE_CHECKING

import typer

from distrl.cli.options import Best, Step, TrustCode
from distrl.errors import InputError

if TYPE_CHECKING:
    from distrl.policy import Policy

app = typer.Typer()


@app.command()
def uci(run_dir: str, best: Best = False, step: Step = None, trust_code: TrustCode = False) -> None:
    """Play a chess run's weights as a UCI engine, in any chess program."""
    from distrl.policy import load
    from distrl.tasks.chess.uci import UciEngine

    policy = _of_chess(load(run_dir, best, trust_code, step), "distrl uci")
    # Some Windows programs start with a byte-order mark.
    lines = (line.decode("utf-8-sig", errors="replace") for line in sys.stdin.buffer)
    UciEngine(policy.q_values, partial(print, flush=True)).serve(lines)


def print_puzzles(policy: "Policy", path: str, as_json: bool) -> None:
    """Prints the share of a file's puzzles that a chess policy solves, in words or as JSON."""
    from distrl.tasks.chess.puzzles import score_puzzles

    figures = score_puzzles(_of_chess(policy, "--puzzles").act, path)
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
