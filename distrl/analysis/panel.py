"""Draws one picture of a video: the screen, and a row for each action's predicted value.

Of many actions, only the best few have a row.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont, ImageOps

_HEIGHT, _SCREEN_WIDTH, _WIDTH = 420, 320, 680
_TOP, _BOTTOM, _LEFT, _RIGHT = 34, 26, 420, 620  # the plot's margins, and its sides
_MOST_ROWS, _BEST_ROWS = 24, 10  # for all of a game's actions, and for the best of more
_BACK, _TEXT, _FAINT = (20, 22, 28), (225, 228, 235), (70, 75, 88)
_CHOSEN, _OTHER = (255, 176, 46), (88, 140, 215)
_VISIBLE = 0.02  # the axis widens to show every bin with this probability


class Prediction(NamedTuple):
    """The Q-values for one observation, and the distributions behind them if the head has bins."""

    q: np.ndarray  # (A,), with -inf for an illegal action
    values: np.ndarray | None = None  # (W,) of the bins, if the head has any
    probs: np.ndarray | None = None  # (A, W)

    def of(self, actions: np.ndarray) -> "Prediction":
        """The prediction for just these actions."""
        probs = None if self.probs is None else self.probs[actions]
        return Prediction(self.q[actions], self.values, probs)


class Panel:
    """Draws a video's pictures, on an axis of returns that widens as the values need."""

    def __init__(self, actions: Sequence[str], is_atari: bool) -> None:
        self._actions, self._is_atari = actions, is_atari
        self._font, self._title_font = ImageFont.load_default(12), ImageFont.load_default(15)
        self._rows = len(actions) if len(actions) <= _MOST_ROWS else _BEST_ROWS
        self._row = (_HEIGHT - _TOP - _BOTTOM) / self._rows
        self._low, self._high = -1.0, 1.0

    def draw(
        self, screen: np.ndarray, title: str, prediction: Prediction, action: int
    ) -> np.ndarray:
        """Returns an RGB picture of the screen beside the prediction, with `action` highlighted."""
        canvas, size = Image.new("RGB", (_WIDTH, _HEIGHT), _BACK), (_SCREEN_WIDTH, _HEIGHT)
        method = Image.Resampling.NEAREST if self._is_atari else Image.Resampling.BILINEAR
        canvas.paste(ImageOps.pad(Image.fromarray(screen), size, method, _BACK))
        pen = ImageDraw.Draw(canvas)
        pen.text((_SCREEN_WIDTH + 12, 8), title, _TEXT, self._title_font)
        actions_by_row = self.rows(prediction.q, action)
        shown = prediction.of(np.array([*actions_by_row.values()], int))
        self._widen(shown)
        for value in (self._low, 0, self._high):
            pen.line([(x := self._x(value), _TOP), (x, _HEIGHT - _BOTTOM)], _FAINT)
            pen.text((x, _HEIGHT - 12), f"{value:g}", _TEXT, self._font, "mm")
        pen.text((_SCREEN_WIDTH + 12, _HEIGHT - 12), "return", _TEXT, self._font, "lm")
        pen.text((_WIDTH - 8, _HEIGHT - 12), "Q", _TEXT, self._font, "rm")
        for index, (row, each) in enumerate(actions_by_row.items()):
            ink = _CHOSEN if each == action else _OTHER
            self._draw_row(pen, row, self._actions[each], shown, index, ink)
        return np.asarray(canvas)

    def rows(self, q: np.ndarray, chosen: int) -> dict[int, int]:
        """The legal actions to show, by row. Few keep their own rows, and many are ranked."""
        legal = np.flatnonzero(np.isfinite(q)).tolist()
        if self._rows == len(self._actions):
            return {action: action for action in legal}
        best = sorted(legal, key=lambda action: -q[action])[: self._rows]
        if chosen in legal and chosen not in best:
            best[-1] = chosen
        return dict(enumerate(best))

    def _draw_row(
        self,
        pen: ImageDraw.ImageDraw,
        row: int,
        name: str,
        prediction: Prediction,
        index: int,
        ink: tuple[int, ...],
    ) -> None:
        q, values, probs = prediction
        floor, tall = _TOP + (row + 1) * self._row - 2, self._row - 5
        middle, mean = floor - tall / 2, self._x(q[index])
        pen.text((_SCREEN_WIDTH + 12, middle), name, ink, self._font, "lm")
        pen.text((_WIDTH - 8, middle), f"{q[index]:+.3f}", ink, self._font, "rm")
        pen.line([(_LEFT, floor), (_RIGHT, floor)], _FAINT)
        if values is None or probs is None:
            left, right = sorted((self._x(0), mean))
            pen.rectangle((left, floor - tall, right, floor), ink)
            return
        edges = self._x(np.interp(np.arange(len(values) + 1) - 0.5, range(len(values)), values))
        heights = tall * probs[index] / probs.max()
        for left, right, height in zip(edges[:-1], edges[1:], heights, strict=True):
            if right > left and height >= 0.5:
                pen.rectangle((left, floor - height, max(left, right - 1), floor), ink)
        pen.line([(mean, floor - tall), (mean, floor)], _TEXT)

    def _widen(self, prediction: Prediction) -> None:
        """Doubles the axis until the prediction fits. It never narrows, so it rarely moves."""
        q, values, probs = prediction
        shown = [0, *q]
        if values is not None and probs is not None:
            shown.extend(values[probs.max(0, initial=0) > _VISIBLE])
        while min(shown) < self._low:
            self._low *= 2
        while max(shown) > self._high:
            self._high *= 2

    def _x(self, value: ArrayLike) -> Any:
        return np.interp(np.asarray(value, float), [self._low, self._high], [_LEFT, _RIGHT])
