"""A game so far, as the arrays that the network reads and as the text that users write."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from distrl.errors import InputError
from distrl.tasks.spec import Field, ObservationSpec
from distrl.tasks.wordle.rules import ALPHABET, COLOURS, GREEN, TURNS, WORD_LENGTH

_SHAPE = TURNS, WORD_LENGTH
FIELDS = Field("letters", _SHAPE, "uint8"), Field("colours", _SHAPE, "uint8")
LAYOUT = ObservationSpec.of_fields(FIELDS)

# The squares of a shared result, in the game's light, dark and high-contrast themes.
_SQUARES = str.maketrans("⬛⬜🟨🟦🟩🟧", "bbyygg", "\ufe0f\ufeff")
_TURN = re.compile(r"([a-z]{5})[\s,:;]+([byg]{5})")
_UNFINISHED_GUESS = re.compile("[a-z]{1,4}")


def _blank() -> np.ndarray:
    return np.zeros(_SHAPE, np.uint8)


@dataclass
class Board:
    """The (6, 5) letters and colours of one game, which are 0 where none has come yet."""

    letters: np.ndarray = field(default_factory=_blank)
    colours: np.ndarray = field(default_factory=_blank)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads a game that is still open. Its last line may be the start of a guess."""
        lines = [line.strip() for line in text.lower().translate(_SQUARES).splitlines()]
        board, lines = cls(), [line for line in lines if line]
        for number, line in enumerate(lines, 1):
            if turn := _TURN.fullmatch(line):
                guess = turn[1]
                board.colours[number - 1] = [COLOURS.index(each) + 1 for each in turn[2]]
            elif number == len(lines) and _UNFINISHED_GUESS.fullmatch(line):
                guess = line
            else:
                raise InputError(
                    f"{line[:40]!r} is not a Wordle turn; write a guess and its colours, such as "
                    "'crane bygbb' (g for green, y for yellow, b for black)"
                )
            for letter in guess:
                board.write(ALPHABET.index(letter))
            if board.is_over:
                raise InputError(f"this game of Wordle ended at turn {number}; no guess is left")
        return board

    @property
    def turn(self) -> int:
        """How many guesses have been coloured."""
        return int(np.count_nonzero(self.colours[:, 0]))

    @property
    def guess(self) -> str:
        """The letters of the guess that is being spelt."""
        return "".join(ALPHABET[each - 1] for each in self.letters[self.turn].tolist() if each)

    @property
    def is_won(self) -> bool:
        """Whether a guess is all green."""
        return bool((self.colours == GREEN).all(axis=1).any())

    @property
    def is_over(self) -> bool:
        """Whether the game is won, or has no turn left."""
        return self.is_won or self.turn == TURNS

    def write(self, action: int) -> None:
        """Adds the next letter. Actions count from 0 for a."""
        self.letters.flat[np.count_nonzero(self.letters)] = action + 1


def to_frames(boards: Sequence[Board]) -> np.ndarray:
    """Boards as (N, bytes) frames."""
    letters = np.reshape([board.letters for board in boards], (-1, *_SHAPE))
    colours = np.reshape([board.colours for board in boards], (-1, *_SHAPE))
    return LAYOUT.pack(letters=letters, colours=colours)
