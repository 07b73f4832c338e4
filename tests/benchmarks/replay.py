"""The replay on one core, with a dozen games: python -m tests.benchmarks.replay"""

import time

import psutil

from distrl.replay import codec
from distrl.replay.sampler import Sampler
from distrl.replay.shard import Table
from tests.benchmarks.measuring import rate
from tests.support import fitted, numbered, random_play

GAMES = "atari5,pong,breakout,boxing,freeway,seaquest,ms_pacman,enduro"
BATCH, BATCHES = 256, 4


def measure(capacity, config, tasks, recorded):
    process, counts = psutil.Process(), {}
    before = process.memory_info().rss
    table = Table(tasks, config.replay.model_copy(update={"capacity": capacity}), seed=0)
    rounds = [recorded[low : low + 96] for low in range(0, len(recorded), 96)]
    inserted = seconds = 0
    while inserted < 1.1 * capacity:
        for segments in rounds:
            numbers, _ = numbered(segments, counts)
            started = time.perf_counter()
            table.insert(numbers, segments)
            seconds += time.perf_counter() - started
            inserted += 8 * len(segments)
    census, resident = table.census(), process.memory_info().rss - before

    sampler = Sampler(BATCH, len(tasks.games), 0.4, seed=0)
    frames = tasks.frames(BATCH, codec.window_frames(tasks, config.replay.n_step))

    def sample():
        order = sampler.order({0: table.census()}, BATCHES)
        samples = sampler.assemble(order, {0: table.sample(order.game)})
        for low in range(0, len(samples), BATCH):
            codec.decode_windows(samples[low : low + BATCH], tasks.history, frames)
        table.update_priorities(samples.key, (1 + samples.key % 7) / 10)

    print(
        f"{census.size.sum():>10,} transitions: {census.nbytes / census.size.sum():.0f} B each, "
        f"{resident / 1e9:.2f} GB resident; {inserted / seconds:,.0f} inserts/s; "
        f"{rate(sample, BATCH * BATCHES, 4):,.0f} samples/s, decoded and reprioritised"
    )


if __name__ == "__main__":
    config, tasks = fitted("pong", f"env.games={GAMES}", "actors.envs=12")
    recorded = random_play(config, tasks, segments=200)
    for capacity in (100_000, 10_000_000):
        measure(capacity, config, tasks, recorded)
