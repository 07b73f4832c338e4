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
        dtype = getattr(torch, self.model_config["dtype"])
        q = self.q_values(torch.as_tensor(batch[Columns.OBS]).to(dtype))
        return {Columns.ACTIONS: q.argmax(-1), "q_values": q}


def save_module(program: bytes, task: Task, game: int, out: Path) -> None:
    """Saves a `GreedyModule` that plays this program into the folder `out`."""
    module = GreedyModule(
        observation_space=task.observation_space(),
        action_space=spaces.Discrete(task.spec.actions[game]),
        model_config={"program": program, "dtype": task.spec.observation.dtype.name},
    )
    module.save_to_path(out.absolute())
