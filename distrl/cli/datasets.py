"""`distrl dataset`."""

import json
from typing import Annotated

import typer
from typer import Argument, Option

from distrl.cli.options import AsJson
from distrl.cli.printing import number, print_table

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
    print(f"{found['files']:,} sound files; replay.n_step can be up to {found['max_n_step']}.")


@app.command("import")
def import_(
    source: Annotated[str, Argument(help="A folder of DQN Replay logs, or a Minari dataset.")],
    out: Annotated[str, Option(help="A new folder, or a bucket URI.")],
    game: Annotated[str | None, Option(help="Needed for DQN Replay.")] = None,
    n_step: Annotated[int, Option(min=1, max=64, help="The longest return to allow.")] = 3,
) -> None:
    """Convert another tool's logs into a dataset."""
    from distrl.datasets.importing import import_dataset

    import_dataset(source, out, game, n_step)
    info(out)
