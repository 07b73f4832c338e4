"""Q-Transformer's loss (Chebotar et al. 2023), and behaviour cloning as its baseline."""

import math
from collections.abc import Mapping
from typing import ClassVar, cast

import torch
from torch import Tensor
from torch.nn import functional as F

from distrl.agent.heads import Backup
from distrl.agent.losses.loss import Batch, Loss, LossOutput, of_action
from distrl.agent.network import QNetwork
from distrl.agent.networks.robot import RobotNetwork
from distrl.errors import InputError
from distrl.tasks.robot.returns import DISCOUNTS, discount_weights

_LOGIT_RANGE = 30  # what cloning stretches a histogram's range of values to


class QTransformer(Loss):
    """Q-learning in which each dimension of an action is a step of its own.

    A dimension's target is the best value of the next one, in the same state, with no reward or
    discount. The last one's is the n-step reward, plus the discounted best value of the first
    dimension n steps on. Values run from 0, for the lowest possible return, to 1 for the highest.

    With `skip_dimensions`, every dimension's target is that reward plus the discounted best value
    of the last dimension n steps on, given the logged bins before it. With `monte_carlo`, no target
    is below the logged return. `learner.cql` weighs the mean loss of the bins that were not taken
    against a target of 0.
    """

    is_per_sample = reads_cql = True
    histograms: ClassVar[Mapping[str, str]] = {"q_values": "q", "td_errors": "td_error"}
    discount_weights: Tensor  # (K,)

    def __init__(self, monte_carlo: bool = True, skip_dimensions: bool = False) -> None:
        super().__init__()
        if not (isinstance(monte_carlo, bool) and isinstance(skip_dimensions, bool)):
            raise InputError("the loss's monte_carlo and skip_dimensions are true or false")
        self._monte_carlo, self._skips = monte_carlo, skip_dimensions

    def setup(self, online: QNetwork) -> None:
        """Finds the weights that give the frames' returns at the run's discount."""
        if online.scales_rewards:
            raise InputError("the robot scales its own returns; set head.scale_rewards=false")
        if self.gamma > DISCOUNTS[-1]:
            raise InputError(f"the robot's replay.gamma can be at most {DISCOUNTS[-1]}")
        weights = torch.tensor(discount_weights(self.gamma), dtype=torch.float32)
        self.register_buffer("discount_weights", weights, persistent=False)

    def forward(self, online: QNetwork, target: QNetwork, batch: Batch) -> LossOutput:
        """The mean over dimensions of the head's loss against the backup, and of the penalty."""
        online, target = cast(RobotNetwork, online), cast(RobotNetwork, target)
        head, bins = online.head, batch["obs"]["action"]
        outputs = online.dimension_outputs(batch["obs"], batch["game"])
        backup, is_floored = self.backup(online, target, outputs.detach(), batch)
        taken = of_action(outputs.flatten(0, 1), bins.flatten())
        losses = head.loss(taken, backup).view_as(bins).mean(1)
        if self.settings.cql:
            losses = losses + self.settings.cql * _penalty(online, outputs, bins)
        q = head.value(taken.detach())
        errors = (backup.value.clamp(head.v_min, head.v_max) - q).abs().view_as(bins).mean(1)
        metrics = {"q": q.view_as(bins).mean(1), "td_error": errors}
        return LossOutput(losses, errors, metrics | {"floored_share": is_floored.float().mean(1)})

    @torch.no_grad()
    def backup(
        self, online: RobotNetwork, target: RobotNetwork, outputs: Tensor, batch: Batch
    ) -> tuple[Backup, Tensor]:
        """The backups of all B x D dimensions, and (B, D) whether the logged return is the target.

        `outputs` are the online network's, for the batch's `obs`.
        """
        low, high = (online.encoder.return_range[0] * self.discount_weights).sum(-1)
        discount = batch["discount"][:, None]
        # So that (value - low) / (high - low) obeys the Bellman equation, at terminal states too.
        reward = (batch["reward"][:, None] - (1 - discount) * low) / (high - low)
        if not self._skips:  # the dimensions before the last have no reward and no discount
            earlier = online.dimensions - 1, 0
            reward, discount = F.pad(reward, earlier), F.pad(discount, earlier, value=1)
        next_outputs = choosing = self._next_outputs(target, batch)
        if self.settings.double:
            choosing = self._next_outputs(online, batch, outputs)
        best = online.head.value(choosing).argmax(-1)
        chosen = of_action(next_outputs.flatten(0, 1), best.flatten()).unflatten(0, best.shape)
        chosen = chosen.expand(-1, online.dimensions, -1)
        value = reward + discount * online.head.value(chosen)

        logged = (batch["obs"]["returns"] * self.discount_weights).sum(-1, keepdim=True)
        floor = (logged - low) / (high - low)
        is_floored = (floor > value) & self._monte_carlo
        reward, discount = floor.where(is_floored, reward), discount.where(~is_floored, 0)
        parts = reward, discount, chosen, floor.where(is_floored, value)
        return Backup(*(part.flatten(0, 1) for part in parts)), is_floored

    def _next_outputs(
        self, network: RobotNetwork, batch: Batch, own: Tensor | None = None
    ) -> Tensor:
        """The outputs that each dimension bootstraps from, as (B, D, bins, W), or if all share
        them, as (B, 1, bins, W). `own` are the network's outputs for `obs`, if they are known.
        """
        next_obs, game = batch["next_obs"], batch["game"]
        if self._skips:  # an episode's last frame has no logged bins, so it gives the first one's
            outputs = network.dimension_outputs(next_obs, game)
            return network.next_dimension(outputs, next_obs)[:, None]
        own = network.dimension_outputs(batch["obs"], game) if own is None else own
        return torch.cat([own[:, 1:], network.dimension_outputs(next_obs, game, dimensions=1)], 1)


def _penalty(online: RobotNetwork, outputs: Tensor, bins: Tensor) -> Tensor:
    """Each sample's mean loss against a value of 0, over the bins that it did not take.

    For MSE this is the paper's Q squared. For a histogram it is a cross-entropy, whose minimum has
    the same mean.
    """
    zero = outputs.new_zeros(1)  # one row, which broadcasts, since all rows' targets are the same
    nothing = Backup(zero, zero, outputs.new_zeros(1, outputs.shape[-1]), zero)
    losses = online.head.loss(outputs.flatten(0, 2), nothing).view(outputs.shape[:3])
    return losses.scatter(2, bins[..., None], 0).sum(2).mean(1) / (online.bins - 1)


class Cloning(Loss):
    """The cross-entropy of each logged bin, given those before it, whatever came of the action.

    The bins' values are their logits, so the greedy action is the likeliest bin of each dimension.
    """

    is_per_sample = True
    needs_target = False
    reads_cql = True  # it has no use for the weight, but a preset's must not stand in its way

    def forward(self, online: QNetwork, target: QNetwork, batch: Batch) -> LossOutput:
        """The mean over dimensions of the cross-entropy."""
        bins = batch["obs"]["action"]
        outputs = cast(RobotNetwork, online).dimension_outputs(batch["obs"], batch["game"])
        head, logits = online.head, online.head.value(outputs)
        if math.isfinite(head.v_max - head.v_min):
            logits = logits * (_LOGIT_RANGE / (head.v_max - head.v_min))
        losses = F.cross_entropy(logits.mT, bins, reduction="none").mean(1)
        accuracy = (logits.argmax(-1) == bins).float().mean(1)
        return LossOutput(losses, losses.detach(), {"accuracy": accuracy})
