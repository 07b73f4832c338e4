"""`distrl.load`: a trained agent, with no need for Ray."""

import warnings
from collections.abc import Iterable, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from distrl import plugins
from distrl.agent.tabular import look_up
from distrl.errors import InputError, nearest
from distrl.evaluation import Agent, Protocol, evaluate
from distrl.experience import QFunction
from distrl.storage.checkpoints import Checkpoint, read_weights
from distrl.tasks.atari.catalog import canonical
from distrl.tasks.lookup import describe, expanded, make_task

if TYPE_CHECKING:
    from distrl.agent.network import QNetwork

_BATCH = 32  # stays in cache, and bounds memory whatever the caller passes


def load(
    run_dir: str | PathLike[str],
    best: bool = False,
    trust_code: bool = False,
    step: float | str | None = None,
) -> "Policy":
    """The run's latest weights, the best that its evaluator played, or its snapshot of a `step`.

    A torso, head or env that the run names by import path is imported only with `trust_code`.
    """
    return Policy(read_weights(run_dir, warnings.warn, best, step), trust_code)


class Policy:
    """A trained agent, on the CPU: it gives Q-values and actions, and can be evaluated."""

    def __init__(self, checkpoint: Checkpoint, trust_code: bool = False) -> None:
        self.config, self.spec = checkpoint.config, checkpoint.spec
        self.task, self.games = make_task(self.config.env, self.spec), self.spec.games
        self._kind = checkpoint.kind
        counts = checkpoint.state.get("evaluation") or checkpoint.state["summary"]
        self.env_steps: int = counts["env_steps"]
        self.updates: int = counts["updates"]
        self._trust_code = trust_code
        self._check_trust([self.config.network.kind or "", self.config.head.kind])
        self.network, self.q_function = _agent(checkpoint)
        self.table = checkpoint.parts["weights"].get("q")  # of a tabular run

    def q_values(self, obs: Any, game: str | None = None, mask: Any = None) -> np.ndarray:
        """The game's Q-values: (actions,) for one observation, or (B, actions) for a batch.

        `mask` is 1 for each legal action, and the others get -inf.
        """
        return self.task.q_values(self.q_function, obs, self.index(game), mask)

    def act(self, obs: Any, game: str | None = None, mask: Any = None) -> Any:
        """The env's own greedy action among the legal ones, for one observation or for a batch."""
        return self.task.act(self.q_function, obs, self.index(game), mask)

    def evaluate(
        self,
        episodes: int = 10,
        seed: int = 0,
        *,
        game: str | Sequence[str] | None = None,
        epsilon: float | None = None,
        sticky: float | None = None,
        noops: int | None = None,
        max_frames: float | None = None,
        device: str | None = None,
        cores: int | None = None,
        progress: bool = False,
    ) -> dict[str, Any]:
        """Plays `episodes` whole episodes of every game, or of those that `game` names.

        `epsilon`, `sticky`, `noops` and `max_frames` replace the run's own protocol. By default it
        uses all cores, and a GPU if there is one; the number of cores does not change the result.
        With `progress`, it shows how far it is on standard error. Ctrl-C raises a
        `KeyboardInterrupt` whose `result` has the episodes that were over by then.
        """
        protocol = Protocol.checked(
            self.task, episodes, seed, epsilon, sticky=sticky, noops=noops, max_frames=max_frames
        )
        games = self.indices(game)
        self.check_envs()
        weights, table = (self.network.arrays(), None) if self.network else ({}, self.q_function)
        agent = Agent(
            self.config, self.spec, weights, table, self._kind, self.env_steps, self.updates
        )
        return evaluate(agent, protocol, games, device, cores, progress)

    def check_envs(self) -> None:
        """Refuses to play a user's env that is not trusted, or whose spaces have changed."""
        self._check_trust([*self.games, *self.config.env.games, *self.config.env.wrappers])
        if self.task.is_self_contained:
            return
        found = describe(self.config.env, self.spec)
        if found != self.spec or self.spec.spaces not in ((), found.spaces):
            raise InputError(f"{', '.join(self.games)}: the spaces have changed since this run")

    def index(self, game: str | None) -> int:
        """The game's place in `games`. None stands for the only one."""
        if game is None:
            if len(self.games) > 1:
                named = ", ".join(self.games if len(self.games) <= 8 else [*self.games[:8], "..."])
                raise InputError(f"this policy plays several games, so name one: {named}")
            return 0
        names = [name.lower() for name in self.games]
        if (wanted := canonical(game).lower()) not in names:
            raise InputError(
                f"this policy does not play {game!r}; did you mean {nearest(game, self.games)!r}?"
            )
        return names.index(wanted)

    def indices(self, games: str | Sequence[str] | None) -> list[int]:
        """The sorted places of the named games or suites. None stands for all games."""
        if games is None:
            return list(range(len(self.games)))
        texts = [games] if isinstance(games, str) else games
        names = [name.strip() for text in texts for name in text.split(",") if name.strip()]
        if not names:
            raise InputError("name at least one game to play")
        return sorted({self.index(game) for name in names for game in expanded(name)})

    def _check_trust(self, names: Iterable[str]) -> None:
        if not self._trust_code and (
            named := ", ".join(filter(plugins.is_path, dict.fromkeys(names)))
        ):
            raise InputError(
                f"this run needs the code of {named}, which has not been imported; "
                "if you trust it, pass --trust-code, or trust_code=True to distrl.load"
            )


def _agent(checkpoint: Checkpoint) -> tuple["QNetwork | None", QFunction]:
    config, weights = checkpoint.config, checkpoint.parts["weights"]
    if config.run.agent == "tabular":
        return None, lambda obs, _: look_up(weights["q"], checkpoint.spec.observation, obs)

    from distrl.agent.greedy import Greedy  # a table needs no torch
    from distrl.agent.networks import check_size

    check_size(checkpoint.spec, config.network, config.head, weights)
    greedy = Greedy(checkpoint.spec, config.network, config.head, "cpu", "float32")
    try:
        greedy.load(weights)
    except RuntimeError as error:  # a user's torso may have been edited since
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"the weights do not fit {config.network.kind}: {cause}") from None

    def q_values(observations: np.ndarray, game: np.ndarray) -> np.ndarray:
        parts = (slice(low, low + _BATCH) for low in range(0, len(game), _BATCH))
        return np.concatenate([greedy.submit(observations[p], game[p])() for p in parts])

    return greedy.network, q_values
