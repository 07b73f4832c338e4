"""Draws a chess board."""

from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from distrl.tasks.chess.moves import SQUARES
from distrl.tasks.chess.position import Position

_SIDE = 40  # of a square, in pixels
_COLOURS = (176, 136, 98), (238, 218, 182)  # dark and light squares
_LAST_MOVE_COLOURS = (170, 162, 64), (208, 210, 112)
_FIGURES = dict(zip("kqrbnp", "♚♛♜♝♞♟", strict=True))


def draw_board(position: Position, as_white: bool, last_move: str = "") -> np.ndarray:
    """An RGB picture from one player's side, with the squares of the last move marked."""
    picture = Image.new("RGB", (8 * _SIDE, 8 * _SIDE))
    pen, font = ImageDraw.Draw(picture), _font()
    for number, (name, piece) in enumerate(zip(SQUARES, position.squares, strict=True)):
        rank, file = divmod(number if as_white else 63 - number, 8)
        left, top = file * _SIDE, (7 - rank) * _SIDE
        colours = _LAST_MOVE_COLOURS if name in (last_move[:2], last_move[2:4]) else _COLOURS
        pen.rectangle((left, top, left + _SIDE, top + _SIDE), colours[(rank + file) % 2])
        if piece != ".":
            centre = left + _SIDE / 2, top + _SIDE / 2
            ink, edge = ("white", 1) if piece.isupper() else ("black", 0)
            figure = _FIGURES[piece.lower()]
            pen.text(centre, figure, ink, font, "mm", stroke_width=edge, stroke_fill="black")
    return np.asarray(picture)


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Matplotlib's font, since Pillow's own has no chess pieces."""
    import matplotlib

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 36)
