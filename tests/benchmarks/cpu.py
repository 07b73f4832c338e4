"""distrl beside its peers and the ceiling, on the same work: python -m tests.benchmarks.cpu"""

import argparse
import statistics

import torch

from distrl.runtime.allocator import keep_freed_memory
from distrl.runtime.machine import this_machine
from tests.benchmarks.measuring import dqn, emulator, peer, rate
from tests.benchmarks.plain import plain_network, plain_update
from tests.support import resolved

ROWS = [(32, 8), (256, 8), (64, 1)]
PEERS = {
    "SB3, as it comes": "sb3_stock",
    "SB3": "sb3",
    "Tianshou": "tianshou_dqn",
    "TorchRL": "torchrl_dqn",
    "RLlib": "rllib_dqn",
}


def ceiling(batch, ratio, cores, seconds):
    """Steps/s if bare updates, bare inference and the bare emulator took turns on all cores."""
    keep_freed_memory()  # the allocator settings of the rest
    torch.set_num_threads(cores)
    _, task = resolved("dqn")
    network = plain_network("nature", 6).to(memory_format=torch.channels_last)
    stacks = torch.zeros(64, 4, 84, 84, dtype=torch.uint8).to(memory_format=torch.channels_last)
    with torch.inference_mode():
        inference = rate(lambda: network(stacks.float() / 255), len(stacks), seconds / 4)
    updates = rate(plain_update("nature", task.spec, batch, "cpu", tuned=True), batch, seconds / 2)
    steps = emulator(cores, seconds / 4)
    print(
        f"    bare, a second: {updates:,.0f} samples, {inference:,.0f} actions, {steps:,.0f} steps"
    )
    return 1 / (ratio / updates + 1 / inference + 1 / steps)


def compare(batch, ratio, options):
    print(f"batch {batch}, {ratio} samples per step", flush=True)
    rounds = []
    for _ in range(options.repeats):  # in turn, so that a machine's moods reach all alike
        found = {"ceiling": ceiling(batch, ratio, this_machine().cores, options.seconds / 2)}
        for name, module in PEERS.items():
            found[name] = peer(module, batch, ratio, options.seconds)
        steps = 1.5 * found["ceiling"] * options.seconds
        for head in ("mse", "hl_gauss"):
            found[f"distrl, {head}"] = dqn(
                batch, ratio, steps, "learner.device=cpu", f"head.kind={head}"
            )
        rounds.append(found)
    speeds = {name: statistics.median(found[name] for found in rounds) for name in rounds[0]}
    for name, speed in speeds.items():
        print(
            f"    {name:18}{speed:8,.0f} steps/s    distrl is {speeds['distrl, mse'] / speed:.2f}x",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    for row in ROWS:
        compare(*row, options)
