"""Streaming, importing and game variants: python -m tests.benchmarks.offline"""

import gzip
import struct
import subprocess
import tempfile
import time
from pathlib import Path

import cv2
import google_crc32c
import numpy as np
import psutil

from distrl.analysis.trial_run import total_memory
from distrl.config.schema import Env
from distrl.tasks.lookup import make_task
from distrl.tasks.vector import MultiGameVectorEnv
from tests.benchmarks.measuring import rate, train
from tests.support import DISTRL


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


def rl_unplugged_file(path, game, episodes):
    """One episode of 1,000 real frames, repeated, in the layout of RL Unplugged's bucket."""

    def field(number, data):  # as Protocol Buffers store bytes or a message
        size, header = len(data), bytearray([number << 3 | 2])
        while size >= 0x80:
            header.append(size & 0x7F | 0x80)
            size >>= 7
        return bytes([*header, size]) + data

    def with_checksum(data):  # as a TFRecord file stores a length or a record
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    _, step = envs_of(game, 1)
    images = [cv2.imencode(".png", step().frames[0])[1].tobytes() for _ in range(1000)]
    features = {
        b"observations": field(1, b"".join(field(1, image) for image in images)),
        b"actions": field(3, field(1, bytes(1000))),
        b"unclipped_rewards": field(2, field(1, np.zeros(1000, "<f4").tobytes())),
        b"discounts": field(2, field(1, np.array([1] * 999 + [0], "<f4").tobytes())),
    }
    entries = (field(1, field(1, name) + field(2, values)) for name, values in features.items())
    record = field(1, b"".join(entries))
    framed = with_checksum(struct.pack("<Q", len(record))) + with_checksum(record)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(framed) * episodes)


def timed_import(label, source, out, *options):
    started = time.perf_counter()
    command = [*DISTRL, "dataset", "import", str(source), "--out", str(out), *options]
    megabytes = 0
    # Sampled, since the kernel's own peak for a child includes this process's memory.
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            megabytes = max(megabytes, total_memory(run) / 1e6)
            time.sleep(0.2)
    assert run.returncode == 0
    seconds = time.perf_counter() - started
    written = sum(path.stat().st_size for path in out.iterdir()) / 1e6
    print(f"{label}: {seconds:.0f} s, {megabytes:.0f} MB at most, {written:.0f} MB written")


def importing(folder):
    for game in ("pong", "breakout", "qbert", "seaquest"):
        rl_unplugged_file(folder / f"episodes/{game}/run_1-00000-of-00050", game, 250)
    timed_import("1M frames of RL Unplugged, in 4 games", folder / "episodes", folder / "games")
    dopamine_shard(folder, 1_000_000)
    timed_import("1M frames of DQN Replay", folder, folder / "dataset", "--game", "pong")


def streaming(dataset):
    settings = ["run.minutes=0.5", "replay.capacity=50_000"]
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
