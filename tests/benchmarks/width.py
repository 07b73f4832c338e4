"""57 games in one run against the same games singly: python -m tests.benchmarks.width"""

import argparse
import statistics

from distrl.tasks.atari.catalog import SUITES
from tests.benchmarks.measuring import train


def speed(games, steps):
    """Held to the learner's rate, so that steps which actors ran ahead are not counted."""
    settings = ["replay.warmup=1000", "explore.steps=1", f"run.steps={1000 + steps}"]
    summary = train("pong", f"env.games={games}", *settings)
    return min(summary["steps_per_second"], summary["samples_per_second"] / 4)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="time only every Nth game singly")
    games = SUITES["atari57"][:: parser.parse_args().every]
    together = speed("atari57", 20_000)
    singly = statistics.mean(speed(game, 6000) for game in games)
    print(f"steps/s of 57 games: {together:,.0f}, {together / singly:.0%} of {singly:,.0f} singly")
