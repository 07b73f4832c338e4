"""Starts a run from another run's weights."""

from collections.abc import Callable

from distrl.config.schema import Config
from distrl.errors import InputError
from distrl.experience import Arrays, TaskSpec
from distrl.storage.checkpoints import Checkpoint

_TORSO = [f"network.{key}" for key in ("kind", "width", "experts", "center")]


def initial_weights(
    source: Checkpoint, config: Config, tasks: TaskSpec, say: Callable[[str], object]
) -> Arrays:
    """The torso, and the last layer and mean frame of each game that both runs play."""
    before, theirs, weights = source.config, source.tasks, source.parts["weights"]
    old, new = before.flat(), config.flat()
    tabular = config.run.agent == "tabular"
    for key in ("run.agent", *(() if tabular else _TORSO)):
        if old[key] != new[key]:
            raise InputError(
                f"run.init_from has {key}={old[key]}, and this run has {new[key]}; make them equal"
            )
    if (theirs.kind, theirs.size) != (tasks.kind, tasks.size) or (
        tabular and theirs.actions != tasks.actions
    ):
        raise InputError(f"run.init_from plays {theirs.games[0]}, whose observations differ")
    if tabular:
        return weights

    shared = {
        g: theirs.games.index(game) for g, game in enumerate(tasks.games) if game in theirs.games
    }
    taken = {name: array for name, array in weights.items() if name.startswith("torso.")}
    if "mean_frames" in weights:
        taken["mean_frames"] = tasks.frames(len(tasks.games))
        taken["mean_frames"][list(shared)] = weights["mean_frames"][list(shared.values())]
    same = (before.head, before.network.dueling) == (config.head, config.network.dueling)
    if config.network.frozen or not same:
        why = "it stays fixed" if config.network.frozen else "its heads have other settings"
        say(f"Starting from the torso of {config.run.init_from}; {why}.")
        return taken
    shared = {g: at for g, at in shared.items() if tasks.actions[g] == theirs.actions[at]}
    for game, at in shared.items():
        for name in ("weight", "bias"):
            taken[f"games.layers.{game}.{name}"] = weights[f"games.layers.{at}.{name}"]
    games = ", ".join(tasks.games[game] for game in shared) or "no game"
    say(f"Starting from the torso of {config.run.init_from}, and its heads for {games}.")
    return taken
