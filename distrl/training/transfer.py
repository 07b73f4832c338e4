"""Starts a run from another run's weights."""

from collections.abc import Callable

import numpy as np

from distrl.config.schema import Config
from distrl.errors import InputError
from distrl.experience import Arrays
from distrl.storage.checkpoints import Checkpoint
from distrl.tasks.spec import TaskSpec

_TORSO = [f"network.{key}" for key in ("kind", "width", "depth", "experts", "kwargs")]
_OF_THE_HEAD = ("games.", "reward_scale")


def initial_weights(
    source: Checkpoint, config: Config, spec: TaskSpec, say: Callable[[str], object]
) -> Arrays:
    """The torso, and the last layer and mean frame of each game that both runs play."""
    before, theirs, weights = source.config, source.spec, source.parts["weights"]
    old, new = before.flat(), config.flat()
    tabular = config.run.agent == "tabular"
    inputs = "network.center" if spec.observation.is_image else "network.standardise"
    for key in ("run.agent", *(() if tabular else [*_TORSO, inputs])):
        if old[key] != new[key]:
            raise InputError(
                f"run.init_from has {key}={old[key]}, and this run has {new[key]}; make them equal"
            )
    ours, their_parts = spec.observation, theirs.observation.parts
    fits = ours.parts == their_parts if their_parts else ours == theirs.observation
    if not fits or (tabular and theirs.actions != spec.actions):
        raise InputError(f"run.init_from plays {theirs.games[0]}, whose observations differ")
    if tabular:
        return weights

    shared = {
        g: theirs.games.index(game) for g, game in enumerate(spec.games) if game in theirs.games
    }
    taken = {n: array for n, array in weights.items() if not n.startswith(_OF_THE_HEAD)}
    for name, by_game in weights.items():
        # Zeros stand for a game that is still to be measured, or to be learnt.
        if name.startswith("encoder.") or name.endswith(".by_game"):
            taken[name] = np.zeros((len(spec.games), *by_game.shape[1:]), by_game.dtype)
            taken[name][list(shared)] = by_game[list(shared.values())]
    same = (before.head, before.network.dueling) == (config.head, config.network.dueling)
    if config.network.frozen or not same:
        why = "it stays fixed" if config.network.frozen else "its head has other settings"
        say(f"Starting from the torso of {config.run.init_from}; {why}.")
        return taken
    shared = {g: at for g, at in shared.items() if spec.actions[g] == theirs.actions[at]}
    for game, at in shared.items():
        for name in ("weight", "bias"):
            taken[f"games.layers.{game}.{name}"] = weights[f"games.layers.{at}.{name}"]
    if "reward_scale" in weights:
        taken["reward_scale"] = np.zeros(len(spec.games), np.float32)
        taken["reward_scale"][list(shared)] = weights["reward_scale"][list(shared.values())]
    games = ", ".join(spec.games[game] for game in shared) or "no game"
    say(f"Starting from the torso of {config.run.init_from}, and its last layers for {games}.")
    return taken
