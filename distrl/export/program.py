"""One game's Q-function as a `torch.export` program, which runs with torch alone."""

import io
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils import _pytree as pytree

from distrl.errors import InputError
from distrl.policy import Policy
from distrl.tasks.spaces import Space


class _OneGame(nn.Module):
    """A batch of the env's own observations to (B, actions) Q-values.

    If its actions do not count from 0, `argmax` would be wrong, so it gives a dict of the
    `actions` and the `q_values`.
    """

    def __init__(self, policy: Policy, game: int) -> None:
        super().__init__()
        own = policy.task.own_spaces(game)
        self._space, self._first_action = own.observation, own.first_action
        self._is_stacked = policy.spec.observation.history > 1
        self.network = policy.network and policy.network.only(game)
        if policy.network is None:
            first = self._space.starts[0]
            table = policy.q_values(range(first, first + policy.spec.size))
            self.register_buffer("table", torch.tensor(table, dtype=torch.float32))

    def forward(self, observations: Any) -> Tensor | dict[str, Tensor]:
        q = self._q_values(observations)
        if self._first_action:
            return {"actions": q.argmax(1) + self._first_action, "q_values": q}
        return q

    def _q_values(self, observations: Any) -> Tensor:
        if self._is_stacked:
            stacks = observations
        elif self._space.is_state:
            stacks = (observations.long() - self._space.starts[0])[:, None]
        else:
            stacks = _flatten(self._space, observations)[:, None]
        if (network := self.network) is None:
            # Plain indexing would take a state below the first for one near the last.
            return self.get_buffer("table").index_select(0, stacks[:, 0])
        return network.predict(stacks, stacks.new_zeros(stacks.shape[0], dtype=torch.int64))


def _flatten(space: Space, batch: Any) -> Tensor:
    """Flattens each observation as Gymnasium does."""
    if space.parts:
        members = zip(space.parts, space.split(batch), strict=True)
        return torch.cat([_flatten(part, member) for part, member in members], dim=1)
    rows = batch.unsqueeze(-1).flatten(1)
    if space.kind != "discrete":
        return rows.float()
    choices = zip(rows.long().unbind(1), space.starts, space.counts, strict=True)
    return torch.cat([F.one_hot(each - start, count) for each, start, count in choices], 1).float()


def _example(space: Space) -> Any:
    if space.parts:
        return space.join([_example(part) for part in space.parts])
    if space.kind == "discrete":
        return torch.tensor([space.starts] * 2).reshape(2, *space.shape)
    return torch.zeros(2, *space.shape, dtype=getattr(torch, space.dtype))


def to_program(policy: Policy, game: int) -> bytes:
    """The bytes of a .pt2 file that plays this game, for a batch of any size."""
    example = _example(policy.task.own_spaces(game).observation)
    any_batch = (pytree.tree_map(lambda _: {0: torch.export.Dim.DYNAMIC}, example),)
    # torch saves channels-last weights only with a warning.
    module = _OneGame(policy, game).to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    try:
        program = torch.export.export(module, (example,), dynamic_shapes=any_batch)
    except Exception as error:  # a user's torso may do anything
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"torch cannot export {policy.config.network.kind}: {cause}") from error
    takes_any_dtype = not policy.spec.observation.is_image  # scaled frames must be refused
    for node in list(program.graph.nodes):
        node.meta.pop("stack_trace", None)  # which would name this machine's files
        if takes_any_dtype and node.target is torch.ops.aten._assert_tensor_metadata.default:
            program.graph.erase_node(node)
    torch.export.save(program, file := io.BytesIO())
    return file.getvalue()
