"""Wordle's network: a causal transformer with one token for each letter of a game."""

import torch
from torch import Tensor, nn

from distrl.agent.encoders import Inputs
from distrl.agent.game_layers import GameLayers
from distrl.agent.network import QNetwork
from distrl.agent.torsos.transformer import make_transformer
from distrl.config.schema import Network
from distrl.tasks.wordle.rules import ALPHABET, COLOURS, TURNS, WORD_LENGTH

TOKENS = TURNS * WORD_LENGTH
_EMBEDDING_SCALE = 0.05


class BoardEmbedding(nn.Module):
    """Turns boards into 30 tokens. Each stands for the moment before one letter is chosen.

    A token is a sum of learnt vectors: for its position, for each letter so far of its own guess,
    and for each coloured letter of the earlier guesses. What the colours mean is left to be learnt.
    """

    def __init__(self, width: int) -> None:
        super().__init__()

        def table(*shape: int) -> nn.Parameter:
            return nn.Parameter(_EMBEDDING_SCALE * torch.randn(*shape, width))

        self.positions = table(TOKENS)
        self.spelt = table(WORD_LENGTH * len(ALPHABET))
        # By place, letter and colour. One more place stands for anywhere in the guess.
        self.clues = table((WORD_LENGTH + 1) * len(ALPHABET) * len(COLOURS))

    def forward(self, letters: Tensor, colours: Tensor, dtype: torch.dtype) -> Tensor:
        """(B, 6, 5) letters and colours to (B, 30, width) tokens."""
        letters = _one_hot(letters, len(ALPHABET)).to(dtype)  # (B, 6, 5, 26)
        colours = _one_hot(colours, len(COLOURS)).to(dtype)  # (B, 6, 5, 3)
        clues = (letters[..., None] * colours[..., None, :]).flatten(3)  # (B, 6, 5, 78)
        clues = torch.cat([clues, clues.sum(2, keepdim=True)], 2).flatten(2)  # (B, 6, 6 * 78)
        seen = (clues.cumsum(1) - clues).clamp_max(1)  # in any earlier turn
        earlier = letters.new_ones(WORD_LENGTH, WORD_LENGTH).tril(-1)
        spelt = (earlier[..., None] * letters[:, :, None]).flatten(3)  # (B, 6, 5, 5 * 26)
        tokens = (seen @ self.clues.to(dtype))[:, :, None] + spelt @ self.spelt.to(dtype)
        return tokens.flatten(1, 2) + self.positions.to(dtype)


class WordleNetwork(QNetwork):
    """Gives the 26 letters' values at every position of a game, in one pass."""

    def build(self, config: Network) -> None:
        """Makes the embedding, the transformer and the last layer."""
        self.torso = make_transformer(config, causal=True)
        self.feature_size = self.torso.width
        self.embedding = BoardEmbedding(self.feature_size).requires_grad_(not config.frozen)
        slots = len(ALPHABET) + 1 if config.dueling else len(ALPHABET)
        self.games = GameLayers(self.feature_size, [slots], self.head.initial_outputs())

    def forward(self, inputs: Inputs, game: Tensor) -> Tensor:
        """From boards to (B, 30, 26, W) outputs. Those past a board's next letter mean nothing."""
        features = self.features(inputs, game).flatten(0, 1)
        return self.outputs(features, game.repeat_interleave(TOKENS)).unflatten(0, (-1, TOKENS))

    def features(self, inputs: Inputs, game: Tensor) -> Tensor:
        """From boards to (B, 30, `feature_size`) features."""
        tokens = self.embedding(inputs["letters"], inputs["colours"], self.precision)
        return super().features(tokens, game)

    def action_outputs(self, obs: Tensor, game: Tensor) -> tuple[Tensor, None]:
        """The (B, 26, W) outputs for each board's next letter. Every letter is legal."""
        inputs = self.encoder(obs, game)
        position = (inputs["letters"] > 0).sum((1, 2)).clamp_max(TOKENS - 1)
        features = self.features(inputs, game).take_along_dim(position[:, None, None], 1)
        return self.outputs(features[:, 0], game), None


def _one_hot(numbers: Tensor, count: int) -> Tensor:
    """The numbers count from 1, and any other gives all zeros."""
    return numbers[..., None] == torch.arange(1, count + 1, device=numbers.device)
