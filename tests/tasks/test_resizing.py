import numpy as np
import pytest

from distrl.tasks.atari.game import load
from distrl.tasks.atari.resizing import Resizer, to_frame


@pytest.mark.parametrize("game", ["pong", "enduro", "carnival"])  # still, busy, and 214 rows tall
def test_resizing_what_changed_equals_resizing_everything(game):
    ale, resize, rng = load(game), Resizer(), np.random.default_rng(0)
    for action in rng.choice(ale.getMinimalActionSet(), 300):
        ale.act(action)
        screen = ale.getScreenGrayscale()
        np.testing.assert_array_equal(resize(screen), to_frame(screen))


def test_any_number_of_changed_rows_is_resized_exactly():
    resize, rng = Resizer(), np.random.default_rng(0)
    screen, earlier = np.zeros((210, 160), np.uint8), []
    for rows in range(211):
        screen = screen.copy()
        screen[rng.choice(210, rows, replace=False)] = rng.integers(256, size=(rows, 160))
        earlier.append((resize(screen), to_frame(screen)))
    for found, expected in earlier:  # only now, in case a later call changed an earlier frame
        np.testing.assert_array_equal(found, expected)
