"""The interface between a learning rule and the learner."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from distrl.agent.network import QNetwork
from distrl.config.schema import Learner, Replay

# Named tensors of fixed shape, with a row for each sample, sorted by game. Every batch has `obs`
# (encoded for the torso) and `game`. A batch of n-step transitions also has `action`, `reward`,
# `discount`, `next_obs`, and `next_action`, which is -1 where it is not known. If the env says
# which actions are legal, it has `mask` and `next_mask` too. An observation of named fields is
# itself a dict of tensors.
Batch = dict[str, Any]


class LossOutput(NamedTuple):
    """A loss's result, with one number for each sample in every tensor."""

    losses: Tensor  # the learner weighs these by importance, and minimises their mean
    priorities: Tensor  # errors, at least 0, by which the samples are drawn again
    metrics: dict[str, Tensor]  # their means are logged as learner/NAME


class Loss(nn.Module):
    """A learning rule. Any parameters that it has are trained and saved with the network's.

    On a GPU it is compiled and recorded as a CUDA graph, so it must keep shapes fixed and read no
    tensor on the host.
    """

    needs_target = True  # if not, the learner keeps no target network
    # Whether each sample's loss depends on that sample alone, and on no random number. Threads
    # can then share a batch. A subclass must say so again.
    is_per_sample = False
    histograms: ClassVar[Mapping[str, str]] = {}  # by tag, the metrics to log as histograms too
    reads_cql = False  # whether it has a conservative term, which `learner.cql` weighs
    interval = 0  # if set, `on_interval` is called after every this many updates
    settings = Learner()  # the run's, from just before `setup`
    gamma = Replay().gamma  # the run's discount, likewise

    def setup(self, online: QNetwork) -> None:
        """Makes any parameters whose sizes depend on the network. It is called once."""

    def on_interval(self, online: QNetwork, target: QNetwork) -> None:
        """Changes weights in place, between updates. It is not compiled, and has no gradients."""

    def forward(self, online: QNetwork, target: QNetwork, batch: Batch) -> LossOutput:
        """Works out the loss. Without `needs_target`, `target` is the online network."""
        raise NotImplementedError


def of_action(outputs: Tensor, action: Tensor) -> Tensor:
    """Picks each row's action: (B, A, W) outputs to (B, W)."""
    return outputs.gather(1, action[:, None, None].expand(-1, 1, outputs.shape[2])).squeeze(1)
