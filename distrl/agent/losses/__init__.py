"""Losses: what the learner minimises on a batch."""

from distrl.agent.losses.conservative import Conservative
from distrl.agent.losses.loss import Batch, Loss, LossOutput
from distrl.agent.losses.q_learning import QLearning, Sarsa
from distrl.config.schema import Learner

__all__ = ["Batch", "Loss", "LossOutput", "make_loss"]

LOSSES = {"q_learning": QLearning, "sarsa": Sarsa}


def make_loss(config: Learner, default: str) -> Loss:
    """The task's `default` loss, as `learner.targets` and `learner.cql` change it."""
    loss = LOSSES["sarsa" if config.targets == "sarsa" else default](config.double)
    return Conservative(loss, config.cql) if config.cql else loss
