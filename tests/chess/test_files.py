import bz2
import gzip
import io
import lzma
import zipfile
from itertools import product

import numpy as np
import pytest
import zstandard

from distrl import InputError
from distrl.config.loading import load_config
from distrl.tasks.chess import data, pgn
from distrl.tasks.chess.moves import SQUARES
from distrl.tasks.chess.options import Options
from distrl.tasks.chess.position import Position
from distrl.tasks.chess.puzzles import score_puzzles

PLAYED = "e2e4 g8f6 e4e5 d7d5 e5d6 b8d7 d6c7 e7e6 c7d8n f8e7 g1f3 e8g8 b1c3 f8d8"
CLEAN = "1. e4 Nf6 2. e5 d5 3. exd6 Nbd7 4. dxc7 e6 5. cxd8=N Be7 6. Nf3 O-O 7. Nc3 Rxd8 *\n"
ANNOTATED = """[Event "A {club} (game) 1-0"]
[White "Müller, \\"Jo\\""]

{An opening [%clk 0:05:00]
[Not "a tag"] 1-0 ) } 1.e4!? $14 1...Ng8-f6 (1... e5 {)} 2. Nf3 (2. f4 0-1) Nc6) 2.e5 ; 2. d4 {
% 2. a4
d5 3. exd6 e.p. ♘bd7?? +- 4 dxc7 e6 5. cxd8N Be7 6. g1f3 0-0 7. Nc3 7… R:d8
"""


def fens(moves):
    positions = [Position.of()]
    for move in moves.split():
        positions.append(positions[-1].after(move))
    return [position.fen for position in positions[:-1]]


def zipped(text):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("README.txt", "1. d4 *")
        archive.writestr("GAMES.PGN", text)
    return file.getvalue()


SAVED = {
    "plain.pgn": str.encode,
    "windows.pgn": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac.pgn": lambda text: text.replace("\n", "\r").encode(),
    "latin-1.pgn": lambda text: text.replace("♘", "N").replace("…", "...").encode("latin-1"),
    "GAMES.PGN.GZ": lambda text: gzip.compress(text.encode()),
    "games.pgn.bz2": lambda text: bz2.compress(text.encode()),
    "games.pgn.xz": lambda text: lzma.compress(text.encode()),
    "games.zip": zipped,
    # Lichess's files have many frames, each after one that is to be skipped.
    "games.pgn.zst": lambda text: b"".join(
        b"\x50\x2a\x4d\x18\x04\0\0\0\0\0\0\0" + zstandard.compress(line.encode())
        for line in text.splitlines(keepends=True)
    ),
}


@pytest.mark.parametrize("saved", SAVED)
def test_games_as_people_save_them_give_the_positions_of_their_main_lines(saved, tmp_path):
    (file := tmp_path / saved).write_bytes(SAVED[saved](2 * ANNOTATED + "*\n" + CLEAN))
    games = list(pgn.read_games(file))
    assert [[each.fen for each in game.positions()] for game in games] == [fens(PLAYED)] * 3
    assert len({game.checksum for game in games}) == 1


def test_games_that_cannot_be_played_are_left_out_with_a_warning(tmp_path):
    endgame = "4k3/8/8/8/8/8/8/R3K3 b Q - 3 40"
    (file := tmp_path / "games.pgn").write_text(
        '1. e4 Sf6 *\n[Variant "Atomic"]\n1. a3 *\n1. h3 {never closed\n'
        f'[Event "?"]\n[FEN "{endgame}"]\n40... Kf7 *\n1. b3 -- 2. b4 *'
    )
    with pytest.warns(UserWarning, match="'Sf6' is not one legal move at move 1"):
        games = list(data.playable(pgn.read_games(file)))
    assert [[each.fen for each in game] for game in games] == [
        fens("h2h3"),
        [endgame],
        fens("b2b3"),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no PGN file"),
        (b"", "no game"),
        (b"1. e5 *", "'e5' is not one legal move"),
        (CLEAN.encode("utf-16"), "in UTF-8: it has no game"),
        (b"x" * 5_000_000, "has a line of"),
    ],
    ids=range(5),
)
def test_a_file_without_games_is_refused_before_any_work(content, cause, tmp_path):
    if content is not None:
        (tmp_path / "games.pgn").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        data.data_chunks(Options(pgn=str(tmp_path / "games.pgn")), 10, 0)


@pytest.mark.parametrize("saved", ["GAMES.PGN.GZ", "games.pgn.zst"])
def test_a_download_that_was_cut_short_is_named(saved, tmp_path):
    (file := tmp_path / saved).write_bytes(SAVED[saved](CLEAN)[:30])
    with pytest.raises(InputError, match=f"cannot read .*{saved}"):
        list(pgn.read_games(file))


def test_about_one_game_in_twenty_is_held_out(tmp_path):
    games = (" ".join(targets) + " *\n" for targets in product(SQUARES, repeat=2))
    (file := tmp_path / "games.pgn").write_text("".join(games))
    assert 0.04 < len(list(pgn.split_games([file], held_out=True))) / 64**2 < 0.06


def test_a_game_that_one_file_starts_with_is_held_out_of_no_other(tmp_path):
    (second := tmp_path / "b.pgn").write_text("".join(f"{square} *\n" for square in SQUARES))
    held, *others = (game.moves for game in pgn.split_games([second], held_out=True))
    (first := tmp_path / "a.pgn").write_text(f"{held[0]} *")
    assert [game.moves for game in pgn.split_games([first, second], held_out=True)] == others


@pytest.mark.parametrize("name", ["2024_01", "Match #2.pgn", "Tal, Mikhail.pgn"])
def test_a_files_name_is_taken_as_typed(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(CLEAN)
    assert Options.of(load_config("chess", [f"env.kwargs.pgn={name}"]).env).pgn == (name,)


def test_no_position_of_a_held_out_game_is_trained_on_even_from_a_copy(tmp_path):
    rng, games = np.random.default_rng(0), []
    for _ in range(120):
        position, moves = Position.of("rn2k1nr/pppppppp/8/8/8/8/PPPPPPPP/RN2K1NR w - - 0 20"), []
        start = position.fen
        for _ in range(7):
            moves.append(str(rng.choice(position.moves)))
            position = position.after(moves[-1])
        games.append(f'[FEN "{start}"]\n{" ".join(moves)} *\n')
    (tmp_path / "a.pgn").write_text("".join(games))
    (tmp_path / "B.PGN").write_text("".join(games[:60]))
    held_out = list(pgn.split_games(pgn.find_files([str(tmp_path)]), held_out=True))
    chunks = data.data_chunks(Options(pgn=str(tmp_path)), 10**6, 0)
    trained = [fen for chunk in chunks for fen in chunk.fens]
    assert held_out and len(trained) == 7 * (180 - len(held_out))
    assert not {game.positions()[-1].fen for game in held_out} & set(trained)
    assert sum(chunk.size for chunk in data.data_chunks(Options(pgn=str(tmp_path)), 50, 0)) == 50


TWO_MATES = "7k/1p4pp/8/8/8/8/8/R2R2K1 b - - 0 1", "b7b6 a1a8", "600"
FORK = "q3k3/7p/8/3N4/8/8/7P/4K3 b - - 0 1", "h7h6 d5c7 e8d7 c7a8", "1200"


def player(*preferred):
    def move(fen):
        return next(move for move in preferred if move in Position.of(fen).moves)

    return lambda fens: list(map(move, fens))


@pytest.mark.parametrize(
    ("preferred", "shares"),
    [
        (["a1a8", "d5c7", "c7a8"], [1, 1]),
        (["d1d8", "d5c7", "c7b5"], [1, 0]),  # another mate counts; half a solution does not
        (["a1a7", "c7a8", "d5f6"], [0, 0]),  # nor does a check that is no mate
    ],
)
def test_a_puzzle_needs_every_listed_move_or_an_immediate_mate(preferred, shares, tmp_path):
    rows = [("FEN", "Moves", "Rating"), TWO_MATES, FORK]
    (file := tmp_path / "puzzles.csv").write_text("\n".join(map(",".join, rows)))
    assert score_puzzles(player(*preferred), file) == {
        "solved": sum(shares) / 2,
        "count": 2,
        "solved_rated_500_to_999": shares[0],
        "solved_rated_1000_to_1499": shares[1],
    }


@pytest.mark.parametrize(
    "text",
    [
        "PuzzleId,FEN,Moves,Rating,RatingDeviation,Themes\nabc12,{},{},{},80,fork short\n",
        "abc12,{},{},{},80,fork short\n",
        '\ufeff\r\nmoves; fen ;RATING\r\n"{1}";{0};{2}.0\r\n;;\r\n',
    ],
)
def test_puzzle_files_of_lichess_and_of_spreadsheets_are_read(text, tmp_path):
    (file := tmp_path / "puzzles.csv.zst").write_bytes(
        zstandard.compress(text.format(*FORK).encode())
    )
    assert score_puzzles(player("d5c7", "c7a8"), file)["solved_rated_1000_to_1499"] == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("FEN,Moves\n", "no puzzles"),
        (f"FEN,Moves\n{FORK[0]},h7h6 d5d6", "line 2: 'd5d6' is not a legal move"),
        (f"FEN,Moves\n{FORK[0]}", "line 2: Moves needs"),
        (f"FEN,Moves,Rating\n{FORK[0]},{FORK[1]},1.200", "line 2: the Rating '1.200'"),
        ("position,solution\n", "header that names FEN and Moves"),
    ],
)
def test_a_faulty_puzzle_file_is_refused_with_its_line(text, cause, tmp_path):
    (file := tmp_path / "puzzles.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        score_puzzles(player(), file)
