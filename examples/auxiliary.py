"""An auxiliary loss with parameters of its own: learner.loss=examples.auxiliary:PredictsReward"""

from torch import nn

import distrl


class PredictsReward(distrl.QLearning):
    """Q-learning, while the same features also predict the n-step reward."""

    is_per_sample = True

    def __init__(self, weight=1.0):
        super().__init__()
        self.weight = weight

    def setup(self, online):
        self.predictor = nn.Linear(online.feature_size, 1)

    def forward(self, online, target, batch):
        backup = self.backup(online, target, batch)
        features = online.features(batch["obs"], batch["game"])
        td = self.against(backup, online, online.outputs(features, batch["game"]), batch)
        error = (self.predictor(features)[:, 0] - backup.reward).square()
        metrics = td.metrics | {"reward_error": error}  # logged as learner/reward_error
        return distrl.LossOutput(td.losses + self.weight * error, td.priorities, metrics)
