import hashlib

import pytest

from distrl import InputError
from distrl.tasks.chess.moves import MOVES
from distrl.tasks.chess.position import START, Position


def perft(position, depth):
    if depth == 1:
        return len(position.moves)
    return sum(perft(position.after(move), depth - 1) for move in position.moves)


@pytest.mark.parametrize(
    ("fen", "depth", "published"),  # from the Chess Programming Wiki
    [
        (START, 3, 8902),
        ("r3k2r/p1ppqpb1/bn2pnp1/3PN3/1p2P3/2N2Q1p/PPPBBPPP/R3K2R w KQkq -", 3, 97862),
        ("8/2p5/3p4/KP5r/1R3p1k/8/4P1P1/8 w - -", 4, 43238),
        ("rnbq1k1r/pp1Pbppp/2p5/8/2B5/8/PPP1NnPP/RNBQK2R w KQ - 1 8", 3, 62379),
    ],
)
def test_the_counts_of_move_sequences_are_the_published_ones(fen, depth, published):
    assert perft(Position.of(fen), depth) == published


def test_the_actions_are_the_papers_1968_in_the_order_that_datasets_store():
    assert len(set(MOVES)) == 1968 and sum(len(move) == 5 for move in MOVES) == 176
    assert hashlib.sha256(" ".join(MOVES).encode()).hexdigest()[:12] == "dc57a266fe5a"


def test_a_fen_keeps_en_passant_and_counters_past_one_byte():
    position = Position.of("4k3/3p4/8/4P3/8/8/8/4K3 b - - 40 300").after("d7d5")
    assert position.fen == "4k3/8/8/3pP3/8/8/8/4K3 w - d6 0 301"
    assert Position.of(position.fen).after("e5d6").fen == "4k3/8/3P4/8/8/8/8/4K3 b - - 0 301"
    assert position.after("e1e2").fen.endswith("b - - 1 301")


def test_a_fen_may_be_short_or_claim_rights_that_the_pieces_rule_out():
    assert Position.of(" 4k3/8/8/8/8/8/8/4K2R  w KQkq e6\r\n").fen.endswith(" w K - 0 1")


@pytest.mark.parametrize(
    ("fen", "cause"),
    [
        ("", "in FEN"),
        ("8/8/8/8/8/8/8/8 w - - 0 1", "one king"),
        ("4k3/8/8/8/8/8/8/4K4 w - - 0 1", "8 squares"),
        ("P3k3/8/8/8/8/8/8/4K3 w - - 0 1", "pawn"),
        ("4k3/4R3/8/8/8/8/8/4K3 w - - 0 1", "in check"),
        ("8/8/8/8/8/8/8/3kK3 w - - 0 1", "in check"),
        ("7k/8/8/8/NNNNNNNN/8/NNNNNNNN/NNNNKNNN w - - 0 1", "16 pieces"),
    ],
)
def test_an_impossible_position_is_refused(fen, cause):
    with pytest.raises(InputError, match=cause):
        Position.of(fen)
