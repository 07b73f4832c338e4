"""One Atari game as a Gymnasium env, which is what `env.wrappers` go around."""

import io
import tempfile
from pathlib import Path
from typing import Any

import ale_py
import gymnasium
import numpy as np
from PIL import Image

from distrl.config.schema import Env
from distrl.tasks.atari import catalog
from distrl.tasks.atari.resizing import FRAME_SHAPE, Resizer
from distrl.tasks.atari.scores import score_period, unwrapped

FRAME_SKIP = 4
ALL_ACTIONS = [ale_py.Action(number) for number in range(18)]


def load(rom: str, seed: int = 0, sticky: float = 0, own: bytes | None = None) -> Any:
    """An `ALEInterface` with the ROM loaded. `own` replaces the contents of ALE's file."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    ale = ale_py.ALEInterface()
    ale.setFloat("repeat_action_probability", sticky)
    _load_into(ale, rom, seed, own)
    return ale


def _load_into(ale: ale_py.ALEInterface, rom: str, seed: int, own: bytes | None) -> None:
    ale.setInt("random_seed", seed % 2**31)
    if own is None:
        ale.loadROM(str(ale_py.roms.get_rom_path(rom)))
        return
    with tempfile.TemporaryDirectory() as folder:
        # If ALE does not know a ROM's checksum, it takes the game's rules from the file's name.
        (path := Path(folder, f"{rom}.bin")).write_bytes(own)
        ale.loadROM(str(path))


def _through_jpeg(screen: np.ndarray) -> np.ndarray:
    """The screen with the losses of Pillow's default JPEG, in which Minari stores pictures."""
    Image.fromarray(screen).save(file := io.BytesIO(), "JPEG")
    return np.asarray(Image.open(file))


class AtariGame(gymnasium.Env):
    """A game as Gymnasium's `AtariPreprocessing` gives it: one grey 84x84 frame for each step.

    It has the `ale`, `get_action_meanings` and `info` that wrappers for ALE's own env rely on.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, game: str, config: Env, seed: int, own_rom: bytes | None = None) -> None:
        """Loads the ROM. A first `reset` with the same `seed` does not load it again."""
        self._rom, self._variant = catalog.rom_of(game), catalog.variant(game)
        self._config, self._own_rom, self._period = config, own_rom, score_period(self._rom)
        self.ale = load(self._rom, seed, config.sticky, own_rom)
        self._set_switches()
        self._unused_seed: int | None = seed
        self._actions = ALL_ACTIONS if config.full_actions else self.ale.getMinimalActionSet()
        self._screens = np.zeros((2, *self.ale.getScreenDims()), np.uint8)
        self._resize = Resizer()
        self.action_space = gymnasium.spaces.Discrete(len(self._actions), seed=seed)
        self.observation_space = gymnasium.spaces.Box(0, 255, FRAME_SHAPE, np.uint8, seed=seed)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Starts a game, and idles for 1 to `env.noops` frames if that is set."""
        super().reset(seed=seed)
        ale, noops = self.ale, self._config.noops
        if seed is not None and seed != self._unused_seed:
            _load_into(ale, self._rom, seed, self._own_rom)
            self._set_switches()
        self._unused_seed = None
        ale.reset_game()
        for _ in range(self.np_random.integers(1, noops + 1) if noops else 0):
            ale.act(ale_py.Action.NOOP)
            if ale.game_over():
                ale.reset_game()
        return self._resize(self._screen()), self._info()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Plays the action for four frames."""
        ale, joystick, reward = self.ale, self._actions[action], 0
        for _ in range(FRAME_SKIP - 1):
            reward += ale.act(joystick)
        if self._config.screens == "pooled":  # some sprites show on every other screen
            ale.getScreenGrayscale(self._screens[0])
            reward += ale.act(joystick)
            ale.getScreenGrayscale(self._screens[1])
            screen = np.maximum(*self._screens)
        else:
            reward += ale.act(joystick)
            screen = self._screen()
        if reward < 0:
            reward = int(unwrapped(reward, self._period))
        terminated, info = ale.game_over(with_truncation=False), self._info()
        truncated = info["episode_frame_number"] >= self._config.max_frames
        return self._resize(screen), float(reward), terminated, truncated, info

    def render(self) -> Any:
        """The screen, as (height, 160, 3) uint8."""
        return self.ale.getScreenRGB()

    def get_action_meanings(self) -> list[str]:
        """The joystick's position for each action."""
        return [action.name for action in self._actions]

    def _screen(self) -> np.ndarray:
        if self._config.screens == "jpeg":
            return _through_jpeg(self.render())
        return self.ale.getScreenGrayscale()

    def _set_switches(self) -> None:
        if self._variant:
            self.ale.setMode(self._variant[1])
            self.ale.setDifficulty(self._variant[2])

    def _info(self) -> dict[str, Any]:
        return {
            "lives": self.ale.lives(),
            "episode_frame_number": self.ale.getEpisodeFrameNumber(),
            "frame_number": self.ale.getFrameNumber(),
        }
