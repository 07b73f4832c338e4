"""`distrl watch`: the agent playing, with what it predicts for each action beside the screen."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice, repeat
from os import PathLike
from pathlib import Path

import numpy as np
from gymnasium.error import DependencyNotInstalled

from distrl.agent.tabular import look_up
from distrl.analysis import mosaic
from distrl.analysis.panel import Panel, Prediction
from distrl.errors import InputError
from distrl.policy import Policy
from distrl.storage.outputs import check_writable, write_file
from distrl.tasks.evaluation import epsilon_greedy
from distrl.tasks.film import STEPS_PER_SECOND, to_gif, to_mp4
from distrl.tasks.generators import GlobalGenerators
from distrl.tasks.vector import MultiGameVectorEnv

# By suffix: the encoder, and its longest clip in seconds. A GIF is put together in memory.
_FORMATS = {".gif": (to_gif, 300), ".mp4": (to_mp4, 3600)}
_GIF_GAME_SECONDS = 3600  # over all games side by side, which then takes about 2 GB
# In a turn-based game, how many pictures show each step, and the game's end.
_TURN_PICTURES, _END_PICTURES = STEPS_PER_SECOND // 2, 2 * STEPS_PER_SECOND


def record(
    policy: Policy, game: str | None, out: str | PathLike[str], seconds: float, seed: int
) -> str:
    """Films one game until it ends, or several side by side, for at most `seconds`.

    `game` has names or suites, and None stands for all games. Returns what happened, in words.
    """
    if (suffix := Path(out).suffix.lower()) not in _FORMATS:
        raise InputError(f"--out must end in .gif or .mp4, and {out} does not")
    encode, longest = _FORMATS[suffix]
    games = policy.indices(game)
    if len(games) > mosaic.MOST_GAMES:
        raise InputError(f"at most {mosaic.MOST_GAMES} games fit in a film; name some with --game")
    if suffix == ".gif":
        longest = min(longest, _GIF_GAME_SECONDS // len(games))
    if not 0 < seconds <= longest:
        raise InputError(f"--seconds must be above 0, and at most {longest} for this {suffix}")
    policy.check_envs()
    check_writable(out)
    names, count = [policy.games[each] for each in games], max(1, round(seconds * STEPS_PER_SECOND))
    play = _Play(policy, games[0], seed) if len(games) == 1 else None
    pictures = play.pictures() if play else mosaic.pictures(policy, games, seed)
    try:
        with GlobalGenerators(seed).in_use(), closing(pictures):
            data = encode(islice(pictures, count))
    except (DependencyNotInstalled, TypeError) as error:  # no pygame, or no render_mode
        raise InputError(f"Gymnasium cannot draw {', '.join(names)}: {error}") from None
    write_file(out, data)
    if play is None:
        return f"Wrote {out}: {count:,} steps of {len(games)} games, side by side."
    return f"Wrote {out}: {play.steps:,} steps of {play.game}, to a score of {play.score:g}."


class _Play:
    def __init__(self, policy: Policy, index: int, seed: int) -> None:
        self._policy, self._index, self._rng = policy, index, np.random.default_rng(seed)
        self.game, self.steps, self.score = policy.games[index], 0, 0.0

    def pictures(self) -> Generator[np.ndarray]:
        envs = MultiGameVectorEnv(self._policy.task, [self._index], 1, self._rng, filmed=[0])
        with closing(envs):
            yield from self._played(envs)

    def _played(self, envs: MultiGameVectorEnv) -> Iterator[np.ndarray]:
        task, rng, over = self._policy.task, self._rng, False
        panel = Panel(task.action_names(self._index), task.spec.observation.is_image)
        while not over:
            if (screen := envs.picture(0)).ndim != 3:
                raise InputError(f"{self.game} does not render as rgb_array")
            prediction = self._predict(envs.observations)
            greedy, choices = prediction.q.argmax(0, keepdims=True), np.array([len(prediction.q)])
            action = epsilon_greedy(greedy, task.evaluation_epsilon, choices, rng)
            picture = panel.draw(screen, self._title(), prediction, action[0])
            step, episodes = envs.step(action)
            self.steps += 1
            self.score += step.rewards[0]
            over = bool(episodes)
            yield from repeat(picture, _TURN_PICTURES if task.is_turn_based else 1)
        if task.is_turn_based:
            picture = panel.draw(envs.picture(0), self._title(), prediction, action[0])
            yield from repeat(picture, _END_PICTURES)

    def _title(self) -> str:
        return f"{self.game}   score {self.score:g}"

    def _predict(self, observations: np.ndarray) -> Prediction:
        if (network := self._policy.network) is None:
            table = np.asarray(self._policy.table)
            return Prediction(look_up(table, self._policy.spec.observation, observations)[0])
        return Prediction(*network.histograms(observations[0], self._index))
