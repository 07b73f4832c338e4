"""Wordle as an env in which each step is one letter."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from distrl.experience import Step, end_bits
from distrl.tasks.wordle.board import Board, to_frames
from distrl.tasks.wordle.rules import (
    ALPHABET,
    BLACK,
    GREEN,
    MISS_REWARD,
    TURNS,
    WORD_LENGTH,
    YELLOW,
    colour,
)

_TILE, _GAP, _MARGIN = 56, 6, 8  # in pixels
_BACK, _TEXT, _OUTLINE = (20, 22, 28), (245, 245, 245), (70, 75, 88)
_FILLS = {BLACK: (58, 58, 62), YELLOW: (190, 160, 50), GREEN: (80, 145, 78)}


class WordleEnv:
    """One env, with the `Envs` interface. Any five letters are a guess, a word or not."""

    def __init__(self, words: np.ndarray, seed: int) -> None:
        """Secrets are drawn from the (N, 5) `words`."""
        self._words, self._rng = words, np.random.default_rng(seed)
        self._restart()
        self._shown = self._board
        self.first_observations = to_frames([self._board])[:, None]

    def send(self, actions: np.ndarray) -> None:
        """Writes a letter."""
        self._board.write(int(actions[0]))

    def receive(self) -> Step:
        """Colours the guess if it is whole, and starts a new game if this one is then over."""
        self._shown = board = self._board
        reward = 0.0
        if len(board.guess) == WORD_LENGTH:
            board.colours[board.turn] = colour(board.letters[board.turn], self._secret[None])[0]
            reward = 0.0 if board.is_won else MISS_REWARD
        if board.is_over:
            self._restart()
        ends, observations = end_bits([board.is_over], [False]), to_frames([self._board])[:, None]
        return Step(to_frames([board]), np.array([reward]), ends, observations)

    def picture(self) -> np.ndarray:
        """The board. One that has just ended stays until the next letter."""
        pitch = _TILE + _GAP
        size = [2 * _MARGIN + tiles * pitch - _GAP for tiles in (WORD_LENGTH, TURNS)]
        canvas = Image.new("RGB", (size[0], size[1]), _BACK)
        pen, font = ImageDraw.Draw(canvas), ImageFont.load_default(_TILE * 0.6)
        for (turn, place), letter in np.ndenumerate(self._shown.letters):
            left, top = _MARGIN + place * pitch, _MARGIN + turn * pitch
            fill = _FILLS.get(self._shown.colours[turn, place])
            pen.rectangle((left, top, left + _TILE, top + _TILE), fill, fill or _OUTLINE, 2)
            if letter:
                middle = left + _TILE / 2, top + _TILE / 2
                pen.text(middle, ALPHABET[letter - 1].upper(), _TEXT, font, "mm")
        return np.asarray(canvas)

    def close(self) -> None:
        """There is nothing to free."""

    def _restart(self) -> None:
        self._board, self._secret = Board(), self._rng.choice(self._words)
