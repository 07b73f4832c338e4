"""One game's Q-function as a `torch.export` program, which runs with torch alone."""

import io

import numpy as np
import torch
from torch import Tensor, nn

from distrl.errors import InputError
from distrl.policy import Policy


class _OneGame(nn.Module):
    """A batch of observations, as `Policy.q_values` takes them, to (B, actions)."""

    def __init__(self, policy: Policy, game: int) -> None:
        super().__init__()
        self._is_stacked = policy.spec.observation.history > 1
        self.network = policy.network and policy.network.only(game)
        if policy.network is None:
            table = policy.q_values(range(policy.spec.size))
            self.register_buffer("table", torch.tensor(table, dtype=torch.float32))

    def forward(self, observations: Tensor) -> Tensor:
        if (network := self.network) is None:
            return self.get_buffer("table")[observations]
        game = observations.new_zeros(observations.shape[0], dtype=torch.int64)
        stacks = observations if self._is_stacked else observations[:, None]
        return network.predict(stacks, game)


def to_program(policy: Policy, game: int) -> bytes:
    """The bytes of a .pt2 file that gives this game's Q-values for a batch of any size."""
    space = policy.task.observation_space()
    example = torch.from_numpy(np.zeros((2, *(space.shape or ())), space.dtype))
    any_batch = {"observations": {0: torch.export.Dim.DYNAMIC}}
    # torch saves channels-last weights only with a warning.
    module = _OneGame(policy, game).to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    try:
        program = torch.export.export(module, (example,), dynamic_shapes=any_batch)
    except Exception as error:  # a user's torso may do anything
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"torch cannot export {policy.config.network.kind}: {cause}") from error
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # which would name this machine's files
    torch.export.save(program, file := io.BytesIO())
    return file.getvalue()
