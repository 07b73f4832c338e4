"""The chess network, in two forms: all moves from one pass, or the paper's pass for each move."""

import torch
from torch import Tensor, nn

from distrl import heartbeat
from distrl.agent.game_layers import GameLayers
from distrl.agent.network import QNetwork
from distrl.agent.networks import chess_geometry
from distrl.agent.torsos.transformer import Transformer, make_transformer
from distrl.config.schema import Network
from distrl.errors import InputError
from distrl.tasks.chess.moves import MOVES, PIECES

_FEN_TOKENS = 77


class ChessNetwork(QNetwork):
    """Gives the head's outputs for legal moves. `network.kwargs.form` chooses the torso."""

    def build(self, config: Network) -> None:
        """The torso gives features for each move, and one last layer serves all moves."""
        rest = dict(config.kwargs)
        form = str(rest.pop("form", "one_pass")).strip().lower().replace("-", "_")
        if form not in _FORMS:
            raise InputError(f"network.kwargs.form={form} is not one of {', '.join(_FORMS)}")
        transformer = make_transformer(config.model_copy(update={"kwargs": rest}), causal=False)
        self.torso, self.feature_size = _FORMS[form](transformer), transformer.width
        self.games = GameLayers(self.feature_size, [1], self.head.initial_outputs())

    def move_outputs(self, obs: dict[str, Tensor], actions: Tensor, game: Tensor) -> Tensor:
        """From positions, and (B, M) moves in them, to (B, M, W) outputs."""
        features = self.features((obs, actions.long()), game)
        return self.games(features.flatten(0, 1), game).view(*actions.shape, -1)

    def action_outputs(self, obs: Tensor, game: Tensor) -> tuple[Tensor, Tensor]:
        """(B, A, W) outputs, which are 0 for illegal moves, and the mask of legal ones."""
        if isinstance(self.torso, PassPerMove) and len(obs) > 1:  # which bounds the memory
            one_by_one = map(self.action_outputs, obs.split(1), game.split(1))
            outputs, masks = zip(*one_by_one, strict=True)
            return torch.cat(outputs), torch.cat(masks)
        fields = self.encoder(obs, game)
        actions, counts = fields["moves"].long(), fields["move_count"][:, None]
        if obs.is_cpu:  # a GPU needs fixed shapes, and can afford the padding
            actions = actions[:, : max(1, int(counts.max()))]
        found = self.move_outputs(fields, actions, game)
        heartbeat.beat()  # on a CPU, the paper's form takes seconds for each position
        spare = len(MOVES)  # where the padding goes
        slots = actions.where(torch.arange(actions.shape[1], device=obs.device) < counts, spare)
        every = found.new_zeros(len(obs), spare + 1, self.head.width)
        every.scatter_(1, slots[..., None].expand_as(found), found)
        is_legal = torch.zeros_like(every[..., 0], dtype=torch.bool).scatter_(1, slots, True)
        return every[:, :spare], is_legal[:, :spare]


class OnePass(nn.Module):
    """One pass of the transformer, with a token for each piece, and then a small MLP for each move.

    A move reads the tokens of the pieces that it concerns, and of the whole board.
    """

    def __init__(self, transformer: Transformer) -> None:
        super().__init__()
        width, self.transformer = transformer.width, transformer
        self.geometry = chess_geometry.BoardGeometry()
        self.piece = nn.Linear(chess_geometry.PIECE_FEATURES, width)
        self.move = nn.Linear(chess_geometry.MOVE_FEATURES, width)
        self.related = nn.Linear(chess_geometry.RELATIONS * width, width, bias=False)
        self.board = nn.Linear(3 * width, width, bias=False)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, inputs: tuple[dict[str, Tensor], Tensor]) -> Tensor:
        """From positions and (B, M) moves to (B, M, width) features."""
        obs, actions = inputs
        pieces, moves, relations = self.geometry(obs, actions)
        tokens = self.transformer(self.piece(pieces))
        related = (relations.flatten(1, 2).to(tokens.dtype) @ tokens).view(*actions.shape, -1)
        kings = tokens[:, chess_geometry.KING_PLACES].flatten(1)
        kings_and_mean = torch.cat([kings, tokens.mean(1)], 1)
        x = self.move(moves) + self.related(related) + self.board(kings_and_mean)[:, None]
        return self.norm(x + self.mlp(x))


class PassPerMove(nn.Module):
    """The network of Ruoss et al. 2024: the FEN as 77 tokens and the move as one more.

    The move's token gives the features, so each move needs a whole pass.
    """

    def __init__(self, transformer: Transformer) -> None:
        super().__init__()
        self.transformer = transformer
        symbols = len(PIECES) + 10  # the digits also stand for flags, files and ranks
        self.embedding = nn.Embedding(symbols + len(MOVES), transformer.width)
        self.positions = nn.Embedding(_FEN_TOKENS + 1, transformer.width)
        self._first_move = symbols

    def forward(self, inputs: tuple[dict[str, Tensor], Tensor]) -> Tensor:
        """From positions and (B, M) moves to (B, M, width) features."""
        obs, actions = inputs
        counters, passed = obs["counters"].long(), obs["en_passant"].long()[:, None]
        digits = [obs["black_to_move"].long()[:, None], obs["castling"].long()]
        digits += [passed % 8, passed // 8, counters // 100, counters // 10 % 10, counters % 10]
        fen = torch.cat([obs["squares"].long(), len(PIECES) + torch.cat(digits, 1)], 1)
        fens = fen[:, None].expand(-1, actions.shape[1], -1)
        tokens = torch.cat([fens, self._first_move + actions[..., None]], 2).flatten(0, 1)
        features = self.transformer(self.embedding(tokens) + self.positions.weight)
        return features[:, -1].unflatten(0, actions.shape)


_FORMS = {"one_pass": OnePass, "pass_per_move": PassPerMove}
