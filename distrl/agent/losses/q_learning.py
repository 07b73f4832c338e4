"""n-step Q-learning and SARSA, with any value head."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor

from distrl.agent.heads import Backup
from distrl.agent.losses.loss import Batch, Loss, LossOutput, of_action
from distrl.agent.network import QNetwork


class QLearning(Loss):
    """Trains Q(s, a) towards y = reward + discount * Q_target(s', argmax_a' Q(s', a')).

    With `learner.double`, the online network picks a' (van Hasselt et al. 2016); else the target
    does. `learner.cql` weighs the penalty logsumexp_a Q(s, a) - Q(s, a) of Kumar et al. 2020.
    """

    is_per_sample = reads_cql = True
    histograms: ClassVar[Mapping[str, str]] = {"q_values": "q", "td_errors": "td_error"}

    def forward(self, online: QNetwork, target: QNetwork, batch: Batch) -> LossOutput:
        """The head's loss against the backup."""
        backup = self.backup(online, target, batch)
        return self.against(backup, online, online(batch["obs"], batch["game"]), batch)

    @torch.no_grad()
    def backup(self, online: QNetwork, target: QNetwork, batch: Batch) -> Backup:
        """What each transition says that its action was worth."""
        next_outputs = target(batch["next_obs"], batch["game"])
        chosen = of_action(next_outputs, self.next_action(online, next_outputs, batch))
        reward = batch["reward"] / online.unit(batch["game"])
        y = reward + batch["discount"] * online.head.value(chosen)
        return Backup(reward, batch["discount"], chosen, y)

    def next_action(self, online: QNetwork, next_outputs: Tensor, batch: Batch) -> Tensor:
        """The action to bootstrap from. `next_outputs` are the target network's."""
        outputs = online(batch["next_obs"], batch["game"]) if self.settings.double else next_outputs
        return online.q_values(outputs, batch["game"], batch.get("next_mask")).argmax(1)

    def against(
        self, backup: Backup, online: QNetwork, outputs: Tensor, batch: Batch
    ) -> LossOutput:
        """The loss of the online network's (B, A, W) `outputs`, given the backup."""
        head, taken = online.head, of_action(outputs, batch["action"])
        q = head.value(taken.detach())
        # Against the clamped target, or an unreachable one would keep top priority for ever.
        reachable = backup.value.clamp(head.v_min, head.v_max)
        errors = (reachable - q).abs()
        unit, clamped = online.unit(batch["game"]), (reachable != backup.value).float()
        metrics = {"q": q * unit, "td_error": errors * unit, "clamped_share": clamped}
        losses = head.loss(taken, backup)
        if self.settings.cql:
            values = online.q_values(outputs, batch["game"], batch.get("mask"))
            penalty = values.logsumexp(1) - values.gather(1, batch["action"][:, None])[:, 0]
            losses = losses + self.settings.cql * penalty
        return LossOutput(losses, errors, metrics)


class Sarsa(QLearning):
    """Bootstraps from the action that was really taken next, and so learns that policy's values."""

    is_per_sample = True

    def next_action(self, online: QNetwork, next_outputs: Tensor, batch: Batch) -> Tensor:
        """The logged action, or after a time limit, where there is none, the greedy one."""
        logged = batch["next_action"]
        return logged.where(logged >= 0, super().next_action(online, next_outputs, batch))
