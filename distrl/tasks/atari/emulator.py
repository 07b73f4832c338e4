"""Atari on the caller's thread, with what ALE's vector env lacks: variants, colour and wrappers."""

from contextlib import ExitStack, closing
from itertools import product
from typing import Any

import numpy as np
from gymnasium import spaces

from distrl.config.schema import Env
from distrl.errors import InputError, RunError
from distrl.experience import Step, end_bits
from distrl.tasks.atari import catalog
from distrl.tasks.atari.game import ALL_ACTIONS, AtariGame
from distrl.tasks.atari.resizing import FRAME_SHAPE
from distrl.tasks.generators import GlobalGenerators
from distrl.tasks.gym.construction import construct
from distrl.tasks.spec import MAX_ACTIONS
from distrl.tasks.wrappers import wrapped

# Looked up, since `end_bits` is slow for a single step.
_END_BITS = {flags: end_bits(*flags)[None] for flags in product((False, True), repeat=3)}
_LARGEST_REWARD = float(np.finfo(np.float32).max)


class Emulator:
    """One game inside its wrappers. Without any, it gives the same frames as `AtariEnvs`.

    Frames are stacked last, so that a stack is always four of the frames that the replay stores.
    """

    def __init__(self, game: str, config: Env, seed: int, own_rom: bytes | None = None) -> None:
        self._game, inner = game, AtariGame(game, config, seed, own_rom)
        self._ale, self._env = inner.ale, construct(lambda: wrapped(inner, config), seed)
        self._stack = np.zeros((4, *FRAME_SHAPE), np.uint8)
        self.first_observations = self._stack[None]
        self._action = 0
        with ExitStack() as on_failure:
            on_failure.callback(self._env.close)
            self.actions = _count(game, self._env.action_space)
            self._reset(seed)
            on_failure.pop_all()

    def send(self, actions: np.ndarray) -> None:
        """Notes the action."""
        self._action = int(actions[0])

    def receive(self) -> Step:
        """Takes the action, and starts a new episode if that ends this one."""
        lives = self._ale.lives()
        frame, raw, terminated, truncated, _ = self._env.step(self._action)
        if not abs(reward := float(raw)) <= _LARGEST_REWARD:
            raise RunError(f"env.wrappers gave {self._game} a reward that is not finite as float32")
        ends = _END_BITS[bool(terminated), bool(truncated), self._ale.lives() < lives]
        self._stack[:-1], self._stack[-1] = self._stack[1:], self._checked(frame)
        frames = self._stack[-1:].copy()  # a wrapper may reuse its array at the reset
        if terminated or truncated:
            self._reset()
        return Step(frames, np.array([reward]), ends, self._stack[None])

    def picture(self) -> np.ndarray:
        """The game's own screen, as (height, 160, 3) uint8."""
        return self._ale.getScreenRGB()

    def close(self) -> None:
        """Closes the wrappers, and frees the emulator."""
        self._env.close()
        del self._ale, self._env

    def _reset(self, seed: int | None = None) -> None:
        frame, _ = self._env.reset(seed=seed)
        self._stack[:-1], self._stack[-1] = 0, self._checked(frame)

    def _checked(self, frame: Any) -> np.ndarray:
        array = np.asarray(frame)
        if array.shape != FRAME_SHAPE or array.dtype != np.uint8:
            raise RunError(
                f"env.wrappers gave {self._game} a frame of {array.dtype} {array.shape}. On Atari, "
                f"a wrapper gets one grey frame of uint8 {FRAME_SHAPE}, and must return one; "
                "distrl stacks and scales the frames afterwards"
            )
        return array


def count_actions(game: str, config: Env) -> int:
    """How many actions the agent has in this game. Any wrappers are tried for one step."""
    if not (config.wrappers or config.wrapper_kwargs):
        return len(ALL_ACTIONS) if config.full_actions else catalog.ACTIONS[catalog.rom_of(game)]
    try:
        with GlobalGenerators(0).in_use(), closing(Emulator(game, config, 0)) as emulator:
            emulator.receive()
            return emulator.actions
    except (InputError, RunError) as error:
        raise InputError(str(error)) from None
    except Exception as error:  # the user's code may raise anything
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"env.wrappers failed on {game}: {cause}") from error


def _count(game: str, actions: spaces.Space) -> int:
    count = int(actions.n) if isinstance(actions, spaces.Discrete) and actions.start == 0 else 0
    if not 1 < count <= MAX_ACTIONS:
        raise RunError(
            f"env.wrappers gave {game} the actions {actions}; it needs 2 to {MAX_ACTIONS} "
            "discrete actions that count from 0"
        )
    return count
