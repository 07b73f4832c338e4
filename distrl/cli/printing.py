"""Prints the commands' results as text."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distrl.analysis.comparison import Comparison

_GAME_COLUMNS = 6


def say(text: str) -> None:
    """Prints a remark to standard error, so that standard output holds only results."""
    print(text, file=sys.stderr, flush=True)


def print_table(*rows: Sequence[str]) -> None:
    """Prints rows in aligned columns, the first to the left and the others to the right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        print("  ".join([name.ljust(first), *map(str.rjust, cells, others)]))


def number(value: float | None, style: str = "z,.2f") -> str:
    """Formats a number, or returns a dash for None."""
    return "-" if value is None else format(value, style)


def print_evaluation(result: dict[str, Any]) -> None:
    """Prints the result of `Policy.evaluate`, and how it was measured."""
    from distrl.scores import LABELS, Estimate

    def row(game: str, scores: list[float]) -> list[str]:
        mean = Estimate(result["scores"][game], result["intervals"][game]).text()
        normalised = number(result["human_normalised"].get(game), "z.3f")
        return [game, mean, number(min(scores)), number(max(scores)), normalised]

    header = ["game", "mean [95% interval]", "min", "max", "human-normalised"]
    print_table(header, *(row(*item) for item in result["episodes"].items()))
    if counted := len(result["human_normalised"]):
        print(f"\nHuman-normalised, over {counted} of {len(result['scores'])} games:")
        estimates = {name: Estimate(result[name], result["intervals"][name]) for name in LABELS}
        print_table(*([LABELS[name], each.text("z.3f")] for name, each in estimates.items()))
    protocol = result["protocol"]
    sticky = ""
    if protocol["epsilon"]:
        sticky = f", sticky actions {protocol['sticky']:g}"
    print(
        f"\nThe {protocol['weights']} weights, after {result['env_steps']:,} steps and "
        f"{result['updates']:,} updates. Episodes per game {protocol['episodes']}, "
        f"epsilon {protocol['epsilon']:g}{sticky}, seed {protocol['seed']}."
    )


def print_comparison(comparison: "Comparison", page: str) -> None:
    """Prints each group's scores on the first few games, and where the full report is."""
    from distrl.scores import LABELS

    games, aggregates = comparison.games[:_GAME_COLUMNS], comparison.aggregates()
    names = ["iqm"] if aggregates else []

    def row(label: str) -> list[str]:
        scores = [comparison.score(label, game) for game in games]
        scores += [aggregates.get(label, {}).get(name) for name in names]
        return [
            label,
            str(len(comparison.groups[label])),
            *(s.text() if s else "-" for s in scores),
        ]

    print_table(
        ["settings", "runs", *games, *map(LABELS.__getitem__, names)], *map(row, comparison.groups)
    )
    if aggregates:
        print(f"The IQM is of the {comparison.scale.name}.")
    rest = ""
    if games != comparison.games:
        rest = f", with all {len(comparison.games)} games,"
    print(f"Scores are from {comparison.source}. The report{rest} is {page}.")
