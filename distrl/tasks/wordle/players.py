"""The scripted players whose games are the data, after Snell et al. 2022.

A word is *consistent* if it could still be the secret, given the colours so far.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distrl import heartbeat
from distrl.tasks.wordle.board import Board
from distrl.tasks.wordle.rules import COLOURS, MISS_REWARD, TURNS, WORD_LENGTH, colour, to_letters

PLAYERS = "mixture", "greedy", "wrong", "repeat"

# A guess's five colours are one number, a pattern: its row in this table.
_PATTERN_SHAPE = (len(COLOURS),) * WORD_LENGTH
_PATTERN_COLOURS = np.array(list(np.ndindex(_PATTERN_SHAPE)), np.uint8) + 1
_REPEATED_GUESSES = 2


class Game(NamedTuple):
    """A scripted player's whole game. Words are places in the word list."""

    secret: int
    guesses: list[int]
    consistent: list[np.ndarray]  # before each guess, the words that could be the secret

    @property
    def score(self) -> float:
        """The game's return."""
        return MISS_REWARD * sum(guess != self.secret for guess in self.guesses)


class Players:
    """Plays games on one word list. Each is played by one of `players`, drawn at random.

    mixture  guesses a consistent word with the chance `consistent_share`, and else any word
    greedy   guesses the consistent word whose colours have the most entropy
    wrong    guesses a word that is not consistent, once there is one
    repeat   guesses any two words, and then only those again
    """

    def __init__(
        self, words: Sequence[str], players: Sequence[str], consistent_share: float
    ) -> None:
        self._words, self._letters, self._all = words, to_letters(words), np.arange(len(words))
        self._players, self._consistent_share = players, consistent_share
        self._patterns_by_guess: dict[int, np.ndarray] = {}
        self._greedy_guesses: dict[bytes, int] = {}  # by the consistent words

    def play(self, rng: np.random.Generator) -> Game:
        """Plays one game, with a random secret."""
        player = self._players[int(rng.integers(len(self._players)))]
        game, consistent = Game(_any(self._all, rng), [], []), self._all
        while len(game.guesses) < TURNS and game.secret not in game.guesses:
            game.consistent.append(consistent)
            game.guesses.append(guess := self._guess(player, game, rng))
            patterns = self._patterns(guess)
            matches = patterns[consistent] == patterns[game.secret]
            consistent = consistent[matches]
        return game

    def play_partly(self, rng: np.random.Generator) -> tuple[Board, list[str]]:
        """An open game, left after a random number of turns from 1, and its consistent words."""
        game = self.play(rng)
        while len(game.guesses) == 1:
            game = self.play(rng)
        turns = int(rng.integers(1, len(game.guesses)))
        return self.board(game, turns), [self._words[index] for index in game.consistent[turns]]

    def board(self, game: Game, turns: int = TURNS) -> Board:
        """The game's board after this many turns, or at its end."""
        board = Board()
        for turn, guess in enumerate(game.guesses[:turns]):
            board.letters[turn] = self._letters[guess]
            pattern = self._patterns(guess)[game.secret]
            board.colours[turn] = _PATTERN_COLOURS[pattern]
        return board

    def _guess(self, player: str, game: Game, rng: np.random.Generator) -> int:
        consistent = game.consistent[-1]
        if player == "greedy":
            if (key := consistent.tobytes()) not in self._greedy_guesses:
                self._greedy_guesses[key] = self._most_informative(consistent)
            return self._greedy_guesses[key]
        if player == "mixture" and rng.random() < self._consistent_share:
            return _any(consistent, rng)
        if player == "wrong" and game.guesses:
            return _any(np.delete(self._all, consistent), rng)
        if player == "repeat" and len(game.guesses) >= _REPEATED_GUESSES:
            return game.guesses[rng.integers(_REPEATED_GUESSES)]
        return _any(self._all, rng)

    def _most_informative(self, consistent: np.ndarray) -> int:
        def entropy(guess: int) -> float:
            shares = np.unique_counts(self._patterns(guess)[consistent]).counts / len(consistent)
            return round(-shares @ np.log(shares), 9)  # so that every machine breaks ties alike

        return max(consistent.tolist(), key=entropy)

    def _patterns(self, guess: int) -> np.ndarray:
        """The guess's pattern against every secret."""
        if guess not in self._patterns_by_guess:
            heartbeat.beat()
            colours = colour(self._letters[guess], self._letters) - 1
            patterns = np.ravel_multi_index(tuple(colours.T), _PATTERN_SHAPE)
            self._patterns_by_guess[guess] = patterns.astype(np.uint8)
        return self._patterns_by_guess[guess]


def _any(words: np.ndarray, rng: np.random.Generator) -> int:
    return int(words[rng.integers(len(words))])
