"""`distrl dataset`."""

import json
import re
import sys
from functools import partial
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from distrl.cli.options import AsJson
from distrl.cli.printing import number, print_table
from distrl.errors import InputError

app = typer.Typer(help="Check and import datasets for offline training.")


@app.command()
def info(
    dataset: Annotated[str, Argument(help="A dataset, or a run that recorded one.")],
    as_json: AsJson = False,
) -> None:
    """Check every file of a dataset, and print what it holds."""
    from distrl.datasets.dataset import Dataset

    (opened := Dataset(dataset)).check()
    found = opened.info()
    if as_json:
        print(json.dumps(found))
        return
    _print_games(found)
    print(f"Files checked: {found['files']:,}. replay.n_step can be up to {found['max_n_step']}.")


def _print_games(found: dict[str, Any]) -> None:
    rows = [
        [
            game,
            f"{of['transitions']:,}",
            f"{of['episodes']:,}",
            *map(number, (of["mean_score"], of["best_score"])),
        ]
        for game, of in found["games"].items()
    ]
    print_table(["game", "transitions", "episodes", "mean score", "best score"], *rows)


@app.command("import")
def import_(
    source: Annotated[
        str,
        Argument(
            help="RL Unplugged's Atari episodes, in a folder or a bucket; a folder of DQN Replay "
            "logs or Dopamine checkpoints; or a Minari dataset's folder or id."
        ),
    ],
    out: Annotated[str, Option(help="A new folder, or a bucket URI.")],
    game: Annotated[
        str | None,
        Option(help="RL Unplugged: games or suites, by default all. DQN Replay: the one game."),
    ] = None,
    n_step: Annotated[int, Option(min=1, max=64, help="The longest return to allow.")] = 3,
    runs: Annotated[
        str | None, Option(help="RL Unplugged: which runs, such as 1,2. Default: the first.")
    ] = None,
    checkpoints: Annotated[
        int | None, Option(min=1, help="RL Unplugged: only each run's first N million steps.")
    ] = None,
    wrappers: Annotated[
        str | None, Option(help="Minari: module:A,module:B, or none, in place of its wrappers.")
    ] = None,
    trust_code: Annotated[
        bool, Option("--trust-code", help="Minari: import the env and wrappers that it names.")
    ] = False,
    bins: Annotated[
        int | None,
        Option(min=2, max=4096, help="Minari, with Box actions: values of each. Default: 11."),
    ] = None,
    roms: Annotated[
        Literal["legacy", "ale"] | None,
        Option(case_sensitive=False, help="Dopamine: the ROMs that were played. Default: a guess."),
    ] = None,
    cores: Annotated[int | None, Option(min=1, max=4096, help="Default: all.")] = None,
) -> None:
    """Convert another tool's logs into a dataset. If it is interrupted, run it again to go on."""
    from distrl.datasets.dataset import Dataset
    from distrl.datasets.importing import import_dataset
    from distrl.datasets.sources import Choices
    from distrl.runtime.machine import this_machine

    if not all(re.fullmatch(r"\d{1,9}", run) for run in _listed(runs or "")):
        raise InputError(f"--runs takes numbers such as 1,2, and not {runs}")
    named = None if wrappers is None else tuple(w for w in _listed(wrappers) if w.lower() != "none")
    numbers = tuple(map(int, _listed(runs or "")))
    choices = Choices(numbers, checkpoints, named, trust_code, bins, roms)
    cores = cores or this_machine(find_gpus=False).cores
    import_dataset(source, out, game, n_step, choices, cores, partial(print, file=sys.stderr))
    dataset = Dataset(out)
    _print_games(found := dataset.info())
    print(f"{found['files']:,} files; replay.n_step can be up to {found['max_n_step']}.")
    if legacy := ", ".join(dataset.manifest.env.legacy_roms):
        print(f"To score {legacy}, set env.roms to a folder with the ROMs of atari-py 0.2.5.")


def _listed(text: str) -> list[str]:
    return [word.strip() for word in re.split("[,;]", text) if word.strip()]
