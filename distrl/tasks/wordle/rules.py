"""Wordle's sizes and colouring. Letters are numbered from 1 for a, and 0 stands for none."""

from collections.abc import Iterable
from string import ascii_lowercase

import numpy as np

ALPHABET = ascii_lowercase
WORD_LENGTH, TURNS = 5, 6
COLOURS = "byg"
BLACK, YELLOW, GREEN = 1, 2, 3  # 0 is a letter that has no colour yet
MISS_REWARD = -1.0  # for each wrong guess; the right one earns 0

_BEFORE_A = ord("a") - 1


def to_letters(words: Iterable[str]) -> np.ndarray:
    """Lower-case words as (N, 5) numbers."""
    return np.frombuffer("".join(words).encode(), np.uint8).reshape(-1, WORD_LENGTH) - _BEFORE_A


def colour(guess: np.ndarray, secrets: np.ndarray) -> np.ndarray:
    """The (N, 5) colours that one (5,) guess gets against each of (N, 5) secrets.

    Each letter of the secret colours at most one of the guess: a green if it can, and else the
    leftmost that is not green.
    """
    is_green = secrets == guess
    unmatched = np.where(is_green, 0, secrets).T
    colours = np.empty_like(secrets)
    for letter in set(guess.tolist()):
        spare = np.count_nonzero(unmatched == letter, axis=0)
        for place in np.flatnonzero(guess == letter):
            is_yellow = ~is_green[:, place] & (spare > 0)
            colours[:, place] = np.where(is_yellow, YELLOW, BLACK)
            spare[is_yellow] -= 1
    colours[is_green] = GREEN
    return colours
