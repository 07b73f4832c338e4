"""Three real nodes train while one dies, one is cut off and one joins (Linux, root):

    python -m tests.endurance.cluster [--quick]

Each node has its own network, process and mount namespaces, and shares no run data.
"""

import argparse
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.runtime.isolation import inside, ip, isolated
from tests.support import (
    ROOT,
    assert_steps_rise,
    distrl,
    launched,
    log_of,
    scalars_of,
    summary_of,
    until,
)

HEAD = "192.0.2.1"
START = [str(Path(sys.executable).with_name("ray")), "start", "--object-store-memory", "500000000"]


def start_head(folder):
    (folder / "ray_bootstrap_config.yaml").write_text("{}")  # or it asks for cloud metadata
    os.environ.pop("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", None)
    os.environ.update(HOME=str(folder), RAY_TMPDIR=str(folder), RAY_USAGE_STATS_ENABLED="0")
    os.environ.update(RAY_AUTH_TOKEN=secrets.token_hex(32), PYTHONPATH=str(ROOT))
    ip("link add head up type bridge", f"addr add {HEAD}/24 dev head")
    options = ["--head", "--node-ip-address", HEAD, "--include-dashboard", "false"]
    options += ["--num-cpus", "1", "--memory", "1000000000"]
    subprocess.run([*START, *options], check=True, stdout=subprocess.DEVNULL)


def start_worker(folder, number):
    """Killing the returned process takes the whole node down."""
    (home := folder / f"node{number}").mkdir()
    script = f"""
        until ip link set eth{number} up 2>/dev/null; do sleep 0.1; done
        ip link set lo up; ip addr add 192.0.2.{number}/24 dev eth{number}
        mount -t tmpfs none "{folder}/runs"; mount -t tmpfs none "{folder}/ray"
        exec "$@" """
    options = ["--address", f"{HEAD}:6379", "--node-ip-address", f"192.0.2.{number}", "--block"]
    options += ["--num-cpus", "1", "--memory", "1000000000"]
    namespaces = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = [*namespaces, "sh", "-ec", script, "sh", *START, *options]
    node = subprocess.Popen(command, cwd=home, stdout=subprocess.DEVNULL)
    until(
        lambda: Path(f"/proc/{node.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    )
    ip(f"link add port{number} type veth peer name eth{number} netns {node.pid}")
    ip(f"link set port{number} master head up")
    return node


def trial(folder, quick):
    (folder / "runs").mkdir()
    start_head(folder)
    workers = [start_worker(folder, number) for number in (2, 3)]
    settings = ["env.games=pong,breakout", "actors.envs=2", "replay.warmup=200", "replay.shards=2"]
    settings += ["replay.samples_per_step=0.5", "run.checkpoint_seconds=1", "run.log_seconds=0.5"]
    # Each shard needs over half of a node's memory, so the second goes on a worker.
    settings += ["replay.capacity=3e6", "run.hang_seconds=10", "--address", "auto"]
    run_dir = folder / "runs" / "run"

    def trains_with(actors):
        run.passes(), run.passes()
        until(lambda: scalars_of(run_dir)["actors/count"][-1][1] == actors, seconds=180)
        summary = run.passes()
        print(f"{actors} actors at {summary['env_steps']:,} steps", flush=True)

    with launched(run_dir, "pong", *settings, f"run.minutes={30 if quick else 3}") as run:
        trains_with(3)
        workers[0].kill()
        trains_with(2)
        until(lambda: "leaves" in log_of(run_dir))  # Ray takes a while to call the node dead
        start_worker(folder, 4)
        trains_with(3)
        if not quick:
            ip("link set port3 down")
            cut = time.monotonic()
            run.passes(seconds=28), run.passes(seconds=28)
            time.sleep(max(0, cut + 30 - time.monotonic()))
            ip("link set port3 up")
            run.passes(), run.passes()
            assert run.wait(200) == 0
        else:
            run.terminate()
            assert run.wait(15) == 143
    print(log_of(run_dir))
    assert summary_of(run_dir)["replay_size"] == summary_of(run_dir)["env_steps"]
    assert "leaves" in log_of(run_dir) and "joins" in log_of(run_dir)
    assert_steps_rise(run_dir)
    if not quick:
        place_learners_and_too_many_actors(folder)


def place_learners_and_too_many_actors(folder):
    def lake(name, *overrides):
        place = ["--address", "auto", "--run-dir", folder / "runs" / name]
        return distrl("train", "frozenlake-dqn", "run.steps=4000", *overrides, *place)

    assert lake("pair", "learner.count=2").returncode == 0
    refused = lake("greedy", "actors.count=9", "run.placement_seconds=5")
    print(refused.stderr)
    assert refused.returncode == 1 and "needs 9 CPUs" in refused.stderr
    assert "the cluster has" in refused.stderr


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the loss and the gain of a node")
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if inside():
        trial(options.folder, options.quick)
    else:
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # short, for Ray's sockets
            sys.exit(isolated("tests.endurance.cluster", *sys.argv[1:], "--folder", folder))
