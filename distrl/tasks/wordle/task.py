"""Wordle as a task: its options, its data, how a policy spells a guess, and how it is scored."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from distrl import heartbeat
from distrl.config.schema import Env, Kinds, Share
from distrl.errors import InputError
from distrl.experience import MadeData, QFunction, Trajectory
from distrl.tasks.options import TaskOptions
from distrl.tasks.spaces import GameSpaces, Space
from distrl.tasks.spec import TaskSpec
from distrl.tasks.task import Envs, Task
from distrl.tasks.wordle.board import FIELDS, LAYOUT, Board, to_frames
from distrl.tasks.wordle.env import WordleEnv
from distrl.tasks.wordle.players import PLAYERS, Players
from distrl.tasks.wordle.rules import ALPHABET, WORD_LENGTH, to_letters
from distrl.tasks.wordle.words import is_word, read_words

_CHUNK_GAMES = 20_000
_DEFAULT_GAMES = 1_000_000
_BOARDS_AT_ONCE = 32  # bounds the network's memory, however many episodes are asked for


class Options(TaskOptions):
    """Wordle's `env.kwargs`."""

    words: str | None = None
    """A file of words. Auto: SCOWL's 600."""
    players: Annotated[Kinds, Field(min_length=1)] = ("mixture",)
    """The scripted players. Each game of the data is played by one of them, drawn at random."""
    consistent_share: Share = 0.5
    """The chance that the mixture player picks among the consistent words, and not among all."""

    @classmethod
    def of(cls, config: Env) -> Self:
        """Checks the `env.kwargs`."""
        options = super().of(config)
        if unknown := set(options.players) - set(PLAYERS):
            raise InputError(f"env.kwargs.players: {min(unknown)} is not in {', '.join(PLAYERS)}")
        return options


class Chunk(NamedTuple):
    """Some games for a maker to play."""

    games: int
    seed: tuple[int, int]


class WordleTask(Task):
    """Wordle, in which an action is a letter. A row of its data is one whole game."""

    default_loss = "token_q_learning"
    is_cheap_to_step = False  # there are no actors, and the learner can use every core
    is_turn_based = is_self_contained = makes_data = True

    @staticmethod
    def describe(config: Env) -> TaskSpec:
        """Reads the word list. The spec keeps it, so that other nodes need no file."""
        words = read_words(Options.of(config).words)
        return TaskSpec(("wordle",), (len(ALPHABET),), "wordle", fields=FIELDS, vocabulary=words)

    def __init__(self, spec: TaskSpec, config: Env) -> None:
        super().__init__(spec, config)
        if len(set(spec.vocabulary)) < 2 or not all(map(is_word, spec.vocabulary)):
            raise InputError("the stored word list must have two or more five-letter words")

    def default_settings(self) -> dict[str, dict[str, Any]]:
        """Returns lie from -6 to 0. The range adds room for smoothing and for the CQL term."""
        return {
            "replay": {"clip_rewards": False},
            "network": {"kind": "transformer"},
            "head": {"v_min": -8.0, "v_max": 1.5},
            "data": {"size": _DEFAULT_GAMES},
        }

    def make_envs(self, game: int, seeds: np.ndarray, threads: int, filmed: bool) -> list[Envs]:
        """Each env is a part of its own."""
        words = to_letters(self.spec.vocabulary)
        return [WordleEnv(words, seed) for seed in seeds]

    def own_spaces(self, game: int) -> GameSpaces:
        """A board's bytes. Users give text, which no such space describes."""
        return GameSpaces(Space("box", LAYOUT.frame_shape, "uint8"))

    def compressed_frame_bytes(self) -> float:
        """A board is too small to shrink much."""
        return LAYOUT.frame_bytes

    def action_names(self, game: int) -> list[str]:
        """The letters."""
        return list(ALPHABET.upper())

    def to_observations(self, obs: Any, game: int) -> tuple[np.ndarray, bool]:
        """Takes the text of a game so far, or a list of such texts."""
        return to_frames(_boards(obs))[:, None], isinstance(obs, str)

    def act(self, q: QFunction, obs: Any, game: int, mask: Any = None) -> str | list[str]:
        """Spells the next guess, or one for each game of a list. `mask` marks the legal letters."""
        boards = _boards(obs)
        while any(len(board.guess) < WORD_LENGTH for board in boards):
            best = self.q_values(q, boards, game, mask).argmax(axis=1)
            for board, action in zip(boards, best, strict=True):
                if len(board.guess) < WORD_LENGTH:
                    board.write(action)
        return boards[0].guess if isinstance(obs, str) else [board.guess for board in boards]

    def further_metrics(self, q: QFunction, episodes: int, seed: int) -> dict[str, float]:
        """How often one guess wins a game that a scripted player left at a random turn.

        Every consistent word is equally likely to be the secret, so a guess counts as its exact
        chance of winning. `one_guess_ceiling` is what always guessing a consistent word gives.
        """
        rng, success, ceiling = np.random.default_rng(seed), 0.0, 0.0
        for first in range(0, episodes, _BOARDS_AT_ONCE):
            heartbeat.beat()
            count = min(_BOARDS_AT_ONCE, episodes - first)
            games = [self._players.play_partly(rng) for _ in range(count)]
            guesses = self.act(q, [board for board, _ in games], 0)
            for guess, (_, consistent) in zip(guesses, games, strict=True):
                ceiling += 1 / len(consistent)
                if guess in consistent:
                    success += 1 / len(consistent)
        return {"one_guess_success": success / episodes, "one_guess_ceiling": ceiling / episodes}

    def data_chunks(self, size: int, seed: int) -> Iterator[Chunk]:
        """`size` counts games."""
        starts = range(0, size, _CHUNK_GAMES)
        return (Chunk(min(_CHUNK_GAMES, size - start), (seed, start)) for start in starts)

    def make_data(self, chunk: Chunk) -> MadeData:
        """Has the scripted players play."""
        rng, boards, scores = np.random.default_rng(chunk.seed), [], []
        for _ in range(chunk.games):
            game = self._players.play(rng)
            boards.append(self._players.board(game))
            scores.append(game.score)
        return MadeData([Trajectory.of_rows(to_frames(boards))], scores)

    @cached_property
    def _players(self) -> Players:
        options = Options.of(self.config)
        return Players(self.spec.vocabulary, options.players, options.consistent_share)


def _boards(obs: Any) -> list[Board]:
    obs = obs.tolist() if isinstance(obs, np.ndarray) else obs
    games = obs if isinstance(obs, list | tuple) else [obs]
    if not all(isinstance(game, str | Board) for game in games):
        raise InputError(
            r"Wordle's observation is the game so far as text, such as 'crane bygbb\nsloth bbbgy'"
        )
    return [Board.parse(game) if isinstance(game, str) else game for game in games]
