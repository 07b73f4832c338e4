"""Shrinks Atari screens to the 84x84 frames that agents see."""

import cv2
import numpy as np

from distrl.tasks.spec import SCREEN_SIDE

FRAME_SHAPE = (SCREEN_SIDE, SCREEN_SIDE)
# Of the usual screen, each band of 5 rows becomes 2 rows of the frame, and affects no others.
_USUAL_SCREEN, _BANDS = (210, 160), 42


def to_frame(screen: np.ndarray) -> np.ndarray:
    """Turns a grey or RGB screen into a grey 84x84 frame."""
    grey = cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY) if screen.ndim == 3 else screen
    return cv2.resize(grey, FRAME_SHAPE, interpolation=cv2.INTER_AREA)


class Resizer:
    """Gives what `to_frame` does, for one game's screens in turn, at about half of its cost.

    Most of a screen is as it was a step before, so it resizes only the rows that changed.
    """

    def __init__(self) -> None:
        self._bands = _in_bands(np.zeros(_USUAL_SCREEN, np.uint8))
        self._frame = np.zeros(FRAME_SHAPE, np.uint8)

    def __call__(self, screen: np.ndarray) -> np.ndarray:
        """Returns a new frame. It keeps `screen`, which the caller must not change afterwards."""
        if screen.shape != _USUAL_SCREEN:
            return to_frame(screen)
        before, self._bands = self._bands, _in_bands(screen)
        (changed,) = (self._bands != before).any(axis=1).nonzero()
        if count := len(changed):
            rows = self._bands.take(changed, axis=0).view(np.uint8).reshape(5 * count, -1)
            small = cv2.resize(rows, (SCREEN_SIDE, 2 * count), interpolation=cv2.INTER_AREA)
            self._frame.reshape(_BANDS, -1)[changed] = small.reshape(count, -1)
        return self._frame.copy()


def _in_bands(screen: np.ndarray) -> np.ndarray:
    """A row for each band, with eight pixels to a number, so that they are compared at once."""
    return screen.reshape(_BANDS, -1).view(np.uint64)
