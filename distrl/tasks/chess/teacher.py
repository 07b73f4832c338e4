"""The teacher: Stockfish's value for every legal move of a position."""

from typing import NamedTuple

from distrl.tasks.chess.moves import MOST_LEGAL_MOVES
from distrl.tasks.chess.options import Options
from distrl.tasks.chess.position import Position
from distrl.tasks.chess.stockfish import Line, Stockfish

_CLEAR_LEAD = 0.1  # in win probability


class Labelled(NamedTuple):
    """A position, with a line for each of its legal moves, best first."""

    position: Position
    lines: list[Line]

    @property
    def is_clear(self) -> bool:
        """Whether there is a choice, and the best move is far better than any other."""
        return len(self.lines) > 1 and self.lines[0].value - self.lines[1].value >= _CLEAR_LEAD


def label(engine: Stockfish, position: Position, options: Options) -> Labelled:
    """Values every move by a shallow search, and the best one by a deep search.

    A deep search of one move costs a few shallow searches of all, and finds most tactics.
    """
    lines = engine.search(position, options.depth, MOST_LEGAL_MOVES)[-1]
    if options.best_depth <= options.depth:
        return Labelled(position, lines)
    (best,) = engine.search(position, options.best_depth, 1)[-1]
    # The deep search has shown that no other move is worth more.
    others = [Line(move, min(value, best.value), reply) for move, value, reply in lines]
    return Labelled(position, [best, *(line for line in others if line.move != best.move)])
