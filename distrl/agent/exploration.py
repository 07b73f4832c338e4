"""How often each env takes a random action."""

import numpy as np

from distrl.config.schema import Explore
from distrl.tasks.evaluation import epsilon_greedy

_GREEDY = -1


def epsilons(
    config: Explore, steps_per_game: float, progress: float, rungs: np.ndarray
) -> np.ndarray:
    """Each env's probability of a random action.

    `progress` is the share of the budget spent. `rungs` give each env a place from 0 to 1 among the
    envs of its game, for the ladder.
    """
    if config.kind == "ladder":  # Ape-X (Horgan et al. 2018)
        return 0.4 ** (1 + 7 * rungs)
    fallen = steps_per_game / config.steps if config.steps else progress / config.share
    annealed = 1 + (config.end - 1) * min(1, fallen)
    return np.full(len(rungs), 1 if config.kind == "random" else annealed, float)


def ladder_rungs(envs_per_game: int, actor: int, actors: int) -> np.ndarray:
    """The places from 0 to 1 of one actor's envs among all envs of a game.

    Actors are interleaved, so that losing one leaves the whole range covered.
    """
    total = envs_per_game * actors
    return (
        (np.arange(envs_per_game) * actors + actor) / (total - 1) if total > 1 else np.array([0.5])
    )


class Explorer:
    """Holds each random action for a while, which reaches what dithering cannot.

    After Dabney et al. 2021, with geometric lengths. Epsilon stays the share of random steps.
    """

    def __init__(self, actions: np.ndarray, repeat: float, rng: np.random.Generator) -> None:
        """`actions` are each env's counts, and `repeat` is the mean length."""
        self._actions, self._repeat, self._rng = actions, repeat, rng
        self._held = np.full(len(actions), _GREEDY)

    def act(
        self, greedy: np.ndarray, epsilon: np.ndarray, legal: np.ndarray | None = None
    ) -> np.ndarray:
        """Replaces some of the greedy actions by random ones.

        Given an (E, A) mask, it draws among the `legal` ones, and holds none that is no longer so.
        """
        starting = epsilon / (epsilon + self._repeat * (1 - epsilon))
        fresh = epsilon_greedy(np.full(len(greedy), _GREEDY), starting, self._actions, self._rng)
        goes_on = (self._held != _GREEDY) & (self._rng.random(len(greedy)) > 1 / self._repeat)
        if legal is not None:
            drawn = np.where(legal, self._rng.random(legal.shape), -1).argmax(axis=1)
            fresh = np.where(fresh == _GREEDY, _GREEDY, drawn)
            goes_on &= legal[np.arange(len(legal)), self._held]
        self._held = np.where(goes_on, self._held, fresh)
        return np.where(self._held == _GREEDY, greedy, self._held)
