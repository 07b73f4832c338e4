"""The actions of chess: every move that any piece could ever make, in UCI notation."""

from itertools import product

SQUARES = [file + rank for rank, file in product("12345678", "abcdefgh")]  # a1, b1, ..., h8
SQUARE_NUMBERS = {name: number for number, name in enumerate(SQUARES)}
PIECES = ".PNBRQKpnbrqk"  # an empty square, White's pieces and Black's


def _all_moves() -> list[str]:
    moves = []
    for origin, target in product(range(64), repeat=2):
        across, along = abs(origin % 8 - target % 8), abs(origin // 8 - target // 8)
        is_on_a_line = 0 in (across, along) or across == along
        if origin != target and (is_on_a_line or across * along == 2):
            moves.append(move := SQUARES[origin] + SQUARES[target])
            if across <= 1 and move[1::2] in ("78", "21"):
                moves += [move + piece for piece in "nbrq"]
    return moves


MOVES = _all_moves()  # 1,968 of them. Datasets store their numbers, so the order must stay.
ACTIONS = {move: action for action, move in enumerate(MOVES)}
MOST_LEGAL_MOVES = 218  # no position that a game can reach has more
