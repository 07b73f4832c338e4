"""Conservative Q-learning (Kumar et al. 2020)."""

from distrl.agent.losses.loss import Batch, Loss, LossOutput
from distrl.agent.losses.q_learning import QLearning
from distrl.agent.network import QNetwork


class Conservative(Loss):
    """Adds weight * (logsumexp_a Q(s, a) - Q(s, logged action)) to a TD loss."""

    is_per_sample = True
    histograms = QLearning.histograms

    def __init__(self, td: QLearning, weight: float) -> None:
        super().__init__()
        self.td, self.weight = td, weight

    def forward(self, online: QNetwork, target: QNetwork, batch: Batch) -> LossOutput:
        """The TD loss plus the penalty."""
        backup = self.td.backup(online, target, batch)
        outputs = online(batch["obs"], batch["game"])
        result = self.td.against(backup, online, outputs, batch)
        q = online.q_values(outputs, batch["game"])
        penalty = q.logsumexp(1) - q.gather(1, batch["action"][:, None])[:, 0]
        return result._replace(losses=result.losses + self.weight * penalty)
