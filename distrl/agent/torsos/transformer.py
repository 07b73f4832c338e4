"""The transformer (Vaswani et al. 2017) that Wordle, chess and the robot share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from distrl import plugins
from distrl.config.schema import Network

_WIDTH_UNIT = 64  # what `network.width` multiplies


class Transformer(nn.Module):
    """Pre-normalised attention layers, from (B, tokens, width) to the same shape.

    If it is `causal`, a token sees only itself and those before it. It knows nothing of positions,
    so they must be part of its inputs. With `recompute`, the backward pass works out each layer's
    activations again (gradient checkpointing), which saves most of their memory.
    """

    def __init__(
        self, width: int, depth: int, causal: bool, heads: int = 4, recompute: bool = False
    ) -> None:
        super().__init__()
        if heads < 1 or width % heads:
            raise ValueError(f"{heads} heads do not divide a width of {width}")
        if not isinstance(recompute, bool):
            raise ValueError("recompute must be true or false")
        self.width, self._recompute = width, recompute
        self.layers = nn.Sequential(*(_Layer(width, heads, causal) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        """Each token's features."""
        if not (self._recompute and torch.is_grad_enabled()):
            return self.norm(self.layers(tokens))
        for layer in self.layers:
            tokens = checkpoint(layer, tokens, use_reentrant=False, preserve_rng_state=False)
        return self.norm(tokens)


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self._heads, self._causal = heads, causal
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self._heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind()
        attended = _attend(query, key, value, self._causal)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.mlp_norm(x))))


def _attend(query: Tensor, key: Tensor, value: Tensor, causal: bool) -> Tensor:
    """Scaled dot-product attention, over (B, heads, tokens, size) tensors."""
    if not (query.is_cpu and query.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(query, key, value, is_causal=causal)
    # With its backward pass, the CPU's fused kernel takes 3 to 8 times as long as this.
    scores = query @ key.mT * query.shape[-1] ** -0.5
    if causal:
        scores = scores + scores.new_full(scores.shape[-2:], -torch.inf).triu(1)
    return scores.softmax(-1) @ value


def make_transformer(config: Network, causal: bool) -> Transformer:
    """The transformer that the settings describe, or the user's torso with the same arguments."""
    sizes = _WIDTH_UNIT * config.width, config.depth, causal
    ours = {"transformer": Transformer}
    return plugins.call("network.kind", str(config.kind), ours, *sizes, **config.kwargs)
