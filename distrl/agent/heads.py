"""Value heads: how W outputs stand for one action's value, and what training them costs."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from distrl import plugins
from distrl.config.schema import Head, settled
from distrl.errors import InputError


class Backup(NamedTuple):
    """What a transition says its action was worth."""

    reward: Tensor  # (B,)
    discount: Tensor  # (B,)
    outputs: Tensor  # (B, W) the target network's, for the bootstrap action
    value: Tensor  # (B,) reward + discount * value(outputs)


class ValueHead(nn.Module):
    """The interface of a head: how `width` outputs stand for a value, and their loss."""

    width: int
    v_min, v_max = -math.inf, math.inf

    def value(self, outputs: Tensor) -> Tensor:
        """The values that outputs stand for: (..., W) to (...)."""
        raise NotImplementedError

    def loss(self, outputs: Tensor, backup: Backup) -> Tensor:
        """Each sample's loss against its backup: (B, W) to (B,)."""
        raise NotImplementedError

    def initial_outputs(self) -> Tensor:
        """The (W,) outputs that an untrained network should give."""
        return torch.zeros(self.width)


class MSE(ValueHead):
    """Plain regression, as in DQN (Mnih et al. 2015)."""

    width = 1

    def value(self, outputs: Tensor) -> Tensor:
        """The one output is the value."""
        return outputs.squeeze(-1)

    def loss(self, outputs: Tensor, backup: Backup) -> Tensor:
        """The squared TD error."""
        return (self.value(outputs) - backup.value).square()


class Histogram(ValueHead):
    """Logits over fixed values, trained by cross-entropy to a `target`.

    The values are even from v_min to v_max, or with `squash`, even in asinh(value / squash): close
    together near 0, and a constant ratio apart far from it.
    """

    values: Tensor  # (W,)

    def __init__(
        self, v_min: float = -10, v_max: float = 10, bins: int = 51, squash: float = 0
    ) -> None:
        super().__init__()
        if not (-math.inf < v_min < v_max < math.inf and bins >= 2 and squash >= 0):
            name = type(self).__name__
            raise ValueError(f"{name} needs finite v_min < v_max, bins >= 2 and squash >= 0")
        self.v_min, self.v_max, self.width, self.squash = v_min, v_max, bins, squash
        self.register_buffer("values", self._unsquashed(self._grid(bins)).float(), persistent=False)

    def target(self, y: Tensor) -> Tensor:
        """The distribution to train towards: (B,) values to (B, bins) probabilities."""
        raise NotImplementedError

    def value(self, outputs: Tensor) -> Tensor:
        """The histogram's mean."""
        return (_widened(outputs).softmax(-1) * self.values.to(outputs.device)).sum(-1)

    def loss(self, outputs: Tensor, backup: Backup) -> Tensor:
        """The cross-entropy to the target distribution."""
        return _cross_entropy(outputs, self.target(backup.value))

    def initial_outputs(self) -> Tensor:
        """Equal logits for even bins, and logits that favour small values for squashed ones."""
        # With equal probabilities, noise in far squashed bins would drown the first rewards.
        if not self.squash:
            return torch.zeros(self.width)
        # A wide range is there for outliers, whose bins must not start out of reach.
        return (-1 if self.v_max > 1000 else -2) * self.values.square().log1p()

    def _clamped(self, y: Tensor) -> Tensor:
        return _widened(y).clamp(self.v_min, self.v_max)

    def _grid(self, count: int) -> Tensor:
        ends = self._squashed(torch.tensor([self.v_min, self.v_max], dtype=torch.float64))
        return torch.linspace(ends[0], ends[1], count, dtype=torch.float64)

    def _squashed(self, y: Tensor) -> Tensor:
        return (y / self.squash).asinh() if self.squash else y

    def _unsquashed(self, z: Tensor) -> Tensor:
        return self.squash * z.sinh() if self.squash else z


class HLGauss(Histogram):
    """A Gaussian around the target, cut into bins (Farebrother et al. 2024)."""

    edges: Tensor  # (W + 1,) squashed

    def __init__(
        self,
        v_min: float = -10,
        v_max: float = 10,
        bins: int = 51,
        sigma_ratio: float = 0.75,
        squash: float = 0,
    ) -> None:
        super().__init__(v_min, v_max, bins, squash)
        if not sigma_ratio > 0:
            raise ValueError("HLGauss needs sigma_ratio > 0")
        edges = self._grid(bins + 1)
        half = float(edges[1] - edges[0]) / 2
        self.sigma = sigma_ratio * 2 * half
        self.register_buffer("edges", edges.float(), persistent=False)
        # Smoothing and binning inflate the mean of sinh by exactly this factor.
        inflation = math.exp(self.sigma**2 / 2) * math.sinh(half) / half if squash else 1
        self.values = (self._unsquashed(edges[:-1] + half) / inflation).float()

    def target(self, y: Tensor) -> Tensor:
        """The Gaussian's mass in each bin: (B,) values to (B, bins) probabilities."""
        # Outside the range, the normaliser would underflow to 0.
        z = self._squashed(self._clamped(y)).unsqueeze(-1)
        cdf = torch.erf((self.edges.to(y.device) - z) / (self.sigma * math.sqrt(2)))
        return cdf.diff().clamp_min(0) / (cdf[..., -1:] - cdf[..., :1])


class OneHot(Histogram):
    """All mass on the nearest value."""

    def target(self, y: Tensor) -> Tensor:
        """(B,) values to (B, bins) probabilities."""
        distances = (self.values - self._clamped(y).unsqueeze(-1)).abs()
        return torch.zeros_like(distances).scatter_(-1, distances.argmin(-1, keepdim=True), 1)


class TwoHot(Histogram):
    """Mass on the two nearest values, so that the mean is exact (Schrittwieser et al. 2020)."""

    def target(self, y: Tensor) -> Tensor:
        """(B,) values to (B, bins) probabilities."""
        return self._spread(y.unsqueeze(-1), torch.ones_like(y).unsqueeze(-1))

    def _spread(self, points: Tensor, mass: Tensor) -> Tensor:
        """(B, K) points and their masses to (B, W)."""
        points, values = self._clamped(points), self.values
        above = torch.bucketize(points, values).clamp(1, self.width - 1)
        share = (points - values[above - 1]) / (values[above] - values[above - 1])
        spread = points.new_zeros(*points.shape[:-1], self.width)
        spread = spread.scatter_add(-1, above, mass * share)
        return spread.scatter_add(-1, above - 1, mass * (1 - share))


class C51(TwoHot):
    """The next state's whole distribution, shifted and projected (Bellemare et al. 2017)."""

    def loss(self, outputs: Tensor, backup: Backup) -> Tensor:
        """The cross-entropy to the projected distribution."""
        points = backup.reward[:, None] + backup.discount[:, None] * self.values
        return _cross_entropy(outputs, self._spread(points, backup.outputs.softmax(-1)))


class SoftmaxMSE(Histogram):
    """A histogram of which only the mean is trained: an ablation in Farebrother et al. 2024."""

    def loss(self, outputs: Tensor, backup: Backup) -> Tensor:
        """The squared TD error of the histogram's mean."""
        return (self.value(outputs) - backup.value).square()


def _range(config: Head) -> tuple[float, float, int]:
    return settled(config.v_min), settled(config.v_max), config.bins


HEADS: dict[str, Callable[[Head], ValueHead]] = {
    "hl_gauss": lambda c: HLGauss(*_range(c), c.sigma_ratio, settled(c.squash)),
    "two_hot": lambda c: TwoHot(*_range(c), settled(c.squash)),
    "one_hot": lambda c: OneHot(*_range(c), settled(c.squash)),
    "c51": lambda c: C51(*_range(c), settled(c.squash)),
    "mse": lambda c: MSE(),
    "softmax_mse": lambda c: SoftmaxMSE(*_range(c), settled(c.squash)),
}


def make_head(config: Head) -> ValueHead:
    """The head that `head.kind` names."""
    if config.kwargs and config.kind in HEADS:
        raise InputError(f"head.kwargs is for your own head; {config.kind} takes none")
    with torch.device("cpu"):  # a head computes its bins, even in a network that is only a sketch
        head = plugins.call("head.kind", config.kind, HEADS, config, **config.kwargs)
    if not (isinstance(head, ValueHead) and isinstance(getattr(head, "width", None), int)):
        raise InputError(f"head.kind={config.kind} must make a distrl.ValueHead with a width")
    if list(head.parameters()):
        raise InputError(f"head.kind={config.kind} has parameters; those belong in the torso")
    return head


def _cross_entropy(outputs: Tensor, target: Tensor) -> Tensor:
    return -(target * outputs.log_softmax(-1)).sum(-1)


def _widened(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))
