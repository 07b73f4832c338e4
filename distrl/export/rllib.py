"""One game's greedy policy as an RLlib `RLModule`."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.core import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule

from distrl.experience import TaskSpec


class GreedyModule(TorchRLModule):
    """Plays the `torch.export` program in its `model_config`."""

    model_config: dict[str, Any]

    def setup(self) -> None:
        program = torch.export.load(io.BytesIO(self.model_config["program"]))
        self.q_values = torch.export.unflatten(program)  # `program.module()` refuses `eval()`

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        dtype = getattr(torch, self.model_config["dtype"])
        q = self.q_values(torch.as_tensor(batch[Columns.OBS]).to(dtype))
        return {Columns.ACTIONS: q.argmax(-1), "q_values": q}


def save_module(program: bytes, tasks: TaskSpec, game: int, out: Path) -> None:
    observations = {
        "atari": spaces.Box(0, 255, (4, 84, 84), np.uint8),
        "vector": spaces.Box(-np.inf, np.inf, (tasks.size,), np.float32),
        "discrete": spaces.Discrete(tasks.size),
    }
    module = GreedyModule(
        observation_space=observations[tasks.kind],
        action_space=spaces.Discrete(tasks.actions[game]),
        model_config={"program": program, "dtype": tasks.dtype.name},
    )
    module.save_to_path(out.absolute())
