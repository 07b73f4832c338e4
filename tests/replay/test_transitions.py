"""Segments, table, codec and stacking together, against a replay that keeps every stack whole."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from distrl.agent.loss import observations
from distrl.config.schema import Replay
from distrl.experience import LIFE_LOST, RESET, TERMINATED, TRUNCATED, Step, TaskSpec
from distrl.replay import files
from distrl.replay.segments import SegmentBuilder
from distrl.replay.shard import Table
from distrl.roles.feed import Feed
from distrl.tasks.vector import MultiGameVectorEnv
from tests.support import fitted, numbered, random_play


class Naive:
    """Records envs' steps in both replays. Each env is a game of its own."""

    def __init__(self, tasks, config, first):
        self.tasks, self.config, self.current = tasks, config, first.copy()
        self.history = [[] for _ in first]
        self.builder = SegmentBuilder(tasks, config.n_step, np.arange(len(first)), first)
        self.table, self.counts = Table(tasks, config, seed=0), {}

    def add(self, actions, step):
        for env, rows in enumerate(self.history):
            later = np.concatenate([self.current[env, 1:], step.frames[env, None]])
            rows.append((self.current[env], actions[env], step.rewards[env], step.ends[env], later))
        self.current = step.observations.copy()
        if segments := self.builder.add(actions, step, version=0):
            self.table.insert(*files.unpack(files.pack(*numbered(segments, self.counts))))

    def transition(self, env, time):
        config, total, discount = self.config, 0, 1
        for _, _, reward, end, later in self.history[env][time : time + config.n_step]:  # noqa: B007
            total += discount * (np.clip(reward, -1, 1) if config.clip_rewards else reward)
            discount *= config.gamma
            if end & TERMINATED or (end & LIFE_LOST and config.stop_at_life_loss):
                discount = 0
                break
            if end & TRUNCATED:
                break
        return *self.history[env][time][:2], total, discount, later

    def check(self, size):
        """Returns the (env, time) of what was sampled."""
        games = len(self.history)
        samples = self.table.sample(np.arange(size) % games)
        (batch,) = Feed(self.tasks, self.config.n_step, size, torch.device("cpu")).batches(samples)
        now, later = observations(batch, self.tasks.history)
        times = (samples.key // 8 // games - 1) * 8 + samples.key % 8
        for row, (env, time) in enumerate(zip(samples.game, times, strict=True)):
            expected = self.transition(env, time)
            assert np.array_equal(now[row], expected[0]) and batch.action[row] == expected[1]
            assert abs(batch.reward[row] - expected[2]) < 1e-4
            assert abs(batch.discount[row] - expected[3]) < 1e-6
            assert np.array_equal(later[row], expected[4])
        return set(zip(samples.game.tolist(), times.tolist(), strict=True))


@given(
    kind=st.sampled_from(["atari", "vector", "discrete"]),
    n_step=st.integers(1, 12),
    ring=st.integers(1, 5),
    end_chance=st.sampled_from([0, 0.1, 0.5, 1]),
    steps=st.integers(19, 70),
    flags=st.tuples(st.booleans(), st.booleans()),
    seed=st.integers(0, 1000),
)
def test_every_sample_is_what_the_actor_saw(kind, n_step, ring, end_chance, steps, flags, seed):
    rng, tasks = np.random.default_rng(seed), TaskSpec(("a", "b"), (5, 5), kind, 3)
    config = Replay(
        capacity=ring * 16,
        n_step=n_step,
        gamma=0.9,
        clip_rewards=flags[0],
        stop_at_life_loss=flags[1],
    )

    def noise(*leading):
        return rng.integers(256, size=(*leading, *tasks.frame_shape)).astype(tasks.dtype)

    naive = Naive(tasks, config, noise(2, tasks.history))
    for _ in range(steps):
        ends = (rng.integers(1, 8, 2) * (rng.random(2) < end_chance)).astype(np.uint8)
        frames = noise(2)
        following = np.concatenate([naive.current[:, 1:], frames[:, None]], axis=1)
        following[ends & RESET > 0] = noise(2, tasks.history)[ends & RESET > 0]
        naive.add(rng.integers(5, size=2), Step(frames, rng.normal(0, 2, 2), ends, following))

    stored = (steps - n_step + 1) // 8 * 8
    held = {(env, t) for env in (0, 1) for t in range(max(0, stored - ring * 8), stored)}
    assert naive.check(ring * 200) == held
    assert naive.table.census().size.sum() == len(held)


def test_real_atari_across_lives_truncation_and_wrap_around():
    settings = ["env.max_frames=500", "replay.capacity=480", "replay.warmup=0"]
    config, tasks = fitted("quickstart", "env.games=breakout,asterix", *settings)
    rng = np.random.default_rng(0)
    envs = MultiGameVectorEnv(tasks, config.env, [0, 1], 1, rng)
    naive = Naive(tasks, config.replay, envs.observations)
    for _ in range(400):
        actions = rng.integers(4, size=2)
        naive.add(actions, envs.step(actions)[0])
    assert {row[3] for rows in naive.history for row in rows} >= {0, TRUNCATED, LIFE_LOST}
    assert len(naive.check(1500)) > 400


def test_a_dozen_games_take_under_700_bytes_a_transition():
    games = "atari5,pong,breakout,boxing,freeway,seaquest,ms_pacman,enduro"
    config, tasks = fitted("pong", f"env.games={games}", "actors.envs=12")
    census = Table(tasks, config.replay, 0).insert(*numbered(random_play(config, tasks, 100), {}))
    assert census.size.tolist() == [800] * 12
    assert census.nbytes / census.size.sum() == pytest.approx(400, abs=300)
