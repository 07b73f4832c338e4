"""Measures a policy on puzzles in the CSV format of Lichess's database."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from os import PathLike
from typing import NamedTuple

from distrl.errors import InputError
from distrl.tasks.chess.position import Position, rules_library
from distrl.tasks.chess.text_files import read_lines

Act = Callable[[list[str]], Sequence[str]]  # from FENs to a move for each, as `Policy.act`

_LICHESS_COLUMNS = ["puzzleid", "fen", "moves", "rating"]  # its early files have no header
_HEADER_HINT = "; the file must be UTF-8, and start with a header that names FEN and Moves"
_BATCH, _RATING_BAND = 256, 500
_FIRST_LINES = 20  # whose commonest separator is taken for the file's
_RATING = re.compile(r"([0-9]{1,4})(?:[.,]00?)?")  # a spreadsheet may add decimals


class Puzzle(NamedTuple):
    """The positions in which the solver is to move, and the right move in each."""

    turns: list[tuple[Position, str]]
    rating: int | None


def score_puzzles(act: Act, path: str | PathLike[str]) -> dict[str, float]:
    """The share of the file's puzzles that is `solved`, their `count`, and the shares by rating.

    By the rule of Ruoss et al. 2024, every move must be the listed one, except that a move which
    mates at once always solves the puzzle.
    """
    puzzles, tried, solved = read_puzzles(path), Counter[int | None](), Counter[int | None]()
    while batch := list(islice(puzzles, _BATCH)):
        answers = iter(act([position.fen for puzzle in batch for position, _ in puzzle.turns]))
        for turns, rating in batch:
            band = None if rating is None else rating - rating % _RATING_BAND
            tried[band] += 1
            if _is_solved(turns, list(islice(answers, len(turns)))):
                solved[band] += 1
    if not tried:
        raise InputError(f"{path} has no puzzles")
    figures = {"solved": solved.total() / tried.total(), "count": tried.total()}
    for band in sorted(band for band in tried if band is not None):
        figures[f"solved_rated_{band}_to_{band + _RATING_BAND - 1}"] = solved[band] / tried[band]
    return figures


def read_puzzles(path: str | PathLike[str]) -> Iterator[Puzzle]:
    """The file's puzzles. Raises `InputError`, with the line's number, at a faulty one."""
    rules_library()
    lines = read_lines(path, ".csv")
    start = list(islice(lines, _FIRST_LINES))
    delimiter = max(",;\t|", key="".join(start).count)
    reader = csv.reader(chain(start, lines), delimiter=delimiter, skipinitialspace=True)
    columns = None
    try:
        for row in reader:
            if not any(cells := [cell.strip() for cell in row]):
                continue
            if {"fen", "moves"} <= set(names := [cell.lower() for cell in cells]):
                columns = names
                continue
            try:
                yield _puzzle(dict(zip(columns or _LICHESS_COLUMNS, cells, strict=False)))
            except InputError as error:
                hint = "" if columns else _HEADER_HINT
                raise InputError(f"{path}, line {reader.line_num}: {error}{hint}") from None
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from None


def _puzzle(row: dict[str, str]) -> Puzzle:
    position, moves = Position.of(row.get("fen", "")), row.get("moves", "").lower().split()
    if len(moves) < 2:
        raise InputError("Moves needs the opponent's move, and then at least one of the solver's")
    turns = []
    for move in moves:
        turns.append((position, move))
        position = position.after(move)
    return Puzzle(turns[1::2], _rating(row.get("rating", "")))


def _rating(text: str) -> int | None:
    if not text:
        return None
    if not (match := _RATING.fullmatch(text)):
        raise InputError(f"the Rating {text[:20]!r} must be empty, or a whole number such as 1500")
    return int(match[1])


def _is_solved(turns: list[tuple[Position, str]], answers: list[str]) -> bool:
    for (position, right), answer in zip(turns, answers, strict=True):
        if answer != right:
            return position.after(answer).is_checkmate
    return True
