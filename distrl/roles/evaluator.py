"""The evaluator: plays fixed weights for whole games, in envs of its own."""

import time
from collections.abc import Collection

import numpy as np

from distrl.experience import EvalResult, QNetworkCopy, Weights
from distrl.tasks.evaluation import Evaluation
from distrl.tasks.film import to_gif
from distrl.tasks.task import Task

_CALL_SECONDS = 0.5


class Evaluator:
    """The role that evaluates. It works in short calls, so that it can be interrupted."""

    def __init__(self, task: Task, network: QNetworkCopy) -> None:
        self._task, self._network = task, network
        self._evaluation: Evaluation | None = None

    def begin(self, weights: Weights, episodes: int, seed: int, filmed: Collection[int]) -> None:
        """Starts an evaluation of these weights, and films the games listed in `filmed`."""
        self.close()  # the last one may have been abandoned
        self._cpu_seconds, self._episodes, self._seed = 0.0, episodes, seed
        self._network.load(weights.arrays)
        self._evaluation = Evaluation(self._task, self._q_values, episodes, seed, filmed=filmed)

    def play(self) -> EvalResult | None:
        """Plays for a moment. Returns the result once the evaluation is over, and else None."""
        evaluation = self._evaluation
        assert evaluation is not None
        self._cpu_seconds -= time.process_time()
        if evaluation.play(_CALL_SECONDS):
            self._cpu_seconds += time.process_time()
            return None
        self.close()
        metrics = self._task.further_metrics(self._q_values, self._episodes, self._seed)
        self._cpu_seconds += time.process_time()
        games = [self._task.spec.games[game] for game in evaluation.envs.game]
        clips = {games[env]: to_gif(film) for env, film in evaluation.films.items()}
        values = {game: np.array(each) for game, each in evaluation.values.items()}
        return EvalResult(evaluation.scores, values, clips, self._cpu_seconds, metrics)

    def close(self) -> None:
        """Closes the envs of any evaluation that is under way."""
        evaluation, self._evaluation = self._evaluation, None
        if evaluation is not None:
            evaluation.close()

    def _q_values(self, observations: np.ndarray, game: np.ndarray) -> np.ndarray:
        return self._network.submit(observations, game)()
