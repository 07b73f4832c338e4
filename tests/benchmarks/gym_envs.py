"""Minutes to a score on five Gymnasium envs, for distrl and for Stable-Baselines3's DQN.

    python -m tests.benchmarks.gym_envs [--envs cartpole taxi] [--seeds 0 1 2] [--cap MINUTES]

Each run is a new process, and its clock starts with that process. distrl runs its `gym` preset.
Both libraries' weights are judged about once a second by `has_score`, off the clock.
"""

import argparse
import json
import math
import pkgutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np

# From RL Zoo 2.9.2's hyperparams/dqn.yml.
ZOO_CARTPOLE = {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
    "policy_kwargs": {"net_arch": [256, 256]},
}
ZOO_LANDER = {
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": -1,
    "exploration_fraction": 0.12,
    "exploration_final_eps": 0.1,
    "policy_kwargs": {"net_arch": [256, 256]},
}
ZOO_ATARI = {
    "learning_rate": 1e-4,
    "batch_size": 32,
    "buffer_size": 100_000,
    "learning_starts": 1000,  # the Zoo's 100,000 are for a budget of 10 million
    "target_update_interval": 1000,
    "train_freq": 4,
    "exploration_fraction": 0.1,
    "exploration_final_eps": 0.01,
}
SCREENING_EPISODES, EPISODES = 5, 30


class Case(NamedTuple):
    game: str
    score: float
    steps: int  # distrl's budget
    sb3_steps: int
    sb3_settings: dict
    kwargs: dict = {}  # noqa: RUF012
    wrappers: tuple = ()

    def make(self):
        name = self.game.rpartition(":")[2]
        if name.isidentifier():
            env = pkgutil.resolve_name(self.game)(**self.kwargs)
        else:
            env = gymnasium.make(self.game, disable_env_checker=True, **self.kwargs)
        for wrapper in self.wrappers:
            env = pkgutil.resolve_name(wrapper)(env)
        return env

    def overrides(self):
        settings = {"env.games": self.game, "env.kwargs": self.kwargs, "run.steps": self.steps}
        settings["env.wrappers"] = self.wrappers
        return [f"{key}={json.dumps(value)}" for key, value in settings.items()]


# The Zoo has no DQN settings for the last three. They get those of its nearest env.
CASES = {
    "cartpole": Case("CartPole-v1", 475, 40_000, 50_000, ZOO_CARTPOLE),
    "lander": Case("LunarLander-v3", 200, 150_000, 100_000, ZOO_LANDER),
    "taxi": Case("Taxi-v3", 7, 200_000, 200_000, ZOO_LANDER),
    "minigrid": Case(
        "minigrid:MiniGrid-Empty-Random-6x6-v0",
        0.9,
        30_000,
        100_000,
        ZOO_ATARI,
        wrappers=("minigrid.wrappers:RGBImgPartialObsWrapper", "minigrid.wrappers:ImgObsWrapper"),
    ),
    "minatar": Case(
        "minatar.gym:BaseEnv",
        8,
        100_000,
        300_000,
        ZOO_ATARI,
        kwargs={"game": "breakout", "use_minimal_action_set": True},
    ),
}


class Judge:
    """The scoring rule of both libraries. Greedy actions obey any mask, in SB3 too."""

    def __init__(self, case):
        self.case, self.envs = case, [case.make() for _ in range(EPISODES)]
        self.seed, self.due, self.best = 10**6, 0, -math.inf

    def is_due(self, seconds):
        """Whether a second, and 4% of the run so far, have passed since the last judgement."""
        if seconds < self.due:
            return False
        self.due = max(seconds + 0.9, 1.04 * seconds)
        return True

    def has_score(self, q_values):
        """Whether a few episodes reach the score on average, and then many new ones do too."""
        self.latest = self._mean_score(q_values, SCREENING_EPISODES)
        if self.latest >= self.case.score:
            self.latest = self._mean_score(q_values, EPISODES)
        self.best = max(self.best, self.latest)
        return self.latest >= self.case.score

    def _mean_score(self, q_values, episodes):
        self.seed += EPISODES
        playing = {env: env.reset(seed=self.seed + i) for i, env in enumerate(self.envs[:episodes])}
        total = 0.0
        while playing:
            values = q_values(np.stack([obs for obs, _ in playing.values()]))
            for (env, (_, info)), q in zip(list(playing.items()), values, strict=True):
                action = np.where(info.get("action_mask", True), q, -np.inf).argmax()
                obs, reward, terminated, truncated, info = env.step(int(action))
                playing[env], total = (obs, info), total + float(reward)
                if terminated or truncated:
                    del playing[env]
        return total / episodes


def run_distrl(name, seed, cap, settings):
    """Trains to the budget, with a checkpoint each second. Those are judged afterwards."""
    from distrl.policy import Policy
    from distrl.storage.checkpoints import Checkpoints, folder
    from distrl.storage.stores import open_store

    settings = [*CASES[name].overrides(), f"run.seed={seed}", f"run.minutes={cap}", *settings]
    settings += ["run.checkpoint_seconds=1", "run.keep_checkpoints=100000"]
    with tempfile.TemporaryDirectory() as run_dir:
        command = [sys.executable, "-m", "distrl", "train", "gym", *settings, "--run-dir", run_dir]
        started = time.time()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        judge, checkpoints = Judge(CASES[name]), Checkpoints(open_store(run_dir))
        for number in (numbers := checkpoints.numbers()):
            seconds = Path(run_dir, folder(number), "manifest.json").stat().st_mtime - started
            if judge.is_due(seconds) or number == numbers[-1]:
                policy = Policy(checkpoints.read(number, ["weights"]))
                if reached := judge.has_score(policy.q_values):
                    break
    return {"reached": reached, "seconds": seconds, "steps": policy.env_steps, "best": judge.best}


def run_sb3(name, seed, cap, _settings):
    command = [sys.executable, "-m", "tests.benchmarks.peers.sb3_gym", name, str(seed), str(cap)]
    output = subprocess.check_output([*command, str(time.time())], text=True)
    return json.loads(output.splitlines()[-1])


LIBRARIES = {"distrl": run_distrl, "sb3": run_sb3}


def in_words(result):
    spent = f"{result['seconds'] / 60:.2f} min, {result['steps']:,} steps"
    return spent if result["reached"] else f"not reached in {spent}; best {result['best']:.3g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--envs", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--cap", type=float, default=3, help="minutes for each run")
    parser.add_argument("--set", nargs="+", default=[], help="distrl settings, as key=value")
    options = parser.parse_args()
    for name in options.envs:
        medians = []
        for library in options.libraries:
            minutes = []
            for seed in options.seeds:
                result = LIBRARIES[library](name, seed, options.cap, options.set)
                print(f"{name} {library} seed {seed}: {in_words(result)}", flush=True)
                minutes.append(result["seconds"] / 60 if result["reached"] else math.inf)
            medians.append(f"{library} {statistics.median(minutes):.2f}")
        print(f"{name}, median minutes to {CASES[name].score:g}: {', '.join(medians)}", flush=True)


if __name__ == "__main__":
    main()
