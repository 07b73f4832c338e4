"""Distillation of a chess engine's action values, with any value head."""

from collections.abc import Mapping
from typing import ClassVar, cast

import torch
from torch import Tensor

from distrl.agent.heads import Backup, ValueHead
from distrl.agent.losses.loss import Batch, Loss, LossOutput
from distrl.agent.network import QNetwork
from distrl.agent.networks.chess import ChessNetwork


class Distillation(Loss):
    """Trains the value Q of every labelled move of a position towards the teacher's.

    With p = softmax(Q / temperature) over those moves, a position's loss is

        sum_a ((1 - focus) / moves + focus * p_a) * head_loss_a  -  ranking * log p_best.

    So `focus` weighs the moves that the network would play, whose errors are the ones that lose
    games, and `ranking` asks that the teacher's best move come out on top.
    """

    needs_target, is_per_sample = False, True
    histograms: ClassVar[Mapping[str, str]] = {"q_values": "q"}

    def __init__(self, focus: float = 0, ranking: float = 0, temperature: float = 0.05) -> None:
        super().__init__()
        if not (0 <= focus <= 1 and 0 <= ranking <= 1e6 and 1e-4 <= temperature <= 1e6):
            raise ValueError("it needs 0 <= focus <= 1, ranking >= 0 and temperature >= 0.0001")
        self._focus, self._ranking, self._temperature = focus, ranking, temperature

    def forward(self, online: QNetwork, target: QNetwork, batch: Batch) -> LossOutput:
        """The priority is the weighted error of the values."""
        obs, values = batch["obs"], batch["obs"]["values"].float()
        slots = values.shape[1]
        counts = obs["move_count"].clamp(1, slots)[:, None]
        is_labelled = torch.arange(slots, device=values.device) < counts
        actions = obs["moves"][:, :slots]  # the teacher's best move is the first
        outputs = cast(ChessNetwork, online).move_outputs(obs, actions, batch["game"])
        q = online.head.value(outputs)
        log_p = (q / self._temperature).where(is_labelled, -torch.inf).log_softmax(1)
        even = torch.where(is_labelled, 1 / counts, 0)
        weights = even.lerp(log_p.detach().exp(), self._focus)
        losses = (weights * _head_losses(online.head, outputs, values)).sum(1)
        errors = (weights * (q - values).abs()).sum(1)
        chosen = log_p.argmax(1, keepdim=True)
        metrics = {"q": q.gather(1, chosen)[:, 0], "value_error": errors}
        metrics["agreement"] = (chosen[:, 0] == 0).float()
        return LossOutput(losses - self._ranking * log_p[:, 0], errors, metrics)


class SampledDistillation(Loss):
    """The loss of Ruoss et al. 2024: a sample is one position and a random one of its moves."""

    needs_target = False
    histograms: ClassVar[Mapping[str, str]] = {"q_values": "q"}

    def forward(self, online: QNetwork, target: QNetwork, batch: Batch) -> LossOutput:
        """The head's loss for that move."""
        obs = batch["obs"]
        counts = obs["move_count"].clamp(1, obs["values"].shape[1])[:, None]
        slot = (torch.rand(counts.shape, device=counts.device) * counts).long()
        actions, values = obs["moves"].gather(1, slot), obs["values"].gather(1, slot).float()
        outputs = cast(ChessNetwork, online).move_outputs(obs, actions, batch["game"])
        q = online.head.value(outputs)[:, 0]
        errors = (q - values[:, 0]).abs()
        losses = _head_losses(online.head, outputs, values)[:, 0]
        return LossOutput(losses, errors, {"q": q, "value_error": errors})


def _head_losses(head: ValueHead, outputs: Tensor, values: Tensor) -> Tensor:
    """(B, M, W) outputs and (B, M) values to (B, M). A value is the reward of a last step."""
    flat, y = outputs.flatten(0, 1), values.flatten()
    return head.loss(flat, Backup(y, torch.zeros_like(y), flat.detach(), y)).view(values.shape)
