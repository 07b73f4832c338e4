"""The tabular baseline as a job: a single role, called until the budget is spent."""

import math
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from distrl.agent.exploration import epsilons
from distrl.config.schema import settled
from distrl.datasets.stream import Stream
from distrl.experience import Arrays
from distrl.roles.tabular import TabularActor, TabularOutput
from distrl.runtime.pool import Resources, RoleSpec
from distrl.runtime.role import Role
from distrl.tasks.gym.lake import ACTIONS, ARROWS
from distrl.training.job import Context, Snapshot
from distrl.training.users_code import with_users_code

_MOST_STEPS = 50_000  # in a call; epsilon and the step size change between calls


class TabularJob:
    """The `Job` that trains a Q-table."""

    def __init__(self, context: Context, initial: Arrays) -> None:
        self._context, self._counters, self._config = context, context.counters, context.config
        spec, resumed = context.task.spec, context.directory.resumed
        saved = resumed.parts["weights"] if resumed else initial
        self._q = saved.get("q", np.zeros((settled(spec.observation.states), spec.actions[0])))
        self._lake = context.task.known_model()
        self._optimal = self._lake.optimal_q(self._config.tabular.gamma) if self._lake else self._q
        self._is_working = False
        context.supervisor.add(RoleSpec("tabular", 1, Resources(cpus=1)), self._serve)

    def is_settled(self) -> bool:
        """Whether no call is under way."""
        return not self._is_working

    def wants_final_evaluation(self) -> bool:
        """A table has no evaluator."""
        return False

    async def evaluate_final_weights(self) -> None:
        """There is nothing to wait for."""

    async def snapshot(self) -> Snapshot:
        """The table as the last call returned it."""
        return Snapshot({"weights": {"q": self._q}}, [])

    def gauges(self) -> dict[str, float]:
        """How the table compares with the optimal policy, where that is known."""
        return {f"tabular/{name}": value for name, value in self._comparison().items()}

    def summary(self) -> dict[str, Any]:
        """The table, and the same comparison."""
        fixed = {"replay_size": 0, "replay_bytes_per_transition": 0}
        unknown = dict.fromkeys(("success_rate", "optimal_success_rate"))
        return fixed | unknown | self._comparison() | {"q_table": self._q.tolist()}

    def closing_words(self) -> list[str]:
        """The table, and for FrozenLake its policy as arrows."""
        own = self._context.task.own_spaces(0)
        first, leaves = own.first_action, own.observation.leaves.values()
        choices = [
            range(start, start + count)
            for leaf in leaves
            for start, count in zip(leaf.starts, leaf.counts, strict=True)
        ]
        states = [",".join(map(str, state)) for state in product(*choices)]
        width = max(len("state"), *map(len, states))
        names = ACTIONS if self._lake else range(first, first + self._q.shape[1])
        table = ["Q-table:", f"{'state':>{width}}" + "".join(f"{name:>10}" for name in names)]
        for state, row in zip(states, self._q, strict=True):
            table.append(f"{state:>{width}}" + "".join(f"{q:10.4f}" for q in row))
        if self._lake is None:
            return ["\n".join(table)]
        best, found = iter(self._q.argmax(axis=1)), self._comparison()
        arrows = [
            " ".join(
                tile if tile in "HG" else ARROWS[a] for tile, a in zip(row, best, strict=False)
            )
            for row in self._lake.rows
        ]
        return [
            "\n".join(table),
            "\n".join(["Policy (H is a hole, G the goal):", *arrows]),
            f"It reaches the goal in {found['success_rate']:.1%} of episodes, and the optimal "
            f"policy in {found['optimal_success_rate']:.1%}. The start's value is "
            f"{found['value']:.4f}; dynamic programming gives {found['optimal_value']:.4f}.",
        ]

    def _comparison(self) -> dict[str, float]:
        if (lake := self._lake) is None:
            return {}
        return {
            "success_rate": lake.success_rate(self._q),
            "optimal_success_rate": lake.success_rate(self._optimal),
            "value": float(lake.start @ self._q.max(axis=1)),
            "optimal_value": float(lake.start @ self._optimal.max(axis=1)),
        }

    async def _serve(self, actor: Role[TabularActor]) -> None:
        context, config, counters = self._context, self._config, self._counters
        seed = counters.fresh_seed()
        slices = Stream(context.datasets, context.task.spec, config, seed).slices()
        make = partial(TabularActor, context.task, config.tabular, self._q, seed)
        await actor.build(with_users_code(config, make))
        actor.is_ready = True
        while True:
            await context.until(lambda: context.may_work and not counters.is_spent)
            counters.add()
            counters.is_warm = self._is_working = True
            try:
                if config.offline:
                    most = int(min(counters.steps_left, _MOST_STEPS))
                    output = await actor.call(
                        TabularActor.learn_from, next(slices), most, counters.progress
                    )
                else:
                    output = await self._play(actor)
            finally:
                self._is_working = False
            self._q, actor.has_worked = np.array(output.q), True
            counters.add(0 if config.offline else output.updates, output.updates, output.updates)
            context.note_play(output.recorded, output.episodes)

    async def _play(self, actor: Role[TabularActor]) -> TabularOutput:
        config, counters = self._config, self._counters
        slice_of_budget = max(100, (config.run.steps or math.inf) / 200)
        steps = int(min(counters.steps_left, slice_of_budget, _MOST_STEPS))
        epsilon = float(epsilons(config.explore, counters.steps, counters.progress, np.zeros(1))[0])
        self._context.monitor.record({"actors/epsilon": epsilon})
        lookahead = config.lookahead if config.data.record else 0
        return await actor.call(TabularActor.play, steps, epsilon, counters.progress, lookahead)
