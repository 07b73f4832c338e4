"""One game's Q-function as a `torch.export` program, which runs with torch alone."""

import io

import torch
from torch import Tensor, nn

from distrl.errors import InputError
from distrl.policy import Policy


class _OneGame(nn.Module):
    """A batch of observations, as `Policy.q_values` takes them, to (B, actions)."""

    def __init__(self, policy: Policy, game: int) -> None:
        super().__init__()
        self._is_atari = policy.tasks.kind == "atari"
        self.network = policy.network and policy.network.only(game)
        if policy.network is None:
            table = policy.q_values(range(policy.tasks.size))
            self.register_buffer("table", torch.tensor(table, dtype=torch.float32))

    def forward(self, observations: Tensor) -> Tensor:
        if (network := self.network) is None:
            return self.get_buffer("table")[observations]
        game = observations.new_zeros(observations.shape[0], dtype=torch.int64)
        stacks = observations if self._is_atari else observations[:, None]
        return network.q_values(network(network.prepare(stacks, game), game), game)


def to_program(policy: Policy, game: int) -> bytes:
    tasks = policy.tasks
    example = torch.from_numpy(tasks.frames(2, 4) if tasks.kind == "atari" else tasks.frames(2))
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
