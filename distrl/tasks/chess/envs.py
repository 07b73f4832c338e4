"""The chess envs: positions of held-out games, which score a policy, and games to watch."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from distrl.experience import Step, end_bits
from distrl.tasks.chess.engine_play import choose, look, play_game
from distrl.tasks.chess.frames import to_frames
from distrl.tasks.chess.moves import MOVES
from distrl.tasks.chess.options import Options
from distrl.tasks.chess.picture import draw_board
from distrl.tasks.chess.position import Position
from distrl.tasks.chess.stockfish import Stockfish
from distrl.tasks.chess.teacher import Labelled, label

_STRIDE = 3  # plies: neighbouring positions are much alike, and an odd stride takes both colours
_OPPONENTS_TEMPERATURE = 0.04


def held_out_games(
    engine: Stockfish, options: Options, games: Sequence[Sequence[str]], seed: int
) -> Iterator[Iterator[Labelled]]:
    """For one held-out game after another, every third position with the teacher's values.

    They are drawn from `games`, given as FENs. If there are none, they are new engine games.
    """
    # No chunk of training data has a spawn key, so none has these games.
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(1,)))
    while True:
        if games:
            fens = games[int(rng.integers(len(games)))]
            first = int(rng.integers(min(_STRIDE, len(fens))))
            positions: Iterator[Position] = map(Position.of, fens[first::_STRIDE])
        else:
            turns = islice(play_game(engine, rng), _STRIDE, None, _STRIDE)
            positions = (turn.position for turn in turns)
        yield (label(engine, position, options) for position in positions)


class AgreementEnv:
    """An episode is one held-out game, which goes on whatever the policy would play.

    Its score is the share of positions in which the policy picks the teacher's best move.
    """

    _game: Iterator[Labelled]  # the positions that are still to come
    _now: Labelled
    _agreed: list[bool]  # for each position so far

    def __init__(self, games: Iterator[Iterator[Labelled]]) -> None:
        self._games = games
        self._start_game()
        self.first_observations = to_frames([self._now.position])[None]

    def send(self, actions: np.ndarray) -> None:
        """Notes whether the move is the teacher's."""
        self._agreed.append(MOVES[actions[0]] == self._now.lines[0].move)

    def receive(self) -> Step:
        """The game's next position. The only reward comes after its last."""
        if following := next(self._game, None):
            self._now = following
            return _step(self._now.position, self._now.position, 0, is_over=False)
        last, score = self._now.position, float(np.mean(self._agreed))
        self._start_game()
        return _step(last, self._now.position, score, is_over=True)

    def picture(self) -> np.ndarray:
        """The board."""
        return draw_board(self._now.position, as_white=True)

    def close(self) -> None:
        """Lets go of the engine, which ends with the last env that shares it."""
        self._games, self._game = iter(()), iter(())

    def _start_game(self) -> None:
        self._game = next(self._games)
        self._now = next(self._game)
        self._agreed = []


class GameEnv:
    """A whole game against the careless player that makes the data. It scores 1, 0.5 or 0."""

    def __init__(self, seed: int) -> None:
        self._engine, self._rng = Stockfish(), np.random.default_rng(seed)
        self._start_game()
        self._shown = self._position, self._is_white, self._last_move
        self.first_observations = to_frames([self._position])[None]

    def send(self, actions: np.ndarray) -> None:
        """Plays the move, and the opponent's answer."""
        self._play(MOVES[actions[0]])
        if not self._is_over():
            self._answer()

    def receive(self) -> Step:
        """The position in which the policy is to move again."""
        last, is_over, score = self._position, self._is_over(), 0.0
        self._shown = last, self._is_white, self._last_move
        if is_over:
            score = float(last.is_whites_turn != self._is_white) if last.is_checkmate else 0.5
            self._start_game()
        return _step(last, self._position, score, is_over)

    def picture(self) -> np.ndarray:
        """The board from the policy's side. Just after a game, it is that game's last position."""
        return draw_board(*self._shown)

    def close(self) -> None:
        """Ends the engine."""
        self._engine.close()

    def _start_game(self) -> None:
        self._position, self._last_move = Position.of(), ""
        self._is_white, self._keys = bool(self._rng.integers(2)), [self._position.key]
        if not self._is_white:
            self._answer()

    def _answer(self) -> None:
        lines = look(self._engine, self._position).lines
        self._play(choose(lines, self._rng, _OPPONENTS_TEMPERATURE))

    def _play(self, move: str) -> None:
        self._position, self._last_move = self._position.after(move), move
        self._keys.append(self._position.key)

    def _is_over(self) -> bool:
        return self._position.is_over or self._keys.count(self._position.key) >= 3


def _step(reached: Position, to_act_on: Position, reward: float, is_over: bool) -> Step:
    frames = to_frames([reached, to_act_on])
    return Step(frames[:1], np.array([reward]), end_bits([is_over], False), frames[None, 1:])
