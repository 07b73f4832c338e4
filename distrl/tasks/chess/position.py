"""The rules of chess, as immutable positions over the rust-chess library.

That library ends the process on some malformed positions, keeps its move counters in one byte,
and writes the wrong en passant square. So positions are checked, counted and written here.
"""

import re
from functools import cache, cached_property
from typing import Any, Self

from distrl.errors import InputError
from distrl.tasks.chess.moves import MOST_LEGAL_MOVES, SQUARE_NUMBERS

START = "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq - 0 1"

_FEN = re.compile(
    r"((?:[pnbrqkPNBRQK1-8]{1,8}/){7}[pnbrqkPNBRQK1-8]{1,8}) ([wbWB])"
    r"(?: (-|[KQkq]{1,4})(?: (-|[a-hA-H][36])(?: ([0-9]{1,6})(?: ([0-9]{1,6}))?)?)?)?"
)
_EXPANDED = str.maketrans({str(count): "." * count for count in range(1, 9)})
# For each right to castle, the pieces that must still be at home.
_HOMES = {
    "K": {"e1": "K", "h1": "R"},
    "Q": {"e1": "K", "a1": "R"},
    "k": {"e8": "k", "h8": "r"},
    "q": {"e8": "k", "a8": "r"},
}


@cache
def rules_library() -> Any:
    """The rust-chess module. Raises `InputError` if it is not installed."""
    try:
        import rust_chess
    except ImportError:
        raise InputError("chess needs its rules library: pip install 'distrl[chess]'") from None
    return rust_chess


class Position:
    """A legal position, with no memory of those before it. Moves are UCI strings, such as e7e8q."""

    def __init__(self, board: Any, quiet_plies: int, move_number: int) -> None:
        self._board, self.move_number = board, move_number
        self.quiet_plies = quiet_plies  # since the last capture or pawn move
        self._placement, turn, self.castling, *_ = board.get_fen().split()
        self.is_whites_turn: bool = turn == "w"
        self.en_passant: str = board.en_passant.get_name() if board.en_passant else "-"
        # Equal for positions that count as a repetition.
        self.key = f"{self._placement} {turn} {self.castling} {self.en_passant}"

    @classmethod
    def of(cls, fen: str = START) -> Self:
        """The position that a FEN describes. Raises `InputError` if it describes none.

        The fields after the side to move may be left out. A right to castle or to capture en
        passant is dropped if the pieces rule it out.
        """
        refusal = f"{fen[:120]!r} is not a chess position"
        if not (match := _FEN.fullmatch(" ".join(fen.split()))):
            raise InputError(f"{refusal} in FEN, such as {START!r}")
        placement, turn, rights, passed, quiet_plies, move_number = match.groups("")
        if fault := _fault(placement):
            raise InputError(f"{refusal}: {fault}")
        squares, turn, library = _squares(placement), turn.lower(), rules_library()
        castling = "".join(r for r in _HOMES if r in rights and _holds(squares, _HOMES[r])) or "-"
        passed = _en_passant(squares, turn, passed.lower())
        try:
            mode = library.RepetitionDetectionMode.NONE
            board = library.Board(f"{placement} {turn} {castling} {passed} 0 1", mode)
        except ValueError:
            raise InputError(f"{refusal}: the side that has just moved is in check") from None
        position = cls(board, int(quiet_plies or 0), int(move_number or 1))
        if len(position.moves) > MOST_LEGAL_MOVES:
            raise InputError(f"{refusal}: it has over {MOST_LEGAL_MOVES} legal moves")
        return position

    @property
    def fen(self) -> str:
        """The position in Forsyth-Edwards Notation."""
        return f"{self.key} {self.quiet_plies} {self.move_number}"

    @cached_property
    def squares(self) -> str:
        """The FEN letter of the piece on each square from a1 to h8, or a full stop."""
        return _squares(self._placement)

    @cached_property
    def moves(self) -> list[str]:
        """The legal moves."""
        self._board.reset_move_generator()
        return list(map(str, self._board.generate_legal_moves()))

    @property
    def is_check(self) -> bool:
        """Whether the side to move is in check."""
        return self._board.is_check()

    @property
    def is_checkmate(self) -> bool:
        """Whether the side to move is mated."""
        return self.is_check and not self.moves

    @property
    def is_over(self) -> bool:
        """Whether there is mate, stalemate, too little material, or a draw by fifty moves."""
        return not self.moves or self.quiet_plies >= 100 or self._board.is_insufficient_material()

    def piece_on(self, square: str) -> str:
        """The FEN letter of the piece on a square such as e4, or a full stop."""
        return self.squares[SQUARE_NUMBERS[square]]

    def after(self, move: str) -> Self:
        """The position after a move. Raises `InputError` if the move is not legal."""
        if move not in self.moves:
            raise InputError(f"{move[:20]!r} is not a legal move in {self.fen}")
        is_quiet = self.piece_on(move[:2]) not in "Pp" and self.piece_on(move[2:4]) == "."
        return type(self)(
            self._board.make_move_new(rules_library().Move(move), False),
            self.quiet_plies + 1 if is_quiet else 0,
            self.move_number if self.is_whites_turn else self.move_number + 1,
        )


def _squares(placement: str) -> str:
    return "".join(reversed(placement.translate(_EXPANDED).split("/")))


def _holds(squares: str, pieces: dict[str, str]) -> bool:
    return all(squares[SQUARE_NUMBERS[square]] == piece for square, piece in pieces.items())


def _en_passant(squares: str, turn: str, square: str) -> str:
    """The square, if a pawn can just have passed over it, and else a dash."""
    start, middle, end, pawn = "765p" if turn == "w" else "234P"
    if square[1:] != middle:
        return "-"
    file = square[0]
    return square if _holds(squares, {file + start: ".", square: ".", file + end: pawn}) else "-"


def _fault(placement: str) -> str | None:
    """Why no game can have these pieces, if that is so."""
    ranks = placement.translate(_EXPANDED).split("/")
    if any(len(rank) != 8 for rank in ranks):
        return "a rank does not have 8 squares"
    if placement.count("K") != 1 or placement.count("k") != 1:
        return "each side needs one king"
    if "p" in (ranks[0] + ranks[7]).lower():
        return "a pawn is on the first or last rank"
    for pieces in ("PNBRQK", "pnbrqk"):
        if sum(map(placement.count, pieces)) > 16 or placement.count(pieces[0]) > 8:
            return "a side has over 16 pieces or 8 pawns"
    return None
