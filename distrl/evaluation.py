"""Evaluates trained weights on all cores, for `distrl eval` and `Policy.evaluate`.

The episodes are divided into jobs in a way that depends only on what is asked for. Each job has
its own seed, envs and batches, so it gives the same scores in whichever process it is played.
"""

import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import psutil
from pydantic import ValidationError

from distrl.config.schema import Config, Env
from distrl.errors import InputError
from distrl.experience import Arrays, QFunction
from distrl.metrics.progress import Progress, Status, brief_scores
from distrl.runtime.machine import this_machine
from distrl.runtime.processes import share_jobs
from distrl.scores import AGGREGATES, mean_of, over_episodes
from distrl.tasks.evaluation import Evaluation, Quota
from distrl.tasks.lookup import make_task
from distrl.tasks.spec import TaskSpec
from distrl.tasks.task import Task
from distrl.threads import torch_threads
from distrl.training.users_code import with_users_code

_REPORT_SECONDS, _PANEL_SECONDS, _LINE_SECONDS = 0.25, 0.5, 5
_FEW_ENVS, _MOST_ENVS, _MOST_ENVS_IN_JOB = 64, 512, 32
_LARGE_NETWORK_BYTES, _LARGE_NETWORK_JOBS = 2e7, 16
_PROCESS_BYTES = 1e9  # beside its weights: torch and the envs, or a CUDA context


class Agent(NamedTuple):
    """Trained weights, with what is needed to play them and to say where they are from."""

    config: Config
    spec: TaskSpec
    weights: Arrays  # a network's
    table: QFunction | None  # in their place, for a tabular run
    kind: str  # latest, best or snapshot
    env_steps: int
    updates: int

    @property
    def is_table(self) -> bool:
        """Whether the weights are a Q-table, which needs no torch."""
        return self.table is not None

    @property
    def nbytes(self) -> int:
        """The size of the weights."""
        return sum(array.nbytes for array in self.weights.values())


class Protocol(NamedTuple):
    """How an evaluation plays each game."""

    episodes: int
    seed: int
    epsilon: float
    env: Env

    @classmethod
    def checked(
        cls, task: Task, episodes: int, seed: int, epsilon: float | None, **env: float | None
    ) -> Self:
        """The task's own protocol, changed by the values that are not None."""
        if episodes < 1:
            raise InputError(f"episodes must be at least 1, not {episodes}")
        if seed < 0:
            raise InputError(f"seed must be at least 0, not {seed}")
        epsilon = task.evaluation_epsilon if epsilon is None else epsilon
        if not 0 <= epsilon <= 1:
            raise InputError(f"epsilon must be from 0 to 1, not {epsilon}")
        changes = {key: value for key, value in env.items() if value is not None}
        if task.spec.kind != "atari" and (unused := sorted(changes.keys() & {"sticky", "noops"})):
            raise InputError(f"{unused[0]} is for Atari, and would not change {task.spec.games[0]}")
        try:
            return cls(episodes, seed, epsilon, Env.model_validate(dict(task.config) | changes))
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].replace("Input", "it", 1)
            raise InputError(f"{first['loc'][0]}={first['input']} is not valid: {cause}") from None


class EvaluationInterrupt(KeyboardInterrupt):
    """Ctrl-C during an evaluation. `result` has the episodes that were over by then."""

    def __init__(self, result: dict[str, Any]) -> None:
        super().__init__()
        self.result = result


class _Job(NamedTuple):
    quotas: list[Quota]
    seed: int


class _Report(NamedTuple):
    steps: int  # since the job's last report
    scores: dict[str, list[float]]  # likewise


def evaluate(
    agent: Agent,
    protocol: Protocol,
    games: Sequence[int],
    device: str | None,
    cores: int | None,
    shows_progress: bool,
) -> dict[str, Any]:
    """Plays the games with these indices, and returns the scores, their aggregates and more."""
    device, processes = _placement(agent, device, cores)
    jobs = _jobs(games, protocol, agent.nbytes > _LARGE_NETWORK_BYTES)
    player = _Player(agent, protocol, device)
    for game in games:  # so that a missing ROM is refused before any other game is played
        player.task.prepare_game(game)
    tally = _Tally(player.task, games, protocol.episodes, len(jobs))
    # The loss plays no part, and the user may not have trusted it.
    playing = agent.config.with_values(learner={"loss": None})
    for_helper = partial(with_users_code, playing, partial(_helpers_work, agent, protocol, device))
    try:
        with (
            _one_thread(agent),
            _display(tally, shows_progress) as show,
            closing(share_jobs(jobs, player.play, for_helper, processes - 1)) as reports,
        ):
            for job, report in reports:
                tally.add(job, report)
                show()
            further = player.task.further_metrics(player.q, protocol.episodes, protocol.seed)
    except KeyboardInterrupt:
        raise EvaluationInterrupt(_result(agent, protocol, player.task, tally, {})) from None
    return _result(agent, protocol, player.task, tally, further)


def _placement(agent: Agent, device: str | None, cores: int | None) -> tuple[str, int]:
    """The network's device, and how many processes its memory and the cores have room for."""
    if device not in (None, "cpu", "cuda"):
        raise InputError(f"device must be cpu or cuda, not {device!r}")
    if cores is not None and cores < 1:
        raise InputError(f"cores must be at least 1, not {cores}")
    machine = this_machine(find_gpus=device != "cpu" and not agent.is_table)
    if device == "cuda" and not machine.gpus and not agent.is_table:
        raise InputError(f"torch finds no GPU to evaluate on. {machine.gpu_problem}".strip())
    free = min(machine.memory, psutil.virtual_memory().available)
    if machine.gpus:
        import torch

        free = min(free, torch.cuda.mem_get_info()[0])
    room = max(1, int(free // (_PROCESS_BYTES + 3 * agent.nbytes)))
    return "cuda" if machine.gpus else "cpu", min(cores or machine.cores, room)


def _jobs(games: Sequence[int], protocol: Protocol, is_large: bool) -> list[_Job]:
    """Divides the episodes into jobs, without regard to the number of cores.

    Making an emulator costs as much as 200 steps, so in a long evaluation each plays several
    episodes. A small network costs about as much for a call as for ten observations, so its jobs
    are a compromise: many of them use many cores, and few of them have wide batches.
    """
    episodes = protocol.episodes
    wanted = np.clip(len(games) * episodes / 2, _FEW_ENVS, _MOST_ENVS)
    envs = min(episodes, math.ceil(wanted / len(games)))  # of each game
    total = envs * len(games)
    count = max(round(math.sqrt(total / 2)), math.ceil(total / _MOST_ENVS_IN_JOB))
    if is_large:
        count = max(count, min(total, _LARGE_NETWORK_JOBS))
    if count <= len(games):
        parts = np.array_split(games, count)
        quotas = [[Quota(int(game), episodes, envs) for game in part] for part in parts]
    else:
        pieces = min(envs, round(count / len(games)))
        shares = list(zip(_divided(episodes, pieces), _divided(envs, pieces), strict=True))
        quotas = [[Quota(game, *share)] for game in games for share in shares]
    # The first job plays as the evaluator of a training run does with this seed.
    return [_Job(each, protocol.seed + (index << 64)) for index, each in enumerate(quotas)]


def _divided(total: int, pieces: int) -> list[int]:
    return [len(range(index, total, pieces)) for index in range(pieces)]


class _Player:
    """One process's copy of the agent and the task."""

    def __init__(self, agent: Agent, protocol: Protocol, device: str) -> None:
        self.task, self._epsilon = make_task(protocol.env, agent.spec), protocol.epsilon
        self.q = _q_function(agent, device)

    def play(self, job: _Job) -> Generator[_Report, None, None]:
        """Plays the job, and reports as it goes."""
        evaluation = Evaluation(self.task, self.q, job.quotas, job.seed, epsilon=self._epsilon)
        with closing(evaluation):
            is_left, steps, told = True, 0, dict.fromkeys(evaluation.scores, 0)
            while is_left:
                is_left = evaluation.play(_REPORT_SECONDS)
                scores = {game: each[told[game] :] for game, each in evaluation.scores.items()}
                yield _Report(evaluation.steps - steps, scores)
                steps = evaluation.steps
                told = {game: len(each) for game, each in evaluation.scores.items()}


def _q_function(agent: Agent, device: str) -> QFunction:
    if agent.table is not None:
        return agent.table
    from distrl.agent.greedy import Greedy

    config = agent.config
    # As the actors played it, except that bfloat16 is left to hardware that has it.
    precision = "float32" if config.learner.precision == "float32" else None
    greedy = Greedy(agent.spec, config.network, config.head, device, precision)
    greedy.load(agent.weights)
    return lambda observations, game: greedy.submit(observations, game)()


def _helpers_work(
    agent: Agent, protocol: Protocol, device: str
) -> Callable[[_Job], Generator[_Report, None, None]]:
    player = _Player(agent, protocol, device)

    def play(job: _Job) -> Generator[_Report, None, None]:
        with _one_thread(agent):
            yield from player.play(job)

    return play


def _one_thread(agent: Agent) -> AbstractContextManager[None]:
    """Other processes have the other cores, and threads could change how sums are rounded."""
    return nullcontext() if agent.is_table else torch_threads(1)


class _Tally:
    """The scores so far, kept by job so that their order does not depend on timing."""

    def __init__(self, task: Task, games: Sequence[int], episodes: int, jobs: int) -> None:
        self._task, self._wanted = task, episodes * len(games)
        self._games = [task.spec.games[game] for game in games]
        self._by_job: list[dict[str, list[float]]] = [{} for _ in range(jobs)]
        self._began, self._ended = time.monotonic(), 0
        self.steps = 0

    def add(self, job: int, report: _Report) -> None:
        """Counts what a job has played since its last report."""
        self.steps += report.steps
        for game, scores in report.scores.items():
            self._by_job[job].setdefault(game, []).extend(scores)
            self._ended += len(scores)

    def scores(self) -> dict[str, list[float]]:
        """Every game's scores, of which it may have none yet."""
        return {
            game: [score for job in self._by_job for score in job.get(game, [])]
            for game in self._games
        }

    def status(self) -> Status:
        """Where the evaluation stands, for the display."""
        seconds, share = time.monotonic() - self._began, self._ended / self._wanted
        left = seconds * (1 - share) / share if share else math.inf
        phase = f"{self._ended:,} of {self._wanted:,} episodes"
        means = {game: sum(each) / len(each) for game, each in self.scores().items() if each}
        scores = brief_scores(self._games, means, self._task.metrics)
        return Status(self.steps, "steps", share, self.steps / seconds, left, phase, scores)


@contextmanager
def _display(tally: _Tally, is_wanted: bool) -> Iterator[Callable[[], None]]:
    """Gives a function that shows the progress if that is due. A brief evaluation shows none."""
    if not is_wanted:
        yield lambda: None
        return
    with Progress(stderr=True) as progress:
        due = time.monotonic() + _PANEL_SECONDS

        def show() -> None:
            nonlocal due
            if (now := time.monotonic()) >= due:
                due = now + (_PANEL_SECONDS if progress.is_live else _LINE_SECONDS)
                progress.show(tally.status())

        yield show


def _result(
    agent: Agent, protocol: Protocol, task: Task, tally: _Tally, further: dict[str, float]
) -> dict[str, Any]:
    everything = tally.scores()
    played = {game: each for game, each in everything.items() if each}
    means = {game: mean_of(each) for game, each in played.items()}
    scores = {game: mean.value for game, mean in means.items()}
    normalised = task.normalised_scores({game: np.array(each) for game, each in played.items()})
    overall = over_episodes(normalised) if normalised else {}
    how = {"weights": agent.kind, "episodes": protocol.episodes, "task": agent.spec.kind}
    how |= {"epsilon": protocol.epsilon, "seed": protocol.seed}
    return {
        "scores": scores,
        "human_normalised": task.normalised_scores(scores),
        **{name: overall[name].value if overall else None for name in AGGREGATES},
        "metrics": (task.metrics(scores) if scores else {}) | further,
        "intervals": {
            name: each.interval and list(each.interval) for name, each in (means | overall).items()
        },
        "episodes": played,
        "unfinished": [game for game, each in everything.items() if len(each) < protocol.episodes],
        "steps_played": tally.steps,
        "env_steps": agent.env_steps,
        "updates": agent.updates,
        "protocol": how | protocol.env.model_dump(mode="json"),
    }
