"""The replay on one core, with a dozen games: python -m tests.benchmarks.replay"""

import time

import cv2
import numpy as np
import psutil
import torch

from distrl.experience import Rollout
from distrl.replay.segments import numbered
from distrl.replay.shard import Request, Shard
from distrl.training import build
from tests.benchmarks.measuring import rate
from tests.support import random_play, resolved

GAMES = "atari5,pong,breakout,boxing,freeway,seaquest,ms_pacman,enduro"


def measure(capacity, config, task, recorded):
    config = config.with_values(replay={"capacity": capacity}, learner={"buffer_gb": 4})
    process, counts = psutil.Process(), np.zeros(len(task.spec.games), int)
    before, shard = process.memory_info().rss, Shard(len(counts), config.replay, 0, seed=0)
    rollouts = [Rollout(recorded[low : low + 96]) for low in range(0, len(recorded), 96)]
    inserted = seconds = 0
    while inserted < 1.1 * capacity:
        for rollout in rollouts:
            numbers, started = numbered(rollout.segments.game, counts), time.perf_counter()
            stats = shard.insert([numbers], rollout)
            seconds += time.perf_counter() - started
            inserted += 8 * len(numbers)
    resident = process.memory_info().rss - before

    learner = build.learner(config, task, seed=0)
    request, has_more = Request(0 * counts, learner.add().slots, 1024), True
    started = time.perf_counter()
    while has_more:
        delivery = shard.read(request)
        held, has_more = learner.add(delivery).transitions, delivery.has_more
        request = request._replace(cursor=delivery.cursor)
    filling = held / (time.perf_counter() - started)

    def sample():
        index, batch = learner.sample(learner._games_of(1)[0], learner._uniform(1)[0])
        learner.buffer.set_priorities(index, (1 + batch["action"]) / 10)

    print(
        f"{stats.transitions:>10,} transitions: {stats.nbytes / stats.transitions:.0f} B each, "
        f"{resident / 1e9:.2f} GB resident; {inserted / seconds:,.0f} inserts/s; {held:,} decoded "
        f"into the buffer at {filling:,.0f} a second; "
        f"{rate(sample, config.learner.batch_size, 4):,.0f} samples/s, gathered and reprioritised"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    config, task = resolved("pong", f"env.games={GAMES}", "actors.envs=12")
    recorded = random_play(config, task, segments=200)
    for capacity in (100_000, 10_000_000):
        measure(capacity, config, task, recorded)
