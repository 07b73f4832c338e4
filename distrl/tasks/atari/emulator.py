"""Atari through ALE's plain interface, which has what its vector env lacks: variants and colour."""

from itertools import product

import ale_py
import cv2
import numpy as np

from distrl.config.schema import Env
from distrl.experience import Step, end_bits
from distrl.tasks.atari import catalog
from distrl.tasks.atari.scores import score_period, unwrapped

# Looked up, since `end_bits` is slow for a single step.
_END_BITS = {flags: end_bits(*flags)[None] for flags in product((False, True), repeat=3)}


def load(rom: str, seed: int = 0, sticky: float = 0) -> ale_py.ALEInterface:
    """An emulator with the ROM loaded."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    ale = ale_py.ALEInterface()
    ale.setInt("random_seed", seed)
    ale.setFloat("repeat_action_probability", sticky)
    ale.loadROM(str(ale_py.roms.get_rom_path(rom)))
    return ale


def to_frame(grey: np.ndarray) -> np.ndarray:
    """Scales a grey 210x160 screen to 84x84."""
    return cv2.resize(grey, (84, 84), interpolation=cv2.INTER_AREA)


class Emulator:
    """One env, stepped on the caller's thread. It gives the same frames as `AtariEnvs`."""

    def __init__(self, game: str, config: Env, seed: int) -> None:
        rom, mode, difficulty = catalog.variant(game) or (game, None, None)
        self._ale = ale = load(rom, seed, config.sticky)
        if mode is not None and difficulty is not None:
            ale.setMode(mode)
            ale.setDifficulty(difficulty)
        self._actions, self._max_frames = ale.getMinimalActionSet(), config.max_frames
        self._period = score_period(rom)
        self._screens = np.zeros((2, *ale.getScreenDims()), np.uint8)
        self._stack = np.zeros((4, 84, 84), np.uint8)
        self._reset()
        self.first_observations = self._stack[None]
        self._action = 0

    def send(self, actions: np.ndarray) -> None:
        """Notes the action."""
        self._action = actions[0]

    def receive(self) -> Step:
        """Plays the action for four frames."""
        ale, action, lives, reward = self._ale, self._actions[self._action], self._ale.lives(), 0
        for index in range(4):
            reward += ale.act(action)
            if index >= 2:
                ale.getScreenGrayscale(self._screens[index - 2])
        frame = to_frame(np.maximum(*self._screens))  # some sprites show on every other screen
        terminated = ale.game_over(with_truncation=False)
        truncated = ale.getEpisodeFrameNumber() >= self._max_frames
        ends = _END_BITS[terminated, truncated, ale.lives() < lives]
        self._stack[:-1], self._stack[-1] = self._stack[1:], frame
        if terminated or truncated:
            self._reset()
        return Step(
            frame[None], unwrapped(np.array([reward]), self._period), ends, self._stack[None]
        )

    def picture(self) -> np.ndarray:
        """The screen, as (210, 160, 3) uint8."""
        return self._ale.getScreenRGB()

    def close(self) -> None:
        """Frees the emulator."""
        del self._ale

    def _reset(self) -> None:
        self._ale.reset_game()
        self._stack[:-1], self._stack[-1] = 0, to_frame(self._ale.getScreenGrayscale())
