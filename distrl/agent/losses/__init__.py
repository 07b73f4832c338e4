"""Losses: what the learner minimises on a batch."""

from collections.abc import Callable

from distrl import plugins
from distrl.agent.losses import chess, robot, wordle
from distrl.agent.losses.loss import Batch, Loss, LossOutput
from distrl.agent.losses.q_learning import QLearning, Sarsa
from distrl.agent.network import QNetwork
from distrl.config.schema import Learner
from distrl.errors import InputError

__all__ = ["Batch", "Loss", "LossOutput", "make_loss"]

# For each task's default loss, the losses that take the same batches.
LOSSES: dict[str, dict[str, Callable[..., Loss]]] = {
    "q_learning": {"q_learning": QLearning, "sarsa": Sarsa},
    "token_q_learning": {
        "token_q_learning": wordle.TokenQLearning,
        "cloning": wordle.Cloning,
        "filtered_cloning": wordle.FilteredCloning,
    },
    "q_transformer": {"q_transformer": robot.QTransformer, "cloning": robot.Cloning},
    "distillation": {
        "distillation": chess.Distillation,
        "sampled_distillation": chess.SampledDistillation,
    },
}


def make_loss(config: Learner, default: str, online: QNetwork, gamma: float = Loss.gamma) -> Loss:
    """The loss that `learner.loss` names, or else the task's `default`, set up for the network."""
    name = config.loss or default
    if config.targets == "sarsa":
        if name not in LOSSES["q_learning"]:
            raise InputError(f"learner.targets=sarsa does not go with the loss {name}")
        name = "sarsa"
    loss = plugins.call("learner.loss", name, LOSSES[default], **config.loss_kwargs)
    if not isinstance(loss, Loss):
        raise InputError(f"learner.loss={name} must make a distrl.Loss")
    if config.cql and not loss.reads_cql:
        raise InputError(f"the loss {name} has no conservative term; set learner.cql=0")
    loss.settings, loss.gamma = config, gamma
    loss.setup(online)
    return loss
