"""Chess as a task."""

import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from distrl.config.schema import Env
from distrl.errors import InputError
from distrl.experience import MadeData, QFunction
from distrl.tasks.chess import data, pgn
from distrl.tasks.chess.envs import AgreementEnv, GameEnv, held_out_games
from distrl.tasks.chess.frames import SPEC, to_frames
from distrl.tasks.chess.moves import ACTIONS, MOVES
from distrl.tasks.chess.options import Options
from distrl.tasks.chess.position import Position, rules_library
from distrl.tasks.chess.stockfish import Stockfish, find_stockfish
from distrl.tasks.spaces import GameSpaces, Space
from distrl.tasks.spec import TaskSpec
from distrl.tasks.task import Envs, Task

_DEFAULT_POSITIONS = 1_000_000
_COMPRESSED_FRAME_BYTES = 200
_MOST_HELD_OUT_GAMES = 200  # of the PGN files
_GAMES_FOR_METRICS = 20
_POSITIONS_AT_ONCE = 32  # bounds the network's memory, and the size of a CUDA graph


class ChessTask(Task):
    """Chess, in which an action is a move, and a row of data is a position with move values."""

    default_loss = "distillation"
    is_cheap_to_step = False  # there are no actors, and the learner can use every core
    is_turn_based = makes_data = True

    @staticmethod
    def describe(config: Env) -> TaskSpec:
        """Checks the `env.kwargs`, on which the spec does not depend."""
        Options.of(config)
        return SPEC

    def __init__(self, spec: TaskSpec, config: Env) -> None:
        super().__init__(spec, config)
        if spec != SPEC:
            raise InputError("the stored description of chess is not one that this release knows")
        self._engine: weakref.ref[Stockfish] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Carries the held-out games to nodes that lack the PGN files, and no process."""
        return vars(self) | {"_held_out": self._held_out, "_engine": None}

    def default_settings(self) -> dict[str, dict[str, Any]]:
        """Values are win probabilities."""
        return {
            "replay": {"clip_rewards": False},
            "network": {"kind": "transformer"},
            "head": {"v_min": 0.0, "v_max": 1.0},
            "data": {"size": _DEFAULT_POSITIONS},
        }

    def prepare_game(self, game: int) -> None:
        """Refuses to play without the rules or the teacher."""
        rules_library()
        find_stockfish()

    def make_envs(self, game: int, seeds: np.ndarray, threads: int, filmed: bool) -> list[Envs]:
        """Envs that score agreement with the teacher, or whole games if they are to be filmed."""
        if filmed:
            return [GameEnv(seed) for seed in seeds.tolist()]
        engine, options = self._shared_engine(), Options.of(self.config)
        games = (held_out_games(engine, options, self._held_out, seed) for seed in seeds.tolist())
        return list(map(AgreementEnv, games))

    def own_spaces(self, game: int) -> GameSpaces:
        """A frame's bytes. Users give FENs, which no such space describes."""
        return GameSpaces(Space("box", SPEC.observation.frame_shape, "uint8"))

    def compressed_frame_bytes(self) -> float:
        """Measured on engine play, with room for busier positions."""
        return _COMPRESSED_FRAME_BYTES

    def action_names(self, game: int) -> list[str]:
        """The moves, in UCI notation."""
        return list(MOVES)

    def to_observations(self, obs: Any, game: int) -> tuple[np.ndarray, bool]:
        """Takes a FEN, or a list of FENs. Each must have a legal move."""
        is_single = isinstance(obs, str) or not isinstance(obs, Iterable)
        fens = [obs] if is_single else list(obs)
        if not all(isinstance(fen, str) for fen in fens):
            raise InputError("a chess observation is a FEN, as a string")
        positions = [Position.of(fen) for fen in fens]
        for position in positions:
            if not position.moves:
                ending = "checkmate" if position.is_check else "stalemate"
                raise InputError(f"{position.fen} is {ending}, so there is no move to play")
        return to_frames(positions)[:, None], is_single

    def act(self, q: QFunction, obs: Any, game: int, mask: Any = None) -> str | list[str]:
        """The best legal move in UCI notation, or one for each FEN of a list."""
        values = self.q_values(q, obs, game, mask)
        if np.isneginf(values).all(axis=-1).any():
            raise InputError("mask leaves no legal move")
        best = values.argmax(axis=-1)
        return [MOVES[action] for action in best] if best.ndim else MOVES[best]

    def metrics(self, scores: Mapping[str, float]) -> dict[str, float]:
        """The score is the share of held-out positions in which the move is the teacher's."""
        return {"agreement": scores["chess"]} if scores else {}

    def further_metrics(self, q: QFunction, episodes: int, seed: int) -> dict[str, float]:
        """Two more comparisons with the teacher, on a fixed number of held-out games.

        They are the agreement in positions where one move is far better than the others, and the
        mean absolute error of all moves' values.
        """
        with closing(Stockfish()) as engine:
            games = held_out_games(engine, Options.of(self.config), self._held_out, seed)
            labelled = list(chain.from_iterable(islice(games, _GAMES_FOR_METRICS)))
        predicted = []
        for start in range(0, len(labelled), _POSITIONS_AT_ONCE):
            frames = to_frames(
                [each.position for each in labelled[start : start + _POSITIONS_AT_ONCE]]
            )
            predicted += list(q(frames[:, None], np.zeros(len(frames), int)))
        errors, agreed = [], []
        for each, values in zip(labelled, predicted, strict=True):
            errors += [abs(values[ACTIONS[move]] - value) for move, value, _ in each.lines]
            if each.is_clear:
                agreed.append(MOVES[values.argmax()] == each.lines[0].move)
        figures = {"agreement_where_clear": float(np.mean(agreed))} if agreed else {}
        return figures | {"value_error": float(np.mean(errors))}

    def data_chunks(self, size: int, seed: int) -> Iterator[data.Chunk]:
        """`size` counts positions."""
        return data.data_chunks(Options.of(self.config), size, seed)

    def data_files(self) -> list[Path]:
        """The PGN files."""
        return pgn.find_files(Options.of(self.config).pgn)

    def make_data(self, chunk: data.Chunk) -> MadeData:
        """Has Stockfish label the chunk's positions."""
        return data.make_data(Options.of(self.config), chunk)

    def _shared_engine(self) -> Stockfish:
        """One engine for all open envs, since each process takes much memory. It ends with them."""
        engine = self._engine() if self._engine else None
        if engine is None:
            engine = Stockfish()
            self._engine = weakref.ref(engine)
        return engine

    @cached_property
    def _held_out(self) -> list[list[str]]:
        """The FENs of the PGN files' first held-out games. With none, engine games are used."""
        if not (names := Options.of(self.config).pgn):
            return []
        cause = "the PGN files have too few games to hold one out"
        try:
            games = data.playable(pgn.split_games(pgn.find_files(names), held_out=True))
            if first := list(islice(games, _MOST_HELD_OUT_GAMES)):
                return [[position.fen for position in game] for game in first]
        except InputError as error:  # a run or a dataset may have come from another machine
            cause = str(error)
        warnings.warn(f"{cause}, so agreement is measured on engine games", stacklevel=1)
        return []
