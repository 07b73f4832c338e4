"""One game's greedy policy as an RLlib `RLModule`."""

import io
from pathlib import Path
from typing import Any

import torch
from gymnasium import spaces
from ray.rllib.core import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule

from distrl.tasks.task import Task


class GreedyModule(TorchRLModule):
    """Plays the `torch.export` program in its `model_config`."""

    model_config: dict[str, Any]

    def setup(self) -> None:
        """Loads the program."""
        program = torch.export.load(io.BytesIO(self.model_config["program"]))
        self.q_values = torch.export.unflatten(program)  # `program.module()` refuses `eval()`

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        observations = _tensors(self.observation_space, batch[Columns.OBS])
        if isinstance(output := self.q_values(observations), dict):
            return {Columns.ACTIONS: output["actions"], "q_values": output["q_values"]}
        return {Columns.ACTIONS: output.argmax(-1), "q_values": output}


def _tensors(space: Any, batch: Any) -> Any:
    """The batch as tensors of the space's own types, in the space's own order."""
    if isinstance(space, spaces.Dict):
        return {key: _tensors(part, batch[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_tensors(part, each) for part, each in zip(space, batch, strict=True))
    return torch.as_tensor(batch).to(getattr(torch, space.dtype.name))


def save_module(program: bytes, task: Task, game: int, out: Path) -> None:
    """Saves a `GreedyModule` that plays this program into the folder `out`."""
    own = task.own_spaces(game)
    module = GreedyModule(
        observation_space=own.observation.to_gymnasium(),
        action_space=spaces.Discrete(task.spec.actions[game], start=own.first_action),
        model_config={"program": program},
    )
    module.save_to_path(out.absolute())
