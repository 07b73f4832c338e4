"""One game's Q-function as a `torch.export` program, which runs with torch alone."""

import io
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from distrl.agent.encoders import PartsEncoder
from distrl.agent.inputs import one_hot
from distrl.errors import InputError
from distrl.policy import Policy
from distrl.tasks.gym.parts import has_mask_part
from distrl.tasks.spaces import Space
from distrl.tasks.spec import ACTION_MASK, Field


class _OneGame(nn.Module):
    """A batch of the env's own observations to (B, actions) Q-values.

    If its actions do not count from 0, `argmax` would be wrong, so it gives a dict of the
    `actions` and the `q_values`.
    """

    def __init__(self, policy: Policy, game: int) -> None:
        super().__init__()
        own = policy.task.own_spaces(game)
        self._space, self._first_action = own.observation, own.first_action
        self._layout = policy.spec.observation
        self._has_mask_part = self._layout.has_mask and has_mask_part(
            self._space, policy.spec.actions[game]
        )
        self.network = policy.network and policy.network.only(game)
        if policy.table is not None:
            self.register_buffer("table", torch.tensor(policy.table, dtype=torch.float32))

    def forward(self, observations: Any) -> Tensor | dict[str, Tensor]:
        q = self._q_values(observations)
        if self._has_mask_part:
            q = q.where(observations[ACTION_MASK] != 0, -torch.inf)
        if self._first_action:
            return {"actions": q.argmax(1) + self._first_action, "q_values": q}
        return q

    def _q_values(self, observations: Any) -> Tensor:
        leaves = self._space.leaves_of(observations)
        pairs = list(zip(self._space.leaves.values(), leaves, strict=True))
        if (network := self.network) is None:
            return self._from_table(torch.cat([_rows(*pair) for pair in pairs], 1))
        game = leaves[0].new_zeros(leaves[0].shape[0], dtype=torch.int64)
        if isinstance(network.encoder, PartsEncoder):
            parts = zip(self._layout.parts, pairs, strict=True)
            inputs = network.encoder.encode([_field(part, *pair) for part, pair in parts], game)
            return network.q_values(network(inputs, game), game) * network.unit(game)[:, None]
        if self._layout.is_image:
            return network.predict(observations, game)
        if self._space.is_state:
            return network.predict(_rows(*pairs[0]), game)
        return network.predict(torch.cat([_flat(*pair) for pair in pairs], 1)[:, None], game)

    def _from_table(self, choices: Tensor) -> Tensor:
        state = torch.zeros_like(choices[:, 0])
        for choice, count in zip(choices.unbind(1), self._layout.counts, strict=True):
            # Looked up, so that a choice out of range fails, and does not name another state.
            state = state * count + torch.arange(count).index_select(0, choice)
        return self.get_buffer("table").index_select(0, state)


def _rows(leaf: Space, batch: Tensor) -> Tensor:
    """One part of each observation as a row: its numbers, or its choices counted from 0."""
    rows = batch.unsqueeze(-1).flatten(1)
    return rows.long() - torch.tensor(leaf.starts) if leaf.kind == "discrete" else rows.float()


def _flat(leaf: Space, batch: Tensor) -> Tensor:
    """One part of each observation, flattened as Gymnasium does."""
    return one_hot(_rows(leaf, batch), leaf.counts) if leaf.counts else _rows(leaf, batch)


def _field(part: Field, leaf: Space, batch: Tensor) -> Tensor:
    """One part of each observation, as its field holds it."""
    return batch if part.is_image else _rows(leaf, batch)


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
    module = _OneGame(policy, game).to(memory_format=torch.contiguous_format)
    try:
        program = torch.export.export(module, (example,), dynamic_shapes=any_batch)
    except Exception as error:  # a user's torso may do anything
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"torch cannot export {policy.config.network.kind}: {cause}") from error
    layout = policy.spec.observation
    has_bytes = layout.is_image or any(part.dtype == "uint8" for part in layout.parts)
    takes_any_dtype = not has_bytes  # scaled frames must be refused
    for node in list(program.graph.nodes):
        node.meta.pop("stack_trace", None)  # which would name this machine's files
        if takes_any_dtype and node.target is torch.ops.aten._assert_tensor_metadata.default:
            program.graph.erase_node(node)
    torch.export.save(program, file := io.BytesIO())
    return file.getvalue()
