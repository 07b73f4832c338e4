"""How many workers Ray's own schedulers start for each launcher file. No node is contacted."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.resource_demand_scheduler import _add_min_workers_nodes
from ray.autoscaler._private.util import prepare_config, with_envs
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.schema import AutoscalerInstance
from ray.core.generated.autoscaler_pb2 import NodeState, NodeStatus
from ray.core.generated.instance_manager_pb2 import Instance, NodeKind

CLUSTER = Path(__file__).parents[2] / "cluster"


def launcher(name, workers):
    """The file as a user would fill it in, to ask for this many workers."""
    config = yaml.safe_load((CLUSTER / f"{name}.yaml").read_text())
    config["auth"].pop("ssh_private_key", None)  # Ray would read the file, to hash it
    if name == "hosts":
        config["provider"]["worker_ips"] = [f"192.0.2.{2 + n}" for n in range(workers)]
    elif workers:
        config["available_node_types"]["actors"]["min_workers"] = workers
    return prepare_config(config)


def uses_v2(config, folder):
    """Runs the head's start command as `ray up` does, with a `ray` that only prints its choice."""
    probe = "import ray; print(ray._config.enable_autoscaler_v2())"
    (folder / "ray").write_text(f"#!/bin/sh\nexec '{sys.executable}' -c '{probe}'\n")
    (folder / "ray").chmod(0o755)
    starts = [line for line in config["head_start_ray_commands"] if "ray start" in line]
    (command,) = with_envs(starts, {"RAY_enable_autoscaler_v2": "1"})
    environment = os.environ | {"PATH": str(folder)}
    answer = subprocess.check_output(["/bin/bash", "-c", command], env=environment, text=True)
    return {"True": True, "False": False}[answer.strip()]


def started_by_v1(config):
    head, types = config["head_node_type"], config["available_node_types"]
    added = _add_min_workers_nodes([{}], {head: 1}, types, config["max_workers"], head, [], None)
    return sum(added[2].values())


def started_by_v2(config):
    parsed, kind = AutoscalingConfig(config, skip_content_hash=True), config["head_node_type"]
    head = AutoscalerInstance(
        cloud_instance_id="head",
        ray_node=NodeState(node_id=b"head", ray_node_type_name=kind, status=NodeStatus.RUNNING),
        im_instance=Instance(
            instance_id="head",
            instance_type=kind,
            status=Instance.RAY_RUNNING,
            node_kind=NodeKind.HEAD,
        ),
    )
    request = SchedulingRequest(
        disable_launch_config_check=True,
        node_type_configs=parsed.get_node_type_configs(),
        max_num_nodes=parsed.get_max_num_nodes(),
        current_instances=[head],
    )
    return sum(launch.count for launch in ResourceDemandScheduler().schedule(request).to_launch)


@pytest.mark.parametrize(
    ("name", "workers"),
    [("hosts", 1), ("hosts", 4), ("aws", 0), ("aws", 4), ("gcp", 0), ("gcp", 4)],
)
def test_every_worker_is_started(name, workers, tmp_path):
    config = launcher(name, workers)
    started = started_by_v2 if uses_v2(config, tmp_path) else started_by_v1
    assert started(config) == workers


def test_hosts_still_need_the_older_autoscaler():
    """When this fails, Ray has stopped counting the head, and hosts.yaml can use the default."""
    assert [started_by_v2(launcher("hosts", hosts)) for hosts in (1, 4)] == [0, 3]
