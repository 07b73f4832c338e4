"""The chess task's data: chunks of work, and the labelled positions that each one gives."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from distrl.errors import InputError
from distrl.experience import MadeData, Trajectory
from distrl.tasks.chess import pgn
from distrl.tasks.chess.engine_play import labelled_positions
from distrl.tasks.chess.frames import to_labelled_frames
from distrl.tasks.chess.options import Options
from distrl.tasks.chess.position import Position, rules_library
from distrl.tasks.chess.stockfish import Stockfish, find_stockfish
from distrl.tasks.chess.teacher import label

# A chunk's positions at the default depths. Starting the engine costs as much as 100 positions.
_CHUNK_SIZE = 4000
_CHECKED_GAMES = 1000  # a file needs a game of chess among its first ones
_OPENING_MOVES = 10  # positions up to here come again and again, and are taken once
_MOST_OPENINGS = 1_000_000  # that are remembered, in about 150 MB; the common ones come early


class Chunk(NamedTuple):
    """Some positions to label: those in `fens`, or if there are none, new ones from engine play."""

    seed: tuple[int, int]  # the run's, and the chunk's number
    size: int
    fens: tuple[str, ...] = ()


def data_chunks(options: Options, size: int, seed: int) -> Iterator[Chunk]:
    """Chunks of `size` positions in all, or of as many as the PGN files have."""
    rules_library()  # both raise now if something is not installed
    find_stockfish()
    # A search takes about 1.6 times as long for each further ply.
    further_plies = max(options.depth - 2, options.best_depth - 7, 0)
    chunk_size = max(8, int(_CHUNK_SIZE / 1.6**further_plies))
    if not options.pgn:
        starts = enumerate(range(0, size, chunk_size))
        return (Chunk((seed, number), min(chunk_size, size - start)) for number, start in starts)
    files = pgn.find_files(options.pgn)
    for file in files:
        _check(file)
    fens = islice(_training_fens(files), size)
    parts = iter(lambda: tuple(islice(fens, chunk_size)), ())
    return (Chunk((seed, number), len(part), part) for number, part in enumerate(parts))


def make_data(options: Options, chunk: Chunk) -> MadeData:
    """Labels a chunk's positions with a new engine, so that equal chunks give equal data."""
    rng = np.random.default_rng(chunk.seed)
    with closing(Stockfish()) as engine:
        if chunk.fens:
            labelled = [label(engine, Position.of(fen), options) for fen in chunk.fens]
        else:
            labelled = list(islice(labelled_positions(engine, rng, options), chunk.size))
    return MadeData([Trajectory.of_rows(to_labelled_frames(labelled, rng))])


def playable(games: Iterable[pgn.Game]) -> Iterator[list[Position]]:
    """Each game's positions. Games that break the rules are left out, with a warning a file."""
    warned = set()
    for game in games:
        try:
            if positions := game.positions():
                yield positions
        except InputError as error:
            if game.path not in warned:
                warned.add(game.path)
                message = f"{game.path}: games that cannot be played are left out; in the first, "
                warnings.warn(f"{message}{error}", stacklevel=1)


def _check(file: Path) -> None:
    """Raises `InputError` unless one of the file's first games can be played."""
    cause = "it has no game"
    for game in islice(pgn.read_games(file), _CHECKED_GAMES):
        try:
            if game.positions():
                return
        except InputError as error:
            cause = f"in one game, {error}"
    raise InputError(f"{file} is not PGN of standard chess, in UTF-8: {cause}")


def _training_fens(files: list[Path]) -> Iterator[str]:
    seen: set[str] = set()
    for positions in playable(pgn.split_games(files, held_out=False)):
        for position in positions:
            if position.move_number <= _OPENING_MOVES:
                if position.key in seen:
                    continue
                if len(seen) < _MOST_OPENINGS:
                    seen.add(position.key)
            yield position.fen
