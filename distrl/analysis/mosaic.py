"""One agent playing several games side by side."""

import math
from collections.abc import Generator, Sequence
from contextlib import closing

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from distrl.errors import InputError
from distrl.policy import Policy
from distrl.tasks.evaluation import epsilon_greedy
from distrl.tasks.vector import MultiGameVectorEnv

MOST_GAMES = 64
_WIDTH, _SCREEN_HEIGHT, _TITLE_HEIGHT = 160, 210, 16  # of one game's tile


def pictures(policy: Policy, games: Sequence[int], seed: int) -> Generator[np.ndarray]:
    """Endless RGB pictures, one for each step. A game that ends starts again."""
    rng, count = np.random.default_rng(seed), len(games)
    rows = math.isqrt(count // 2) or 1  # about twice as many columns, since a tile is tall
    columns, height = math.ceil(count / rows), _SCREEN_HEIGHT + _TITLE_HEIGHT
    font, scores = ImageFont.load_default(11), np.zeros(count)
    choices = np.array(policy.spec.actions)[list(games)]
    with closing(MultiGameVectorEnv(policy.task, games, 1, rng, filmed=range(count))) as envs:
        while True:
            canvas = Image.new("RGB", (columns * _WIDTH, rows * height))
            pen = ImageDraw.Draw(canvas)
            for env, game in enumerate(games):
                if (screen := envs.picture(env)).ndim != 3:
                    raise InputError(f"{policy.games[game]} does not render as rgb_array")
                left, top = env % columns * _WIDTH, env // columns * height
                tile = ImageOps.pad(Image.fromarray(screen), (_WIDTH, _SCREEN_HEIGHT))
                canvas.paste(tile, (left, top + _TITLE_HEIGHT))
                title = f"{policy.games[game]}  {scores[env]:g}"
                pen.text((left + 4, top + 2), title, "white", font)
            yield np.asarray(canvas)

            greedy = policy.q_function(envs.observations, envs.game).argmax(axis=1)
            actions = epsilon_greedy(greedy, policy.task.evaluation_epsilon, choices, rng)
            step, ended = envs.step(actions)
            scores += step.rewards
            scores[list(ended)] = 0
