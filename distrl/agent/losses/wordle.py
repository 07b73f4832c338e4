"""Wordle's losses: Q-learning with one letter as an action, and two kinds of behaviour cloning.

A sample is a whole game, and its loss is the sum over its letters, divided by 30.
"""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from distrl.agent.heads import Backup, ValueHead
from distrl.agent.losses.loss import Batch, Loss, LossOutput, of_action
from distrl.agent.network import QNetwork
from distrl.tasks.wordle.rules import ALPHABET, GREEN, MISS_REWARD, TURNS, WORD_LENGTH

_TEMPERATURE = 0.25


class Steps(NamedTuple):
    """Whole games as steps of one letter each. Every tensor is (B, 30)."""

    action: Tensor
    is_played: Tensor  # false after the game's end
    reward: Tensor
    discount: Tensor  # 1 within a guess, gamma after it, and 0 at the game's end

    @classmethod
    def of(cls, batch: Batch, gamma: float = 1) -> Self:
        """Reads the steps off a batch's boards."""
        letters, colours = batch["obs"]["letters"].flatten(1), batch["obs"]["colours"]
        is_played = letters > 0
        place = torch.arange(TURNS * WORD_LENGTH, device=letters.device) % WORD_LENGTH
        ends_guess = is_played & (place == WORD_LENGTH - 1)
        is_miss = (colours != GREEN).any(2).repeat_interleave(WORD_LENGTH, 1)
        reward = torch.where(ends_guess & is_miss, MISS_REWARD, 0)
        goes_on = F.pad(is_played[:, 1:], (0, 1))
        discount = torch.where(ends_guess, float(gamma), 1.0).where(goes_on, 0)
        return cls((letters.long() - 1).clamp(0, len(ALPHABET) - 1), is_played, reward, discount)

    def logged(self, values: Tensor) -> Tensor:
        """From (B, 30, 26) values to the (B, 30) values of the letters that were played."""
        return values.gather(2, self.action[..., None])[..., 0]

    def total(self, values: Tensor) -> Tensor:
        """Each game's sum of (B, 30) values over its letters, divided by 30."""
        return values.where(self.is_played, 0).mean(1)

    def mean(self, values: Tensor) -> Tensor:
        """Each game's mean of (B, 30) values over its letters."""
        return values.where(self.is_played, 0).sum(1) / self.is_played.sum(1).clamp_min(1)


class _LetterLoss(Loss):
    """A loss that reads the letters' Q / `temperature` as logits."""

    # Cloning is the CQL term alone, so it accepts the preset's weight for that, and ignores it.
    reads_cql = True

    def __init__(self, temperature: float = _TEMPERATURE) -> None:
        super().__init__()
        if not temperature > 0:
            raise ValueError("the temperature must be above 0")
        self.temperature = temperature

    def cross_entropy(self, q: Tensor, steps: Steps) -> Tensor:
        """From (B, 30, 26) Q-values to each logged letter's (B, 30) cross-entropy."""
        return -steps.logged((q / self.temperature).log_softmax(2))


class Cloning(_LetterLoss):
    """Behaviour cloning: the cross-entropy to the logged letter, with Q / temperature as logits.

    The greedy letter is then the one that the data most often has, and Q is no longer a return.
    """

    needs_target = False
    is_per_sample = True

    def forward(self, online: QNetwork, target: QNetwork, batch: Batch) -> LossOutput:
        """The cross-entropy over each game's letters."""
        steps, q = Steps.of(batch), online.head.value(online(batch["obs"], batch["game"]))
        cross_entropy = self.cross_entropy(q, steps)
        mean = steps.mean(cross_entropy)
        return LossOutput(steps.total(cross_entropy), mean, {"cross_entropy": mean})


class FilteredCloning(Cloning):
    """Behaviour cloning of only the games whose return is at least `least_return`."""

    is_per_sample = True

    def __init__(self, least_return: float = -2, temperature: float = _TEMPERATURE) -> None:
        super().__init__(temperature)
        if not least_return <= 0:
            raise ValueError("no game has a return above 0, so least_return must be 0 or less")
        self._least_return = least_return

    def forward(self, online: QNetwork, target: QNetwork, batch: Batch) -> LossOutput:
        """Other games have no loss and no priority, so a prioritised replay stops drawing them."""
        losses, _, metrics = super().forward(online, target, batch)
        is_kept = Steps.of(batch).reward.sum(1) >= self._least_return
        kept = is_kept.float()
        return LossOutput(losses.where(is_kept, 0), kept, metrics | {"kept_share": kept})


class TokenQLearning(_LetterLoss):
    """Trains each letter's Q towards reward + discount * Q_target(next position, best letter).

    With `multi_step`, a letter takes the next letter's target if that letter is the best one and
    in the same guess, as in the Q(lambda) of Watkins 1989. The values converge to the same ones,
    but a guess's outcome need not pass back through five estimates.

    `learner.cql` weighs the penalty T * logsumexp(Q / T) - Q(logged letter) of Kumar et al. 2020,
    which is the temperature T times the cloning loss. `learner.double` is as in `QLearning`.
    """

    is_per_sample = True
    histograms: ClassVar[Mapping[str, str]] = {"q_values": "q", "td_errors": "td_error"}

    def __init__(self, temperature: float = _TEMPERATURE, multi_step: bool = True) -> None:
        super().__init__(temperature)
        if not isinstance(multi_step, bool):
            raise ValueError("multi_step must be true or false")
        self._multi_step = multi_step

    def setup(self, online: QNetwork) -> None:
        """A target network that is copied after every update is the online one, and is left out."""
        self.needs_target = self.settings.target_updates > 1

    def forward(self, online: QNetwork, target: QNetwork, batch: Batch) -> LossOutput:
        """The head's loss against each letter's backup, plus the CQL term."""
        head, steps = online.head, Steps.of(batch, self.gamma)
        outputs = online(batch["obs"], batch["game"])
        q = head.value(outputs)
        with torch.no_grad():
            targets = target(batch["obs"], batch["game"]) if self.needs_target else outputs.detach()
            best = (q if self.settings.double else head.value(targets)).argmax(2)
            backup, logged_q = self._backup(head, steps, targets, best), steps.logged(q)
            errors = (backup.value.clamp(head.v_min, head.v_max).view_as(logged_q) - logged_q).abs()
        logged = of_action(outputs.flatten(0, 1), steps.action.flatten())
        cross_entropy = self.cross_entropy(q, steps)
        penalty = self.settings.cql * self.temperature * cross_entropy
        metrics = {"q": logged_q, "td_error": errors, "cross_entropy": cross_entropy}
        metrics = {name: steps.mean(values) for name, values in metrics.items()}
        losses = steps.total(head.loss(logged, backup).view_as(penalty) + penalty)
        return LossOutput(losses, metrics["td_error"], metrics)

    def _backup(self, head: ValueHead, steps: Steps, targets: Tensor, best: Tensor) -> Backup:
        """A row for each of the batch's B * 30 letters, given the (B, 30) best ones."""
        # A game's last letter has a discount of 0, so the next game's first does it no harm.
        next_outputs = of_action(targets.flatten(0, 1), best.flatten()).roll(-1, 0)
        reward, discount = steps.reward.flatten(), steps.discount.flatten()
        backup = Backup(
            reward, discount, next_outputs, reward + discount * head.value(next_outputs)
        )
        if not self._multi_step:
            return backup
        row = torch.arange(len(reward), device=reward.device)
        is_next_best = (steps.action == best).flatten().roll(-1)
        takes_next = is_next_best & (row % WORD_LENGTH < WORD_LENGTH - 1)
        for _ in range(WORD_LENGTH - 1):
            row = row.roll(-1).where(takes_next, row)
        return Backup(*(part[row] for part in backup))
