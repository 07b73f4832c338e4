"""Segments, files, shard and buffer together, against a replay that keeps every stack whole."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from distrl.config.schema import Replay
from distrl.experience import LIFE_LOST, RESET, TERMINATED, TRUNCATED, Rollout, Step
from distrl.replay import files
from distrl.replay.buffer import Buffer, BufferSize
from distrl.replay.decoding import decode
from distrl.replay.segments import SegmentBuilder, numbered
from distrl.replay.shard import Request, Shard, ring_segments
from distrl.tasks.spec import TaskSpec
from distrl.tasks.vector import MultiGameVectorEnv
from tests.support import random_play, resolved


class Naive:
    """Records envs' steps in both replays. Each env is a game of its own."""

    def __init__(self, layout, config, first, size=None):
        self.layout, self.config, self.current = layout, config, first.copy()
        games = len(first)
        self.history = [[] for _ in first]
        self.builder = SegmentBuilder(layout, config.n_step, np.arange(games), first)
        self.shard = Shard(games, config, index=0, seed=0)
        self.counts, self.cursor = np.zeros((2, games), int)
        size = size or BufferSize.within(
            1e12, games, ring_segments(config, games), layout, config.n_step, True
        )
        weighted = config.model_copy(update={"importance_exponent": 1})
        self.buffer = Buffer(games, layout, size, weighted, torch.device("cpu"))

    def add(self, actions, step, deliver=True):
        for env, rows in enumerate(self.history):
            next_obs = np.concatenate([self.current[env, 1:], step.frames[env, None]])
            outcome = actions[env], step.rewards[env], step.ends[env], next_obs
            rows.append((self.current[env], *outcome))
        self.current = step.observations.copy()
        if segments := self.builder.add(actions, step, version=0):
            numbers, read = files.unpack(files.pack(numbered(segments.game, self.counts), segments))
            self.shard.insert([numbers], Rollout(read))
        if deliver and (self.cursor < self.counts).any():
            keys, segments, self.cursor, _ = self.shard.read(Request(self.cursor, 10**6, 10**6))
            self.buffer.insert(keys, decode(segments, self.layout, self.config))

    def transition(self, env, time):
        config, total, discount = self.config, 0, 1
        for _, _, reward, end, next_obs in self.history[env][time : time + config.n_step]:  # noqa: B007
            total += discount * (np.clip(reward, -1, 1) if config.clip_rewards else reward)
            discount *= config.gamma
            if end & TERMINATED or (end & LIFE_LOST and config.stop_at_life_loss):
                discount = 0
                break
            if end & TRUNCATED:
                break
        return *self.history[env][time][:2], total, discount, next_obs

    def check(self, size):
        """Returns the (env, time) of what was sampled."""
        game, seeded = torch.arange(size) % len(self.history), torch.Generator().manual_seed(0)
        uniform = torch.rand(self.buffer.random_numbers, size, generator=seeded)
        index = self.buffer.draw(game, uniform)[0].unique()
        batch, found = self.buffer.gather(index), set()
        for row, env in enumerate(batch["game"].tolist()):
            slot, step = divmod(int(index[row]) % self.buffer._trees.width, 8)
            time = int(self.buffer._keys[env, slot] - 1) * 8 + step
            obs, action, reward, discount, next_obs = self.transition(env, time)
            assert np.array_equal(batch["obs"][row], obs) and batch["action"][row] == action
            assert abs(batch["reward"][row] - reward) < 1e-4
            assert abs(batch["discount"][row] - discount) < 1e-6
            assert np.array_equal(batch["next_obs"][row], next_obs)
            found.add((env, time))
        return found


def play_noise(layout, config, steps, end_chance, seed, size=None):
    rng = np.random.default_rng(seed)

    def noise(*leading):
        return rng.integers(256, size=(*leading, *layout.frame_shape)).astype(layout.dtype)

    naive = Naive(layout, config, noise(2, layout.history), size)
    for left in reversed(range(steps)):
        ends = np.where(rng.random(2) < end_chance, rng.integers(1, 8, 2), 0).astype(np.uint8)
        frames = noise(2)
        following = np.concatenate([naive.current[:, 1:], frames[:, None]], axis=1)
        following[ends & RESET > 0] = noise(2, layout.history)[ends & RESET > 0]
        step = Step(frames, rng.normal(0, 2, 2), ends, following)
        naive.add(rng.integers(5, size=2), step, deliver=not left or rng.random() < 0.1)
    return naive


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
    layout = TaskSpec(("a", "b"), (5, 5), kind, 3).observation
    settings = {"clip_rewards": flags[0], "stop_at_life_loss": flags[1]}
    config = Replay(capacity=ring * 16, n_step=n_step, gamma=0.9, **settings)
    naive = play_noise(layout, config, steps, end_chance, seed)
    stored = (steps - n_step + 1) // 8 * 8
    held = {(env, t) for env in (0, 1) for t in range(max(0, stored - ring * 8), stored)}
    assert naive.check(ring * 300) == held
    assert naive.buffer.stats.transitions == len(held)


@given(
    st.integers(1, 10), st.sampled_from([0, 0.1, 0.5]), st.integers(100, 300), st.integers(0, 99)
)
def test_a_segment_is_never_sampled_once_one_of_its_frames_is_overwritten(
    n_step, end_chance, frames, seed
):
    layout, size = (
        TaskSpec(("a",), (5,), "atari", 2).observation,
        BufferSize(50, frames, 3 + n_step),
    )
    naive = play_noise(layout, Replay(n_step=n_step), 400, end_chance, seed, size)
    found = naive.check(10_000)
    assert len(found) == naive.buffer.stats.transitions and naive.buffer.stats.is_full
    assert (0, (401 - n_step) // 8 * 8 - 1) in found  # the newest


def test_real_atari_across_lives_truncation_and_wrap_around():
    settings = ["env.max_frames=500", "replay.capacity=480", "replay.warmup=0"]
    config, task = resolved("quickstart", "env.games=breakout,asterix", *settings)
    rng = np.random.default_rng(0)
    envs = MultiGameVectorEnv(task, [0, 1], 1, rng)
    naive = Naive(task.spec.observation, config.replay, envs.observations)
    for _ in range(400):
        actions = rng.integers(4, size=2)
        naive.add(actions, envs.step(actions)[0])
    assert {row[3] for rows in naive.history for row in rows} >= {0, TRUNCATED, LIFE_LOST}
    assert len(naive.check(10_000)) == 480
    # Segments hold 14 frames for 8 steps. The buffer holds each once, with the episodes' first.
    assert (naive.buffer._store.written < 400 + 4 * 6).all()


@pytest.mark.parametrize(("gigabytes", "millions"), [(2, 0.98), (40, 19.6), (60, 20)])
def test_a_buffer_fits_the_memory_that_it_is_given(gigabytes, millions):
    layout = TaskSpec(("a",), (5,), "atari", 42).observation
    size = BufferSize.within(gigabytes * 1e9, 1, 20_000_000 // 8, layout, 3, in_order=True)
    assert size.frames * 42 * 42 < gigabytes * 1e9
    assert size.slots * 8 == pytest.approx(millions * 1e6, rel=0.01)


def test_a_dozen_games_take_about_400_bytes_a_transition():
    games = "atari5,pong,breakout,boxing,freeway,seaquest,ms_pacman,enduro"
    config, task = resolved("pong", f"env.games={games}", "actors.envs=12")
    segments = random_play(config, task, 100)
    numbers = numbered(segments.game, np.zeros(12, int))
    stats = Shard(12, config.replay, 0, 0).insert([numbers], Rollout(segments))
    assert stats.transitions == 12 * 800
    assert stats.nbytes / stats.transitions == pytest.approx(370, rel=0.1)
