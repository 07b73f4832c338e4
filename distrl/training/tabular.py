"""The tabular baseline as a job: a single role, called until the budget is spent."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from distrl.agent.exploration import epsilons
from distrl.datasets.stream import Stream
from distrl.experience import Arrays, Episode
from distrl.roles.tabular import Practice, TabularActor
from distrl.runtime.pool import Needs
from distrl.runtime.role import Kind, Role, Setup
from distrl.tasks.gym import envs as gym
from distrl.tasks.gym.lake import ACTIONS, ARROWS, Lake
from distrl.training.build import with_users_code
from distrl.training.job import Context, Snapshot

_MOST_STEPS = 50_000  # in a call; epsilon and the step size change between calls


class TabularJob:
    def __init__(self, context: Context, initial: Arrays) -> None:
        self._context, self._ledger, self._config = context, context.ledger, context.config
        tasks, resumed = context.tasks, context.directory.resumed
        saved = resumed.parts["weights"] if resumed else initial
        self._q = saved.get("q", np.zeros((tasks.size, tasks.actions[0])))
        self._game = tasks.games[0]
        self._lake = Lake.of(gym.make(self._game, self._config.env))
        self._optimal = self._lake.optimal_q(self._config.tabular.gamma) if self._lake else self._q

    def kinds(self) -> list[Kind]:
        work = "study" if self._config.offline else "practise"
        return [Kind(Needs("tabular", 1, cpus=1), self._setup, work)]

    def dispatch(self) -> None:
        ledger = self._ledger
        for role in self._context.supervisor.ready("tabular"):
            if not role.calls and not ledger.is_spent:
                ledger.add()
                ledger.warm = True
                (self._study if self._config.offline else self._practise)(role)

    def wrap_up(self) -> bool:
        return False

    def is_settled(self) -> bool:
        return not any(role.calls for role in self._context.supervisor.ready("tabular"))

    def snapshot(self, then: Callable[[Snapshot], None], lost: Callable[[], None]) -> None:
        then(Snapshot({"weights": {"q": self._q}}, []))

    def gauges(self) -> dict[str, float]:
        return {f"tabular/{name}": value for name, value in self._comparison().items()}

    def summary(self) -> dict[str, Any]:
        fixed = {"replay_size": 0, "replay_bytes_per_transition": 0}
        unknown = dict.fromkeys(("success_rate", "optimal_success_rate"))
        return fixed | unknown | self._comparison() | {"q_table": self._q.tolist()}

    def closing_words(self) -> list[str]:
        names = ACTIONS if self._lake else range(self._q.shape[1])
        table = ["Q-table:", "state" + "".join(f"{name:>10}" for name in names)]
        table += [f"{s:5}" + "".join(f"{q:10.4f}" for q in row) for s, row in enumerate(self._q)]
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

    def _practise(self, role: Role) -> None:
        def practised(practice: Practice) -> None:
            self._q = np.array(practice.q)
            ledger.add(env_steps=steps, updates=steps, samples=steps)
            context.experienced(practice.recorded, (Episode(0, s) for s in practice.scores))

        context, config, ledger = self._context, self._config, self._ledger
        slice_of_budget = max(100, (config.run.steps or np.inf) / 200)
        steps = int(min(ledger.steps_left, slice_of_budget, _MOST_STEPS))
        epsilon = float(epsilons(config.explore, ledger.steps, ledger.progress, np.zeros(1))[0])
        context.monitor.record({"actors/epsilon": epsilon})
        call = "practise", steps, epsilon, ledger.progress, config.lookahead * config.data.record
        context.supervisor.call(role, *call, then=practised)

    def _study(self, role: Role) -> None:
        def studied(result: tuple[np.ndarray, int]) -> None:
            self._q = np.array(result[0])
            self._ledger.add(updates=result[1], samples=result[1])

        most = int(min(self._ledger.steps_left, _MOST_STEPS))
        call = "study", next(self._slices), most, self._ledger.progress
        self._context.supervisor.call(role, *call, then=studied)

    def _setup(self, role: Role) -> Setup:
        config, tasks, seed = self._config, self._context.tasks, self._ledger.fresh_seed()
        self._slices = Stream(self._context.datasets, tasks, config, seed).slices()
        factory = partial(TabularActor, tasks, config.env, config.tabular, self._q, seed)
        yield "build", with_users_code(config, factory)
