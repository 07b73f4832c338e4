"""Positions from varied engine games, and from the blunders that could have been made in them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from distrl.tasks.chess.moves import MOST_LEGAL_MOVES
from distrl.tasks.chess.options import Options
from distrl.tasks.chess.position import Position
from distrl.tasks.chess.stockfish import Line, Stockfish
from distrl.tasks.chess.teacher import Labelled, label

_PLAY_DEPTH = 3
_MOST_PLIES, _MOST_QUIET_PLIES = 160, 16  # a quiet ply is no capture and no pawn move
_TEMPERATURES = 0.005, 0.04  # each game draws one from this range, in win probability
# Each game draws one. Its players see no gain in values above it, so most games stay close.
_VALUE_CAPS = 0.55, 0.6, 0.65, 0.7, 1.0
# A blunder throws away at least the first win probability, and leaves less than the second.
_BLUNDER, _LOSING = 0.25, 0.3
_PLAIN_BLUNDER_SHARE = 0.2  # that is kept, of the many that just leave a piece to be taken
_BLUNDERS_PER_TURN, _MOST_PUNISHING_MOVES = 5, 4


class Turn(NamedTuple):
    """One position of a game, as its player saw it."""

    position: Position
    first_look: list[Line]  # every move at depth 1
    lines: list[Line]  # and at the depth of play


def look(engine: Stockfish, position: Position) -> Turn:
    """A player's quick search of every move."""
    depths = engine.search(position, _PLAY_DEPTH, MOST_LEGAL_MOVES)
    return Turn(position, depths[0], depths[-1])


def choose(
    lines: Sequence[Line], rng: np.random.Generator, temperature: float, value_cap: float = 1
) -> str:
    """Draws a move from the softmax of the values, which count only up to `value_cap`."""
    values = np.minimum([line.value for line in lines], value_cap)
    return lines[int((values / temperature + rng.gumbel(size=len(lines))).argmax())].move


def play_game(engine: Stockfish, rng: np.random.Generator) -> Iterator[Turn]:
    """One game between two careless players. It is given up once it stops making progress."""
    temperature, value_cap = rng.uniform(*_TEMPERATURES), rng.choice(_VALUE_CAPS)
    position = Position.of()
    for _ in range(_MOST_PLIES):
        if position.is_over or position.quiet_plies > _MOST_QUIET_PLIES:
            return
        yield (turn := look(engine, position))
        position = position.after(choose(turn.lines, rng, temperature, value_cap))


def labelled_positions(
    engine: Stockfish, rng: np.random.Generator, options: Options
) -> Iterator[Labelled]:
    """An endless stream of positions, of which the share `options.tactics` follow a blunder."""
    tactical = ordinary = 0
    while True:
        for turn in play_game(engine, rng):
            if tactical < options.tactics * (tactical + ordinary + 1):
                for move in _blunders(turn, rng):
                    for labelled in _punishment(engine, turn.position.after(move), options):
                        tactical += 1
                        yield labelled
            if ordinary < (1 - options.tactics) * (tactical + ordinary + 1):
                ordinary += 1
                yield label(engine, turn.position, options)


def _blunders(turn: Turn, rng: np.random.Generator) -> list[str]:
    """A few moves that lose, each to a different reply. Those that are hard to see come first.

    Most lose to a check, or look safe at depth 1. A move that only spoils the position is left out.
    """
    limit = min(_LOSING, turn.lines[0].value - _BLUNDER)
    at_first = {line.move: line.value for line in turn.first_look}
    losing = [line for line in turn.lines if line.value < limit and line.reply]
    losing.sort(key=lambda line: line.value - at_first[line.move])
    chosen, targets = [], set()
    for move, value, reply in losing:
        # Every move that hangs the piece that it moves counts as the same mistake.
        target = "moved" if reply[2:4] == move[2:4] else reply
        if target in targets:
            continue
        targets.add(target)
        blundered = turn.position.after(move)
        is_tactic = at_first[move] - value > _BLUNDER or blundered.after(reply).is_check
        is_capture = blundered.piece_on(reply[2:4]) != "."
        if is_tactic or (is_capture and rng.random() < _PLAIN_BLUNDER_SHARE):
            chosen.append(move)
    return chosen[:_BLUNDERS_PER_TURN]


def _punishment(engine: Stockfish, position: Position, options: Options) -> Iterator[Labelled]:
    """The winner's positions after a blunder, for as long as one move is clearly best or mates."""
    for _ in range(_MOST_PUNISHING_MOVES):
        if position.is_over:
            return
        yield (labelled := label(engine, position, options))
        best = labelled.lines[0]
        if not best.reply or not (labelled.is_clear or best.value == 1):
            return
        target = best.move[2:4]
        wins_a_piece = position.piece_on(target) != "." and best.reply[2:4] != target
        position = position.after(best.move)
        if wins_a_piece and not position.is_check and best.value < 1:
            return  # the tactic is over
        position = position.after(best.reply)
