"""`distrl.load`: a trained agent, with no need for Ray."""

import warnings
from collections.abc import Iterable
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from distrl import plugins
from distrl.errors import InputError, nearest
from distrl.runtime.machine import this_machine
from distrl.scores import AGGREGATES, mean_of, over_episodes
from distrl.storage.checkpoints import Checkpoint, read_weights
from distrl.tasks.atari.catalog import canonical
from distrl.tasks.evaluation import Evaluation, QFunction
from distrl.tasks.lookup import describe, make_task

if TYPE_CHECKING:
    from distrl.agent.network import QNetwork

_BATCH = 32  # stays in cache, and bounds memory whatever the caller passes


def load(run_dir: str | PathLike[str], best: bool = False, trust_code: bool = False) -> "Policy":
    """The run's latest weights, or the best that its evaluator played, on the CPU.

    A torso, head or env that the run names by import path is imported only with `trust_code`.
    """
    return Policy(read_weights(run_dir, warnings.warn, best), trust_code)


class Policy:
    """A trained agent, on the CPU: it gives Q-values and actions, and can be evaluated."""

    def __init__(self, checkpoint: Checkpoint, trust_code: bool = False) -> None:
        self.config, self.spec = checkpoint.config, checkpoint.spec
        self.task, self.games = make_task(self.config.env, self.spec), self.spec.games
        self._best = "evaluation" in checkpoint.state
        counts = checkpoint.state["evaluation" if self._best else "summary"]
        self.env_steps: int = counts["env_steps"]
        self.updates: int = counts["updates"]
        self._trust_code = trust_code
        self._check_trust([self.config.network.kind or "", self.config.head.kind])
        self.network, self._q = _agent(checkpoint)

    def q_values(self, obs: Any, game: str | None = None, mask: Any = None) -> np.ndarray:
        """The game's Q-values: (actions,) for one observation, or (B, actions) for a batch.

        `mask` is 1 for each legal action, and the others get -inf.
        """
        return self.task.q_values(self._q, obs, self.index(game), mask)

    def act(self, obs: Any, game: str | None = None, mask: Any = None) -> Any:
        """The env's own greedy action among the legal ones, for one observation or for a batch."""
        return self.task.act(self._q, obs, self.index(game), mask)

    def evaluate(self, episodes: int = 10, seed: int = 0) -> dict[str, Any]:
        """Plays whole games under the run's own protocol."""
        if episodes < 1:
            raise InputError(f"episodes must be at least 1, not {episodes}")
        self.check_envs()
        cores = this_machine(find_gpus=False).cores
        played = Evaluation(self.task, self._q, episodes, seed, cores).finish()
        means = {game: mean_of(each) for game, each in played.items()}
        scores = {game: mean.value for game, mean in means.items()}
        normalised = self.task.normalised_scores(
            {game: np.array(each) for game, each in played.items()}
        )
        overall = over_episodes(normalised) if normalised else {}
        protocol: dict[str, Any] = {
            "weights": "best" if self._best else "latest",
            "episodes": episodes,
        }
        protocol |= {"epsilon": self.task.evaluation_epsilon, "seed": seed}
        return {
            "scores": scores,
            "human_normalised": self.task.normalised_scores(scores),
            **{name: overall[name].value if overall else None for name in AGGREGATES},
            "intervals": {
                name: each.interval and list(each.interval)
                for name, each in (means | overall).items()
            },
            "episodes": played,
            "env_steps": self.env_steps,
            "updates": self.updates,
            "protocol": protocol | self.config.env.model_dump(mode="json"),
        }

    def check_envs(self) -> None:
        """Refuses to play a user's env that is not trusted, or whose spaces have changed."""
        self._check_trust([*self.games, *self.config.env.games, *self.config.env.wrappers])
        found = self.spec if self.task.is_self_contained else describe(self.config.env)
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
        return None, lambda states, _: weights["q"][states[:, 0]]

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
