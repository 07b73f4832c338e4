"""Has the evaluator play the newest weights now and then, and keeps the best."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distrl.config.schema import settled
from distrl.experience import Arrays, EvalResult
from distrl.runtime.pool import Needs
from distrl.runtime.role import Kind, Role, Setup
from distrl.tasks.atari.catalog import normalised_iqm
from distrl.training import build
from distrl.training.job import Context
from distrl.training.weight_store import WeightStore

_LEAST_SECONDS = 30  # before the first evaluation, and between two
_CORE_SHARE = 0.02
_FILMED_GAMES = 4  # in one evaluation; they take turns


@dataclass(frozen=True, eq=False)
class _Entrant:
    """The weights that are being played."""

    role: Role
    steps: int
    updates: int
    weights: Arrays


class Evaluating:
    """Nothing waits for it: an evaluation that falls due while one is under way is put off."""

    def __init__(self, context: Context, published: WeightStore) -> None:
        self._context, self._supervisor, self._ledger = context, context.supervisor, context.ledger
        self._config, self._published = context.config.eval, published
        self._best = context.directory.best()
        self._began, self._rest = time.monotonic(), float(_LEAST_SECONDS)
        self._entrant: _Entrant | None = None
        self._started = False
        self._filmed = 0

    @property
    def wants_last(self) -> bool:
        """Whether the final weights are still to be played. A brief online run spares itself."""
        evaluation = self._ledger.evaluation
        wanted = self._started or evaluation or self._config.steps or self._context.config.offline
        played = evaluation.get("updates", 0) == self._ledger.total.updates
        return bool(self._is_on and wanted and not played)

    def dispatch(self, last: bool = False) -> None:
        """The `last` weights do not wait for their turn, or for earlier ones to finish."""
        entrant, updates = self._entrant, self._ledger.total.updates
        if entrant and (entrant.role.gone or (last and entrant.updates < updates)):
            entrant = self._entrant = None
        if entrant is None:
            if self._published.version == updates if last else self._is_due():
                self._begin()
        elif not entrant.role.calls:
            self._supervisor.call(entrant.role, "play", then=partial(self._played, entrant))

    def summary(self) -> dict[str, Any]:
        return {"evaluation": self._ledger.evaluation or None, "best": self._best}

    @property
    def _is_on(self) -> bool:
        given_up = self._started and not self._supervisor.has("evaluator")
        return self._config.episodes > 0 and not given_up

    def _is_due(self) -> bool:
        config, steps = self._config, self._published.steps
        before = self._ledger.evaluation.get("step", 0)
        if not (self._is_on and self._published.version and steps > before):
            return False
        if config.steps:
            return steps // config.steps > before // config.steps
        return time.monotonic() >= self._began + self._rest

    def _begin(self) -> None:
        config, tasks, published = self._context.config, self._context.tasks, self._published
        if not self._started:  # only now, so that it does not slow the run's start
            self._started = True
            gpus = 0.01 * (config.actors.inference != "cpu" and config.learner.device == "cuda")
            needs = Needs("evaluator", 1, gpus=gpus, central=False, optional=True)
            self._supervisor.add(Kind(needs, self._setup, "play"))
        for role in self._supervisor.ready("evaluator"):
            self._began = time.monotonic()
            self._entrant = _Entrant(role, published.steps, published.version, published.arrays)
            turns = range(self._filmed, self._filmed + _FILMED_GAMES * (tasks.kind == "atari"))
            self._filmed, filmed = turns.stop, {turn % len(tasks.games) for turn in turns}
            # Not from the ledger: evaluations must not change what a seed trains.
            seed = config.run.seed + published.version
            self._supervisor.call(
                role, "begin", published.shared, config.eval.episodes, seed, filmed
            )

    def _played(self, entrant: _Entrant, trial: EvalResult | None) -> None:
        if trial is None or entrant is not self._entrant:
            return
        context, self._entrant = self._context, None
        cores = settled(context.config.learner.threads)
        self._rest = max(_LEAST_SECONDS, trial.cpu_seconds / _CORE_SHARE / cores)
        scores = {game: float(np.mean(each)) for game, each in trial.scores.items()}
        self._ledger.evaluation = result = {
            "step": entrant.steps,
            "env_steps": 0 if context.config.offline else entrant.steps,
            "updates": entrant.updates,
            "episodes": self._config.episodes,
            "scores": scores,
        }
        context.monitor.evaluated(entrant.steps, scores, trial)
        if self._best is None or _merit(scores) >= _merit(self._best["scores"]):
            self._best = result
            context.directory.save_best(
                context.identity() | {"evaluation": result}, entrant.weights
            )

    def _setup(self, role: Role) -> Setup:
        config, tasks = self._context.config, self._context.tasks
        yield "build", build.with_users_code(config, partial(build.evaluator, config, tasks))


def _merit(scores: dict[str, float]) -> float:
    """The human-normalised IQM, or where no game has a human score, the mean score."""
    iqm = normalised_iqm(scores)
    return float(np.mean([*scores.values()])) if iqm is None else iqm
