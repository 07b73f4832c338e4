"""How a position, with or without the teacher's values, is laid out as a frame."""

from collections.abc import Sequence

import numpy as np

from distrl.tasks.chess.moves import (
    ACTIONS,
    MOST_LEGAL_MOVES,
    MOVES,
    PIECES,
    SQUARE_NUMBERS,
)
from distrl.tasks.chess.position import Position
from distrl.tasks.chess.teacher import Labelled
from distrl.tasks.spec import Field, TaskSpec

LABELLED_MOVES = 32  # a batch has fixed shapes, so a position teaches at most this many
_BEST_KEPT = 4  # where there are more, these best ones and a random choice of the rest
_MOST_COUNTED = 999  # the paper's network reads three digits of each counter

FIELDS = (
    Field("squares", (64,), "uint8"),  # from a1 to h8, each a place in PIECES
    Field("black_to_move", (), "uint8"),
    Field("castling", (4,), "uint8"),  # 1 for each of the rights K, Q, k and q
    Field("en_passant", (), "uint8"),  # the square's number, or 0
    Field("counters", (2,), "int16"),  # plies since a capture or pawn move; the move's number
    Field("move_count", (), "int16"),
    Field("moves", (MOST_LEGAL_MOVES,), "int16"),  # the legal actions; if labelled, the best first
    Field("values", (LABELLED_MOVES,), "float16"),  # the first moves' win probabilities
)
SPEC = TaskSpec(("chess",), (len(MOVES),), "chess", fields=FIELDS)

_CODES = bytes.maketrans(PIECES.encode(), bytes(range(len(PIECES))))


def to_frames(positions: Sequence[Position]) -> np.ndarray:
    """(N, bytes) frames with no labels."""
    return _frames(positions, [position.moves for position in positions])


def to_labelled_frames(labelled: Sequence[Labelled], rng: np.random.Generator) -> np.ndarray:
    """(N, bytes) frames with the teacher's values."""
    moves, values = [], np.zeros((len(labelled), LABELLED_MOVES))
    for row, (_, lines) in zip(values, labelled, strict=True):
        best, rest = lines[:_BEST_KEPT], lines[_BEST_KEPT:]
        lines = best + [rest[index] for index in rng.permutation(len(rest))]
        moves.append([line.move for line in lines])
        row[: len(lines)] = [line.value for line in lines[:LABELLED_MOVES]]
    frames = _frames([each.position for each in labelled], moves)
    SPEC.observation.unpack(frames)["values"] = values
    return frames


def _frames(positions: Sequence[Position], moves: Sequence[Sequence[str]]) -> np.ndarray:
    actions = np.zeros((len(positions), MOST_LEGAL_MOVES), np.int16)
    for row, legal in zip(actions, moves, strict=True):
        row[: len(legal)] = [ACTIONS[move] for move in legal]
    squares = "".join(position.squares for position in positions).encode().translate(_CODES)
    counters = [(p.quiet_plies, p.move_number) for p in positions]
    return SPEC.observation.pack(
        squares=np.frombuffer(squares, np.uint8).reshape(-1, 64),
        black_to_move=[not p.is_whites_turn for p in positions],
        castling=np.reshape(
            [[right in p.castling for right in "KQkq"] for p in positions], (-1, 4)
        ),
        en_passant=[SQUARE_NUMBERS.get(p.en_passant, 0) for p in positions],
        counters=np.reshape(counters, (-1, 2)).clip(max=_MOST_COUNTED),
        move_count=[len(legal) for legal in moves],
        moves=actions,
    )
