"""One run of Stable-Baselines3's DQN for tests.benchmarks.gym_envs, which starts it."""

import json
import sys
import time

import torch
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from tests.benchmarks.gym_envs import CASES, Judge


class MinAtarTorso(BaseFeaturesExtractor):
    """The network of Young and Tian 2019. SB3's own is too large for 10x10."""

    def __init__(self, space):
        super().__init__(space, 128)
        layers = [nn.Conv2d(space.shape[2], 16, 3), nn.ReLU(), nn.Flatten()]
        self.layers = nn.Sequential(*layers, nn.Linear(16 * 8 * 8, 128), nn.ReLU())

    def forward(self, obs):
        return self.layers(obs.permute(0, 3, 1, 2))


class Judging(BaseCallback):
    """Stops training at the score or the cap. The clock stands still while it judges."""

    def __init__(self, case, cap, started):
        super().__init__()
        self.cap, self.started, self.reached = cap, started - time.time(), False
        self.judge = Judge(case)
        self.started += time.time()

    def _on_step(self):
        self.seconds = time.time() - self.started
        is_last = self.seconds >= 60 * self.cap or self.num_timesteps == self.judge.case.sb3_steps
        if self.judge.is_due(self.seconds) or is_last:
            self.reached = self.judge.has_score(self.q_values)
            self.started = time.time() - self.seconds
        return not (self.reached or is_last)

    @torch.no_grad()
    def q_values(self, obs):
        return self.model.q_net(self.model.policy.obs_to_tensor(obs)[0]).numpy()


def main(name, seed, cap, started):
    case = CASES[name]
    env, settings = case.make(), dict(case.sb3_settings)
    if name == "minatar":
        settings["policy_kwargs"] = {"features_extractor_class": MinAtarTorso, "net_arch": []}
    policy = "CnnPolicy" if name == "minigrid" else "MlpPolicy"
    model = DQN(policy, env, seed=int(seed), device="cpu", **settings)
    model.learn(case.sb3_steps, run := Judging(case, float(cap), float(started)))
    result = {"reached": run.reached, "seconds": run.seconds, "steps": run.num_timesteps}
    print(json.dumps(result | {"best": run.judge.best}))


if __name__ == "__main__":
    main(*sys.argv[1:])
