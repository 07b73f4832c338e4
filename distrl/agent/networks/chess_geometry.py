"""What the lines of the board say about each piece and each move: who attacks or defends what.

Nothing here generates a reply or values a position. Boards are seen from the side to move, which
plays up the board with pieces 1 to 6 of `PIECES`. A set of squares is the bits of an int64.

B  positions      P  32 places for pieces: 16 of ours and 16 of theirs, each king first
M  moves          F  features
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from distrl.tasks.chess.moves import MOVES, PIECES, SQUARE_NUMBERS

PIECE_FEATURES, MOVE_FEATURES, RELATIONS = 202, 184, 5

_PAWN, _KING, _THEIRS = 1, 6, 6  # their piece is ours plus _THEIRS
_OUR_KING, _THEIR_KING = 0, 16  # places
_OUR_PLACES, _THEIR_PLACES = slice(0, 16), slice(16, 32)
KING_PLACES = slice(0, 32, 16)  # a list as an index would be copied from the host in each update
_NO_PATH = -1  # every square, so at least the two kings always stand in the way


class Geometry(NamedTuple):
    """The inputs of the one-pass network."""

    pieces: Tensor  # (B, P, PIECE_FEATURES)
    moves: Tensor  # (B, M, MOVE_FEATURES)
    # (B, M, RELATIONS, P): the piece that moves, the one that it takes, theirs that attack its new
    # square, ours that defend it, and theirs that it attacks from there.
    relations: Tensor


class _Board(NamedTuple):
    squares: Tensor  # (B, 64) the piece on each
    occupied: Tensor  # (B, 1, 1) a set of squares
    kind: Tensor  # (B, P) 0 for an empty place
    at: Tensor  # (B, P)
    kinds: Tensor  # (B, P, 12) one-hot
    attacks: Tensor  # (B, P, 64) bool


class BoardGeometry(nn.Module):
    """Works out the features of pieces and moves from tables, at fixed shapes, on any device."""

    paths: Tensor  # (13 * 64 * 64,) by piece, origin and target: the squares that must be empty
    bits: Tensor  # (64,) each square as a set
    neighbours: Tensor  # (64, 8) the squares around each; off the board, the square itself
    offsets: Tensor  # (64 * 64, 30) from one square to another: files and ranks, each one-hot
    move_parts: Tensor  # (actions, 3) origin, target, and the piece that a pawn becomes, or 0

    def __init__(self) -> None:
        super().__init__()
        for name, table in _tables().items():
            self.register_buffer(name, torch.tensor(table), persistent=False)

    @torch.no_grad()
    def forward(self, obs: dict[str, Tensor], actions: Tensor) -> Geometry:
        """The features of the positions' pieces, and of the given (B, M) moves."""
        squares, turn = self._oriented(obs)
        kind, at = (
            torch.cat(sides, 1)
            for sides in zip(
                squares.where(squares <= _THEIRS, 0).topk(16),
                squares.where(squares > _THEIRS, 0).topk(16),
                strict=True,
            )
        )
        occupied = self.bits.where(squares > 0, 0).sum(1)[:, None, None]
        attacks = (self._rows(kind, at) & occupied) == 0
        board = _Board(squares, occupied, kind, at, _one_hot(kind, 13)[..., 1:], attacks)
        origin, target, promotion = self.move_parts[actions].unbind(-1)
        pieces, is_loose = self._pieces(board, obs)
        moves, relations = self._moves(board, is_loose, origin ^ turn, target ^ turn, promotion)
        return Geometry(pieces, moves, relations)

    def _oriented(self, obs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The (B, 64) board with the side to move below, and the other king on the right half.

        Also the (B, 1) bits to flip in a square's number to get there.
        """
        squares, is_black = obs["squares"].long(), obs["black_to_move"][:, None] > 0
        swapped = torch.where(squares > _THEIRS, squares - _THEIRS, squares + _THEIRS)
        squares = swapped.where(is_black & (squares > 0), squares)
        is_left = squares.argmax(1, keepdim=True) % 8 < 4
        turn = torch.where(is_black, 56, 0) ^ torch.where(is_left, 7, 0)
        return squares.gather(1, torch.arange(64, device=turn.device) ^ turn), turn

    def _pieces(self, board: _Board, obs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Each piece's features, and whether nothing defends it."""
        squares, occupied, kind, at, kinds, attacks = board
        blockers = self._path(kind[..., None], at[..., None], at[:, None]) & occupied
        is_piece = kind[:, None] > 0
        # (B, P, P): whether one piece attacks or defends another, directly or through one piece.
        direct, x_rays = (blockers == 0) & is_piece, _is_one_square(blockers) & is_piece
        is_loose = ~torch.cat([direct[:, s, s].any(1) for s in (_OUR_PLACES, _THEIR_PLACES)], 1)

        # What each piece shields, and from which side: pins, and attacks that it could discover.
        shield = blockers.where(x_rays, 1).float().log2().round().long()
        side = torch.arange(32, device=at.device)[:, None] // 16
        cell = (shield * 2 + side) * 13 + kind[:, None]
        shields = kinds.new_zeros(len(at), 64 * 26)
        shields = shields.scatter_add_(1, cell.flatten(1), x_rays.flatten(1).float())
        shields = shields.view(-1, 64, 26).gather(1, at[..., None].expand(-1, -1, 26))

        own = torch.stack([(squares > 0) & (squares <= _THEIRS), squares > _THEIRS], 1)
        covered = attacks.unflatten(1, (2, 16)).any(2)
        kings = at[:, KING_PLACES]
        # A piece gives check from the squares that its like would attack from the king's.
        like = torch.where(kind > _THEIRS, kind - _THEIRS, kind + _THEIRS)
        checks = (self._rows(like, _by_place(kings.flip(1))) & occupied) == 0
        # Each piece's numbers of moves, safe moves, checks and attacks next to either king.
        free, near = attacks & _by_place(~own), self._rows(_KING, kings) == 0
        safe = free & _by_place(~covered.flip(1))
        counted = [free, safe, free & checks, safe & checks]
        counted += [attacks & near[:, :1], attacks & near[:, 1:]]
        counts = torch.stack([each.sum(2, dtype=torch.uint8) for each in counted], 2).float()

        rights = obs["castling"].view(-1, 2, 2).amax(2).float()
        rights = rights.flip(1).where(obs["black_to_move"][:, None] > 0, rights)
        direct, x_rays = direct.float(), x_rays.float()
        checkers = direct[:, _THEIR_PLACES, _OUR_KING].sum(1)
        features = [
            kinds,
            _one_hot(at % 8, 8),
            _one_hot(at // 8, 8),
            self._offset(kings[:, :1], at),
            self._offset(kings[:, 1:], at),
            direct @ kinds,
            direct @ kinds.where(is_loose[..., None], 0),
            direct.mT @ kinds,
            x_rays @ kinds,
            x_rays.mT @ kinds,
            shields,
            _one_hot(counts[..., 1].clamp_max(4).long(), 5),
            counts.log1p(),
            is_loose[..., None].float(),
            _by_place(rights)[..., None],
            (kinds.sum(1, keepdim=True) / 4).expand(-1, 32, -1),
            (obs["counters"][:, None, :1].clamp_max(100) / 50).expand(-1, 32, -1),
            checkers[:, None, None].expand(-1, 32, -1),
            kinds.new_ones(len(at), 32, 1),
        ]
        return torch.cat(features, 2).where(is_piece.mT, 0), is_loose

    def _moves(
        self, board: _Board, is_loose: Tensor, origin: Tensor, target: Tensor, promotion: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each move's features, and its relations to the pieces."""
        squares, occupied, kind, at, kinds, _ = board
        mover, taken = squares.gather(1, origin), squares.gather(1, target)
        arrived = promotion.where(promotion > 0, mover)
        places, goal, is_piece = at[:, None], target[..., None], kind[:, None] > 0
        is_mover, is_taken = (places == origin[..., None]) & is_piece, (places == goal) & is_piece
        stays = is_piece & ~is_mover & ~is_taken
        occupied = occupied & ~self.bits[origin][..., None] | self.bits[goal]
        # After the move, what stands between each piece and the new square, in either direction.
        inward = self._path(kind[:, None], places, goal) & occupied
        outward = self._path(arrived[..., None], goal, places) & occupied
        attackers, targets = (inward == 0) & stays, (outward == 0) & stays
        lines = [attackers, _is_one_square(inward) & stays, targets, targets & is_loose[:, None]]
        lines += [_is_one_square(outward) & stays]
        by_kind = torch.cat(lines, 2).float().view(len(at), -1, 32) @ kinds

        king = at[:, _THEIR_KING, None]
        is_theirs = torch.arange(32, device=at.device) >= 16
        features = [
            _one_hot(mover, 13)[..., 1:7],
            _one_hot(taken, 13)[..., 7:],
            _one_hot(promotion, 6),
            _one_hot(target % 8, 8),
            _one_hot(target // 8, 8),
            self._offset(origin, target),
            self._offset(king, target),
            by_kind.view(*origin.shape, -1),
            (~(attackers & is_theirs).any(2, keepdim=True)).float(),
            self._against_king(board, occupied, stays, arrived, target),
        ]
        relations = [is_mover, is_taken, attackers & is_theirs, attackers & ~is_theirs]
        relations += [targets & is_theirs]
        return torch.cat(features, 2), torch.stack(relations, 2)

    def _against_king(
        self, board: _Board, occupied: Tensor, stays: Tensor, arrived: Tensor, target: Tensor
    ) -> Tensor:
        """Whether each move checks, whether a piece could step in between, and the king's room."""
        king, kind, at = (
            board.at[:, _THEIR_KING, None],
            board.kind[:, _OUR_PLACES],
            board.at[:, _OUR_PLACES],
        )
        around = self.neighbours[king[:, 0]]
        zone = torch.cat([king, around], 1)[:, None]  # (B, 1, 9)
        occupied = occupied & ~self.bits[king][..., None]  # it cannot hide behind itself
        by_mover = self._path(arrived[..., None], target[..., None], zone)
        mover_hits = (by_mover & occupied) == 0  # (B, M, 9)
        by_others = self._path(kind[..., None], at[..., None], zone).mT[:, None]
        others_hit = ((by_others & occupied[..., None]) == 0) & stays[:, :, None, _OUR_PLACES]
        others_hit = others_hit.any(3)

        is_open = (board.squares.gather(1, around) <= _THEIRS)[:, None]
        is_open = is_open | (around[:, None] == target[..., None])
        flights = is_open & ~(mover_hits | others_hit)[..., 1:]
        room = _one_hot(flights.sum(2).clamp_max(3), 4)
        can_block = (board.kind > _THEIRS + _PAWN) & (board.kind < _THEIRS + _KING)
        reached = (board.attacks & can_block[..., None]).any(1)
        reached = self.bits.where(reached, 0).sum(1)[:, None, None]
        direct, discovered = mover_hits[..., :1], others_hit[..., :1]
        is_blockable = direct & ((by_mover[..., :1] & reached) != 0)
        flags = [direct, discovered, direct & discovered, is_blockable, flights, mover_hits]
        return torch.cat([torch.cat(flags, 2).float(), room, room.where(direct | discovered, 0)], 2)

    def _path(self, kind: Tensor, origin: Tensor, target: Tensor) -> Tensor:
        """The squares that must be empty for such a piece to attack `target` from `origin`."""
        index = (kind * 64 + origin) * 64 + target
        return self.paths.index_select(0, index.flatten()).view(index.shape)

    def _rows(self, kind: Tensor | int, origin: Tensor) -> Tensor:
        """The paths to all 64 squares."""
        return F.embedding(kind * 64 + origin, self.paths.view(-1, 64))

    def _offset(self, origin: Tensor, target: Tensor) -> Tensor:
        return F.embedding(origin * 64 + target, self.offsets)


def _one_hot(numbers: Tensor, count: int) -> Tensor:
    return F.embedding(numbers, torch.eye(count, device=numbers.device))


def _by_place(by_side: Tensor) -> Tensor:
    """(B, 2, ...) to (B, P, ...)."""
    return by_side.repeat_interleave(16, 1)


def _is_one_square(squares: Tensor) -> Tensor:
    """Whether a path has one square. The sign bit is h8, which is never between two others."""
    return (squares > 0) & ((squares & (squares - 1)) == 0)


def _path(piece: str, origin: int, target: int) -> int:
    """The squares between, if the piece attacks the target on an empty board."""
    files, ranks = target % 8 - origin % 8, target // 8 - origin // 8
    distance = max(abs(files), abs(ranks))
    is_straight, is_diagonal = 0 in (files, ranks), abs(files) == abs(ranks)
    reaches = {
        ".": False,
        "p": abs(files) == 1 and ranks == (1 if piece == "P" else -1),
        "n": abs(files * ranks) == 2,
        "b": is_diagonal,
        "r": is_straight,
        "q": is_straight or is_diagonal,
        "k": distance == 1,
    }
    if origin == target or not reaches[piece.lower()]:
        return _NO_PATH
    if not (is_straight or is_diagonal):
        return 0
    step = (target - origin) // distance
    return sum(1 << square for square in range(origin + step, target, step))


@cache
def _tables() -> dict[str, np.ndarray]:
    files, ranks = np.arange(64) % 8, np.arange(64) // 8
    across, along = np.delete(list(product((-1, 0, 1), repeat=2)), 4, axis=0).T
    file, rank = files[:, None] + across, ranks[:, None] + along
    is_on_board = (file % 8 == file) & (rank % 8 == rank)
    offsets = [np.eye(15, dtype=np.float32)[7 + axis - axis[:, None]] for axis in (files, ranks)]
    parts = [
        (SQUARE_NUMBERS[move[:2]], SQUARE_NUMBERS[move[2:4]], PIECES.index(move[4:].upper()))
        for move in MOVES
    ]
    return {
        "paths": np.array([_path(*each) for each in product(PIECES, range(64), range(64))]),
        "bits": np.int64(1) << np.arange(64),
        "neighbours": np.where(is_on_board, 8 * rank + file, np.arange(64)[:, None]),
        "offsets": np.concatenate(offsets, axis=2).reshape(-1, 30),
        "move_parts": np.array(parts),
    }
