"""The CUDA checks and the GPU benchmark: python -m tests.benchmarks.gpu [PART...]

`--rehearse` runs the same steps, tiny, on the CPU.
"""

import argparse
import multiprocessing
import subprocess
import sys
import time

import torch

from distrl.runtime.machine import this_machine
from distrl.training import build
from tests.benchmarks.measuring import dqn, emulator, peer, rate, train
from tests.benchmarks.plain import plain_update
from tests.support import ROOT, fitted, random_samples

PARTS = ("checks", "impala", "resnet50", "sb3", "emulator")
CHECKS = "tests/roles/test_cuda.py"


def learner_settings(torso, options):
    if torso == "nature":
        return ["dqn", "learner.batch_size=256"]
    size = 8 if options.rehearse else 512
    return [
        "atari5",
        f"network.kind={torso}",
        "network.width=1",
        "eval.episodes=0",
        f"learner.batch_size={size}",
        "env.games=pong,boxing",
    ]


def bare_learner(torso, options, compiled, turn, results):
    """In a process for each torso, since compiling takes longer than measuring."""
    try:
        settings = learner_settings(torso, options)
        config, tasks = fitted(
            *settings, "actors.envs=4", cores=options.cores, gpus=not options.rehearse
        )
        learner, samples = build.learner(config, tasks), random_samples(config, tasks, 1)
        batch = [column.clone() for column in next(learner.feed.batches(samples))]
        size, device, bins = (
            config.learner.batch_size,
            config.learner.device,
            learner.online.head.width,
        )
        eager = plain_update(torso, tasks, size, device, bins, config.learner.double)
    finally:
        compiled.wait()
    finish = torch.cuda.synchronize if device == "cuda" else lambda: None

    def samples_per_second(work):
        return rate(lambda: ([work() for _ in range(5)], finish()), 5 * size, 1.5, warm_up=1)

    with turn:
        results[torso] = (
            samples_per_second(eager),
            samples_per_second(lambda: learner.update(*batch)),
        )


def bare_learners_and_checks(options):
    """Samples/s by torso, eager and on a batch that stays put; and whether the checks passed."""
    torsos = [torso for torso in ("impala", "resnet50") if torso in options.parts]
    torsos += ["nature"] * bool({"sb3", "emulator"} & set(options.parts))
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager:
        shared = spawn.Barrier(len(torsos) + 1), spawn.Lock(), manager.dict()
        jobs = [spawn.Process(target=bare_learner, args=(t, options, *shared)) for t in torsos]
        for job in jobs:
            job.start()
        checks = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--disable-warnings"]
        failed = "checks" in options.parts and subprocess.call([*checks, CHECKS], cwd=ROOT)
        shared[0].wait()
        for job in jobs:
            job.join()
        return dict(shared[2]), not failed


def fed_learner(torso, eager, resident, options):
    """Actors play at random, so that only the learner uses the GPU."""
    settings = [
        *learner_settings(torso, options),
        "replay.samples_per_step=8",
        "explore.kind=random",
    ]
    settings += ["actors.inference=cpu", f"actors.count={options.cores // 2}"]
    fed = train(
        *settings, "replay.warmup=1000", f"run.steps={1500 + int(resident * options.seconds / 8)}"
    )
    speed = fed["samples_per_second"]
    return (
        f"{torso} in a run: {speed:,.0f} samples/s, {speed / resident:.0%} of the batch on the "
        f"device and {speed / eager:.1f}x eager (time busy: {fed['busy']})"
    )


def sb3(options):
    device, scale = ("cpu", 0.01) if options.rehearse else ("cuda", 1)
    theirs = peer("sb3", 256, 8, options.seconds / 2, "--device", device)
    ours = dqn(256, 8, 15_000 * options.seconds * scale, show=True)
    return f"batch 256, steps/s: SB3 {theirs:,.0f}; distrl {ours:,.0f}, {ours / theirs:.1f}x"


def emulator_bound(options):
    bare = emulator(options.cores, options.seconds / 3)
    ours = dqn(256, 1, 0.6 * bare * options.seconds, show=True)
    return (
        f"1 sample per step, steps/s: emulator {bare:,.0f}; distrl {ours:,.0f}, {ours / bare:.0%}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--seconds", type=float, default=12)
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    options.cores, started = this_machine().cores, time.monotonic()

    def say(line):
        print(f"[{time.monotonic() - started:3.0f} s] {line}", flush=True)

    say(f"{'CPU' if options.rehearse else torch.cuda.get_device_name()}, {options.cores} cores")
    bare, passed = bare_learners_and_checks(options)
    for torso, (eager, resident) in bare.items():
        say(f"{torso}, samples/s: eager {eager:,.0f}; batch on the device {resident:,.0f}")
    for part in options.parts:
        if part in bare:
            say(fed_learner(part, *bare[part], options))
        elif part != "checks":
            say({"sb3": sb3, "emulator": emulator_bound}[part](options))
    sys.exit(not passed)


if __name__ == "__main__":
    main()
