"""Reads games in Portable Game Notation (PGN): the main line of each, as positions."""

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from pathlib import Path

from distrl.errors import InputError
from distrl.tasks.chess.position import START, Position
from distrl.tasks.chess.text_files import read_lines

MOST_FILES = 256  # which are open at once, so that any first part of the data has some of each
_HELD_OUT_EVERY = 20  # one game in this many is kept out of training
_MOST_PLIES = 2000  # that are read of one game

_TOKEN = re.compile(
    r"""\{[^}]*(?P<closed>\})? | ;.*
    | \[\s*(?P<tag>\w+)\s*"(?P<text>(?:[^"\\]|\\.|"(?!\s*\]))*+)"\s*\]
    | (?P<result>1-0|0-1|1/2(?:-1/2)?|½-½|\*) | (?P<bracket>[()]) | (?P<word>[^\s.…{}();$*\[]+)""",
    re.VERBOSE,
)
_IS_MOVE = re.compile(r"[a-h][1-8]|^[O0o]-?[O0o]")
_NULL_MOVES = {"--", "Z0", "@@@@"}
_CASTLING = re.compile(r"[O0o]-?[O0o](-?[O0o])?(?!\w)")
_SAN = re.compile(r"([KQRBNP]?)([a-h]?)([1-8]?)[-x:]?([a-h][1-8])(?:[=/]?([QRBNqrbn]))?e?(?![\w@])")
_FIGURINES = str.maketrans("♔♕♖♗♘♙♚♛♜♝♞♟–×", "KQRBNPKQRBNP-x")  # noqa: RUF001
_STANDARD = {"", "standard", "chess", "normal", "from position"}
_PGN_NAME = re.compile(r"(?i)[^.].*(\.pgn(\.(gz|bz2|xz|zst))?|\.zip)")


@dataclass
class Game:
    """A game as it is written: its tags, by lower-case name, and the moves of its main line."""

    path: str
    tags: dict[str, str] = field(default_factory=dict)
    moves: list[str] = field(default_factory=list)

    def positions(self) -> list[Position]:
        """The position before each move, up to any null move.

        Raises `InputError` if it is not a game of chess.
        """
        if (variant := self.tags.get("variant", "")).lower() not in _STANDARD:
            raise InputError(f"it is of the variant {variant[:40]!r}")
        positions = [Position.of(self.tags.get("fen") or START)]
        for written in takewhile(lambda move: move not in _NULL_MOVES, self.moves):
            positions.append(positions[-1].after(_to_uci(positions[-1], written)))
        return (positions[:-1] or positions) if positions[0].moves else []

    @property
    def checksum(self) -> int:
        """Equal for copies of a game, whatever their tags and annotations."""
        targets = re.findall(r"([a-h][1-8])[^a-h\s]*(?: |$)", " ".join(self.moves))
        return zlib.crc32(" ".join([self.tags.get("fen", ""), *targets]).encode())


def find_files(names: Sequence[str]) -> list[Path]:
    """The named files, and the PGN files in the named folders."""
    files: list[Path] = []
    for name in names:
        if (path := Path(name).expanduser()).is_dir():
            found = sorted(file for file in path.iterdir() if _PGN_NAME.fullmatch(file.name))
        else:
            found = [path] if path.is_file() else []
        if not found:
            raise InputError(f"env.kwargs.pgn: there is no PGN file at {name}")
        files += found
    if len(files) > MOST_FILES:
        raise InputError(f"env.kwargs.pgn comes to over {MOST_FILES} files; join some into one")
    return list(dict.fromkeys(files))


def read_games(path: Path) -> Iterator[Game]:
    """The file's games that have a move or a starting position."""
    return (game for game in _parsed(str(path)) if game.moves or "fen" in game.tags)


def split_games(files: Sequence[Path], held_out: bool) -> Iterator[Game]:
    """The games that are held out of training, or all others. The files take turns."""
    # Each file's first game is always trained on, so that a file of one game gives data.
    firsts = {game.checksum for path in files for game in islice(read_games(path), 1)}

    def is_chosen(game: Game) -> bool:
        checksum = game.checksum
        return (checksum % _HELD_OUT_EVERY == 0 and checksum not in firsts) == held_out

    readers = [filter(is_chosen, read_games(path)) for path in files]
    while readers:
        for reader in readers.copy():
            if game := next(reader, None):
                yield game
            else:
                readers.remove(reader)


def _parsed(path: str) -> Iterator[Game]:
    """Every game of the file, and some empty ones. `depth` counts the open variations."""
    game, depth, in_comment = Game(path), 0, False
    for line in read_lines(path, ".pgn"):
        # A comment that was never closed must not swallow the games after it.
        if in_comment and not line.startswith('[Event "'):
            line = "{" + line
        elif line.startswith("%"):
            continue
        in_comment = False
        for token in _TOKEN.finditer(line):
            if word := token["word"]:
                word = word.translate(_FIGURINES)
                is_move = word in _NULL_MOVES or _IS_MOVE.search(word)
                if is_move and not depth and len(game.moves) < _MOST_PLIES:
                    game.moves.append(word)
            elif token["tag"]:
                if game.moves or token["tag"].lower() in game.tags:  # the last had no result
                    yield game
                    game = Game(path)
                game.tags[token["tag"].lower()], depth = token["text"].strip(), 0
            elif token["bracket"]:
                depth = depth + 1 if token["bracket"] == "(" else max(0, depth - 1)
            elif token["result"] and not depth:
                yield game
                game = Game(path)
            elif token[0].startswith("{"):
                in_comment = not token["closed"]
    yield game


def _to_uci(position: Position, written: str) -> str:
    """The one legal move that fits standard or long algebraic notation."""
    found = []
    if match := _CASTLING.match(written):
        rank = "1" if position.is_whites_turn else "8"
        move = f"e{rank}{'c' if match[1] else 'g'}{rank}"
        if move in position.moves and position.piece_on(move[:2]) in "Kk":
            found = [move]
    elif match := _SAN.match(written):
        piece, file, rank, target, promotion = match.groups("")
        pieces = piece or ("PNBRQK" if file and rank else "P")
        if pieces == "P":
            file = file or target[0]
        ending = target + promotion.lower()
        found = [
            move
            for move in position.moves
            if move[2:] == ending
            and file in move[0]
            and rank in move[1]
            and position.piece_on(move[:2]).upper() in pieces
        ]
    if len(found) != 1:
        raise InputError(f"{written[:20]!r} is not one legal move at move {position.move_number}")
    return found[0]
