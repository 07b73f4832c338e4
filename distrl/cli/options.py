"""Arguments that several commands take."""

from typing import Annotated

from typer import Argument, Option

Source = Annotated[str, Argument(metavar="PRESET|FILE.yaml")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...")]
Address = Annotated[
    str | None, Option(help="A Ray cluster, or 'auto'. Default: a private local Ray.")
]
Game = Annotated[str | None, Option(help="Needed if the run plays several.")]
Episodes = Annotated[int, Option(min=1, max=10**6, help="Whole games of each game.")]
Seed = Annotated[int, Option(min=0, help="Seeds the envs.")]
Best = Annotated[bool, Option("--best", help="The best evaluated weights, not the latest.")]
Step = Annotated[
    str | None, Option(metavar="N", help="The snapshot of this step, not the latest weights.")
]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Import the code of yours that the run names.")
]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
