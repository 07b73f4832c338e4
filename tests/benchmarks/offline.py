"""Streaming, importing and game variants: python -m tests.benchmarks.offline"""

import gzip
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from distrl.config.schema import Env
from distrl.tasks.lookup import make_task
from distrl.tasks.vector import MultiGameVectorEnv
from tests.benchmarks.measuring import rate, train
from tests.support import distrl


def envs_of(games, each):
    task, rng = make_task(Env(games=games)), np.random.default_rng(0)
    envs = MultiGameVectorEnv(task, range(len(task.spec.games)), each, rng)
    return envs, lambda: envs.step(rng.integers(task.spec.actions[0], size=len(envs.game)))[0]


def variants():
    for game in ("asteroids", "space_invaders"):
        vectors = envs_of(game, 16), envs_of(f"{game}_variants", 1)
        plain, varied = (rate(step, len(envs.game), 3) for envs, step in vectors)
        print(f"{game}'s variants: {varied:,.0f} steps/s, {varied / plain:.0%} of the plain game")


def dopamine_shard(folder, rows):
    """Real frames of Pong, played once and repeated."""
    _, step = envs_of("pong", 1)
    block = np.concatenate([step().frames.copy() for _ in range(1000)])
    with gzip.open(folder / "$store$_observation_ckpt.0.gz", "wb", compresslevel=1) as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (rows, 84, 84)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(rows // len(block)):
            file.write(block)
    columns = {"action": np.arange(rows, dtype="int32") % 6, "reward": np.zeros(rows, "float32")}
    columns |= {"terminal": np.zeros(rows, "uint8")}
    files = {f"$store$_{name}": column for name, column in columns.items()}
    for name, array in (files | {"add_count": np.array(rows)}).items():
        with gzip.open(folder / f"{name}_ckpt.0.gz", "wb") as file:
            np.save(file, array)


def importing(folder):
    dopamine_shard(folder, 1_000_000)
    started = time.perf_counter()
    done = distrl("dataset", "import", folder, "--game", "pong", "--out", folder / "dataset")
    assert done.returncode == 0, done.stderr
    megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000
    print(f"importing 1M frames: {time.perf_counter() - started:.0f} s, {megabytes:.0f} MB at most")


def streaming(dataset):
    settings = ["run.minutes=0.5", "eval.episodes=0", "replay.capacity=50_000"]
    online = train("pong", *settings, "explore.steps=1")["samples_per_second"]
    offline = train("pong", *settings, f"data.paths={dataset}")["samples_per_second"]
    print(
        f"streaming 20 times the replay: {offline:,.0f} samples/s, {offline / online:.0%} of online"
    )


if __name__ == "__main__":
    variants()
    with tempfile.TemporaryDirectory() as scratch:
        importing(Path(scratch))
        streaming(Path(scratch, "dataset"))
