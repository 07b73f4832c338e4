"""Munchausen targets (Vieillard et al. 2020): learner.loss=examples.munchausen:Munchausen"""

import torch

import distrl


class Munchausen(distrl.QLearning):
    """Adds the log-probability of the action to its reward, and bootstraps from a soft maximum."""

    is_per_sample = True

    def __init__(self, alpha=0.9, temperature=0.03):
        super().__init__()
        self.alpha, self.temperature = alpha, temperature

    def soft_maximum(self, q):
        return self.temperature * (q / self.temperature).logsumexp(1)

    @torch.no_grad()
    def backup(self, online, target, batch):
        game, action = batch["game"], batch["action"]
        q = target.q_values(target(batch["obs"], game), game, batch.get("mask"))
        log_policy = q.gather(1, action[:, None])[:, 0] - self.soft_maximum(q)  # times temperature
        reward = batch["reward"] / online.unit(game) + self.alpha * log_policy.clamp_min(-1)

        next_outputs = target(batch["next_obs"], game)
        next_q = target.q_values(next_outputs, game, batch.get("next_mask"))
        best = next_outputs[torch.arange(len(game), device=game.device), next_q.argmax(1)]
        # The soft maximum's excess joins the reward, so that C51 can shift the best histogram.
        reward += batch["discount"] * (self.soft_maximum(next_q) - next_q.amax(1))
        value = reward + batch["discount"] * next_q.amax(1)
        return distrl.Backup(reward, batch["discount"], best, value)
