"""The engine's side of the Universal Chess Interface (UCI), which chess programs speak."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import takewhile

import numpy as np

from distrl.errors import InputError
from distrl.tasks.chess.moves import ACTIONS
from distrl.tasks.chess.position import Position, rules_library
from distrl.tasks.chess.stockfish import centipawns

_DRAW = 0.5


class UciEngine:
    """Answers at once with the move of the highest value, whatever time or depth it is given."""

    def __init__(self, q_values: Callable[[str], np.ndarray], say: Callable[[str], None]) -> None:
        """`q_values` goes from a FEN to a value for each action, and `say` sends one line."""
        rules_library()
        self._q_values, self._say = q_values, say
        self._position: Position | None = Position.of()  # None after one that could not be read
        self._seen: Counter[str] = Counter()  # the game's positions so far
        self._held: str | None = None  # a move that may not be given until it is asked for

    def serve(self, lines: Iterable[str]) -> None:
        """Obeys commands until `quit`, or until the input ends."""
        commands: dict[str, Callable[[list[str]], None]] = {
            "uci": lambda _: self._say("id name distrl\nid author the distrl authors\nuciok"),
            "isready": lambda _: self._say("readyok"),
            "ucinewgame": lambda _: self._set_position(["startpos"]),
            "position": self._set_position,
            "go": self._go,
            "stop": self._release,
            "ponderhit": self._release,
            **dict.fromkeys(["setoption", "register", "debug"], lambda _: None),
        }
        for line in lines:
            words = line.split()
            for at, word in enumerate(words):  # the protocol skips words that it does not know
                if word == "quit":
                    return
                if word in commands:
                    commands[word](words[at + 1 :])
                    break

    def _set_position(self, words: list[str]) -> None:
        start = list(takewhile(lambda word: word != "moves", words))
        try:
            position = Position.of() if start == ["startpos"] else Position.of(" ".join(start[1:]))
            self._seen = Counter([position.key])
            for move in words[len(start) + 1 :]:
                position = position.after(move.lower())
                self._seen[position.key] += 1
        except InputError as error:
            self._position = None
            self._say(f"info string {error}")
        else:
            self._position = position

    def _go(self, words: list[str]) -> None:
        self._release(words)
        self._held = self._best_move(self._position, words) if self._position else "0000"
        if not {"infinite", "ponder"} & set(words):
            self._release(words)

    def _release(self, _: list[str]) -> None:
        if self._held:
            self._say(f"bestmove {self._held}")
        self._held = None

    def _best_move(self, position: Position, words: list[str]) -> str:
        # Any moves among the words of `go` follow `searchmoves`, and limit the choice.
        moves = [move for move in position.moves if move in words] or position.moves
        if not moves:
            self._say(f"info depth 0 score {'mate' if position.is_check else 'cp'} 0")
            return "0000"
        q = self._q_values(position.fen)
        # The network sees one position, so it cannot know that a third repetition is a draw.
        values = {
            move: _DRAW if self._seen[position.after(move).key] >= 2 else float(q[ACTIONS[move]])
            for move in moves
        }
        best = max(values, key=values.__getitem__)
        self._say(f"info depth 1 nodes 1 score cp {centipawns(values[best])} pv {best}")
        return best
