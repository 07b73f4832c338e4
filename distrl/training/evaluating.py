"""Has the evaluator play the newest weights now and then, and keeps the best."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from distrl.config.schema import Config, settled
from distrl.experience import Arrays, EvalResult
from distrl.roles.evaluator import Evaluator
from distrl.runtime.role import Role
from distrl.training import build, resources
from distrl.training.job import Context
from distrl.training.users_code import with_users_code
from distrl.training.weight_store import WeightStore

LEAST_SECONDS = 30  # before the first evaluation, and between two
_CORE_SHARE = 0.02
_FILMED_GAMES = 4  # in one evaluation; they take turns


def interval_seconds(cpu_seconds: float, config: Config) -> float:
    """The time between evaluations that each take `cpu_seconds`, unless `eval.steps` is set."""
    return max(LEAST_SECONDS, cpu_seconds / _CORE_SHARE / settled(config.learner.threads))


class Evaluating:
    """Drives the evaluator. Nothing waits for it: one that falls due during another is put off."""

    def __init__(self, context: Context, weights: WeightStore) -> None:
        self._context, self._supervisor, self._counters = (
            context,
            context.supervisor,
            context.counters,
        )
        self._config, self._weights = context.config.eval, weights
        context.counters.best_evaluation = context.directory.best()
        self._due_at = self._counters.total.seconds + LEAST_SECONDS
        self._has_started = self._is_final = False
        self._filmed = 0

    async def start_when_due(self) -> None:
        """Adds the evaluator's role only when it is first needed, so that it slows no start."""
        await self._context.until(self._is_due)
        self._has_started = True
        self._supervisor.add(resources.evaluator(self._context.config), self._serve)

    def wants_final(self) -> bool:
        """Whether the final weights are still to be played. A brief online run spares itself."""
        evaluation, offline = self._counters.evaluation, self._context.config.offline
        wanted = self._has_started or evaluation or self._config.steps or offline
        played = evaluation.get("updates", 0) == self._counters.total.updates
        given_up = self._has_started and not self._supervisor.has("evaluator")
        return bool(self._config.episodes and wanted and not played and not given_up)

    async def evaluate_final(self) -> None:
        """Has the published weights played now, in place of any earlier ones under way."""
        self._is_final = True
        await self._context.until(lambda: not self.wants_final())

    def summary(self) -> dict[str, Any]:
        """The latest and the best evaluation."""
        counters = self._counters
        return {"evaluation": counters.evaluation or None, "best": counters.best_evaluation}

    def _is_due(self) -> bool:
        config, steps = self._config, self._weights.steps
        before = self._counters.evaluation.get("step", 0)
        if self._is_final:
            return self.wants_final()
        if not (config.episodes and self._weights.version and steps > before):
            return False
        if config.steps:
            return steps // config.steps > before // config.steps
        return self._context.may_work and self._counters.total.seconds >= self._due_at

    async def _serve(self, evaluator: Role[Evaluator]) -> None:
        context = self._context
        make: Callable[[], Evaluator] = partial(build.evaluator, context.config, context.task)
        await evaluator.build(with_users_code(context.config, make))
        evaluator.is_ready = True
        while True:
            await context.until(self._is_due)
            await self._evaluate(evaluator)

    async def _evaluate(self, evaluator: Role[Evaluator]) -> None:
        config, weights, steps = self._context.config, self._weights.latest, self._weights.steps
        assert weights is not None
        began, version = self._counters.total.seconds, weights.value.version
        # Not from the counters: evaluations must not change what a seed trains.
        seed = config.run.seed + version
        await evaluator.call(
            Evaluator.begin, weights.reference, config.eval.episodes, seed, self._next_filmed()
        )
        result = None
        while result is None:
            if self._is_final and version < self._weights.version:
                return
            result = await evaluator.call(Evaluator.play)
            evaluator.has_worked = True
        self._due_at = began + interval_seconds(result.cpu_seconds, config)
        self._keep(result, steps, version, weights.value.arrays)

    def _next_filmed(self) -> set[int]:
        task = self._context.task
        if not task.is_filmed_in_training:
            return set()
        turns = range(self._filmed, self._filmed + _FILMED_GAMES)
        self._filmed = turns.stop
        return {turn % len(task.spec.games) for turn in turns}

    def _keep(self, result: EvalResult, steps: int, updates: int, weights: Arrays) -> None:
        context = self._context
        scores = {game: float(np.mean(each)) for game, each in result.scores.items()}
        self._counters.evaluation = evaluation = {
            "step": steps,
            "env_steps": 0 if context.config.offline else steps,
            "updates": updates,
            "episodes": self._config.episodes,
            "scores": scores,
            "metrics": context.task.metrics(scores) | result.metrics,
        }
        context.monitor.log_evaluation(steps, scores, result)
        best = self._counters.best_evaluation
        if best is None or self._merit(scores) >= self._merit(best["scores"]):
            self._counters.best_evaluation = evaluation
            context.directory.save_best(context.identity() | {"evaluation": evaluation}, weights)

    def _merit(self, scores: dict[str, float]) -> float:
        """The task's first metric, or if it has none, the mean score."""
        metrics = self._context.task.metrics(scores).values()
        return next(iter(metrics), float(np.mean([*scores.values()])))
