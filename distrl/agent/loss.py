"""The n-step Q-learning loss, at fixed shapes and with no host reads, so that it compiles."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from distrl.agent.heads import Backup
from distrl.agent.network import QNetwork


class Batch(NamedTuple):
    frames: Tensor  # (B, window, *frame): the observation, then what the next one adds
    steps: Tensor  # (B,)
    game: Tensor  # (B,)
    action: Tensor  # (B,)
    next_action: Tensor  # (B,) -1 if it is not known
    reward: Tensor  # (B,)
    discount: Tensor  # (B,)
    weight: Tensor  # (B,)


class Rules(NamedTuple):
    double: bool  # van Hasselt et al. 2016
    sarsa: bool
    cql: float  # Kumar et al. 2020


class Prepared(NamedTuple):
    """The part of an update that does not depend on the online weights, and so can run ahead."""

    now: Tensor  # the torso's input
    later: Tensor  # the same, `steps` on
    target_outputs: Tensor  # (B, A, W) for `later`


class Losses(NamedTuple):
    loss: Tensor  # () weighted mean
    errors: Tensor  # (B,) absolute TD errors
    q: Tensor  # (B,) of the actions taken
    clamped: Tensor  # () share of targets outside the head's range


def observations(batch: Batch, history: int) -> tuple[Tensor, Tensor]:
    """Each sample's observation and its next one, both (B, H, *frame)."""
    size, window = batch.frames.shape[:2]
    first = torch.arange(size, device=batch.steps.device) * window + batch.steps.clamp_max(history)
    rows = first[:, None] + torch.arange(history, device=first.device)
    following = batch.frames.flatten(0, 1).index_select(0, rows.flatten())
    return batch.frames[:, :history], following.unflatten(0, (size, history))


@torch.no_grad()
def prepare(target: QNetwork, batch: Batch) -> Prepared:
    batch = batch._replace(frames=target.shrunk(batch.frames))  # once, for both observations
    now, later = (target.prepare(o, batch.game) for o in observations(batch, target.tasks.history))
    return Prepared(now, later, target(later, batch.game))


def td_losses(
    online: QNetwork,
    forward: Callable[[Tensor, Tensor], Tensor],
    rules: Rules,
    batch: Batch,
    prepared: Prepared,
) -> Losses:
    """`forward` is `online`, or its data-parallel wrapper."""
    head, game = online.head, batch.game
    with torch.no_grad():
        choosing = online(prepared.later, game) if rules.double else prepared.target_outputs
        following = online.q_values(choosing, game).argmax(1)
        if rules.sarsa:
            following = batch.next_action.where(batch.next_action >= 0, following)
        ahead = _of_action(prepared.target_outputs, following)
        y = batch.reward + batch.discount * head.value(ahead)

    outputs = forward(prepared.now, game)
    taken = _of_action(outputs, batch.action)
    loss = head.loss(taken, Backup(batch.reward, batch.discount, ahead, y))
    if rules.cql:
        loss = loss + rules.cql * (online.q_values(outputs, game).logsumexp(1) - head.value(taken))
    q = head.value(taken.detach())
    # Against the clamped target, or an unreachable one would keep top priority for ever.
    reachable = y.clamp(head.v_min, head.v_max)
    clamped = (reachable != y).float().mean()
    return Losses((loss * batch.weight).mean(), (reachable - q).abs(), q, clamped)


def _of_action(outputs: Tensor, action: Tensor) -> Tensor:
    return outputs.gather(1, action[:, None, None].expand(-1, 1, outputs.shape[2])).squeeze(1)
