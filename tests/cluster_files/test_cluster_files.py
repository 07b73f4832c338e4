"""Offline checks of cluster/ and its recipes. Nothing here starts Ray or calls a cloud."""

import json
import os
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import jsonschema
import pytest
import typer
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.scripts.scripts import start

from distrl.cli import app
from distrl.config.loading import load_config

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SOURCES = {"distrl", "configs", "pyproject.toml", "constraints.txt", PROJECT["readme"]}
JOB, POLICY = yaml.safe_load_all((CLUSTER / "kuberay.yaml").read_text())
RAY_CLUSTER = JOB["spec"]["rayClusterSpec"]
GROUPS = [RAY_CLUSTER["headGroupSpec"], *RAY_CLUSTER["workerGroupSpecs"]]

each_launcher = pytest.mark.parametrize("name", ["aws", "gcp", "hosts"])
each_cloud = pytest.mark.parametrize("name", ["aws", "gcp"])


def launcher(name):
    """With Ray's defaults filled in, since those are what a missing key means."""
    return prepare_config(yaml.safe_load((CLUSTER / f"{name}.yaml").read_text()))


def code(path):
    """Without comments, and with continued lines joined."""
    return re.sub(r"(^|\s)#.*", "", path.read_text()).replace("\\\n", " ")


def ray_start_options(commands):
    (line,) = (command for command in commands if "ray start" in command)
    return start.make_context("start", shlex.split(line.partition("ray start")[2])).params


def train_options(arguments):
    train = typer.main.get_command(app).commands["train"]
    return train.make_context("train", shlex.split(arguments)).params


@each_launcher
def test_launcher_fits_rays_schema(name):
    validate_config(launcher(name))


@each_launcher
def test_launcher_keeps_the_token_on_and_the_dashboard_on_loopback(name):
    config = launcher(name)
    head = ray_start_options(config["head_start_ray_commands"])
    worker = ray_start_options(config["worker_start_ray_commands"])
    assert config["auth_mode"] == "token"
    assert head["dashboard_host"] == "127.0.0.1"
    assert head["disable_usage_stats"] and worker["disable_usage_stats"]
    assert "0.0.0.0" not in json.dumps(config)


@each_launcher
def test_launcher_installs_the_checkout_with_the_constraints(name):
    config = launcher(name)
    assert set(config["file_mounts"].values()) == SOURCES
    for role in ("head", "worker"):
        installs = [line for line in config[f"{role}_setup_commands"] if "venv/bin/pip" in line]
        assert installs and all("-c constraints.txt" in line for line in installs)


@each_cloud
def test_only_workers_are_spot(name):
    types = launcher(name)["available_node_types"]
    spot = {kind for kind in types if "spot" in json.dumps(types[kind]).lower()}
    assert spot == {"actors"}


def test_no_node_gets_a_clouds_default_firewall():
    for kind in launcher("aws")["available_node_types"].values():
        assert kind["node_config"]["SecurityGroupIds"]
    for kind in launcher("gcp")["available_node_types"].values():
        (interface,) = kind["node_config"]["networkInterfaces"]
        assert not interface["network"].endswith("/default")


def closed(schema):
    """Refuses unknown fields, which Kubernetes may drop without a word."""
    schema = dict(schema)
    if "properties" in schema:
        schema["properties"] = {key: closed(each) for key, each in schema["properties"].items()}
        schema.setdefault("additionalProperties", False)
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = closed(schema[key])
    return schema


def test_rayjob_fits_kuberays_schema():
    if not (path := os.environ.get("KUBERAY_RAYJOB_SCHEMA")):
        pytest.skip("set KUBERAY_RAYJOB_SCHEMA to the RayJob CRD's openAPIV3Schema, as JSON")
    schema = closed(json.loads(Path(path).read_text()))
    jsonschema.validate(JOB, schema)
    with pytest.raises(jsonschema.ValidationError, match="backofLimit"):
        jsonschema.validate(JOB | {"spec": JOB["spec"] | {"backofLimit": 1}}, schema)


def test_rayjob_resumes_from_a_bucket_and_then_frees_its_nodes():
    spec = JOB["spec"]
    assert "://" in train_options(spec["entrypoint"].removeprefix("distrl train"))["run_dir"]
    assert spec["backoffLimit"] > 0
    assert spec["shutdownAfterJobFinishes"] is True


def test_rayjob_keeps_the_token_on_and_publishes_nothing():
    head = RAY_CLUSTER["headGroupSpec"]
    assert RAY_CLUSTER["authOptions"] == {"mode": "token"}
    assert (head["serviceType"], head["enableIngress"]) == ("ClusterIP", False)
    assert not re.search("hostNetwork|hostPort|headService", json.dumps(JOB))


def test_network_policy_admits_only_ray_pods_and_the_operator():
    own = POLICY["spec"]["podSelector"]
    assert all(group["template"]["metadata"]["labels"] == own["matchLabels"] for group in GROUPS)
    peers, operator = POLICY["spec"]["ingress"]
    assert peers == {"from": [{"podSelector": own}]}
    assert all(source["podSelector"]["matchLabels"] for source in operator["from"])
    assert operator["ports"] == [{"port": 8265}]


def test_rayjob_names_the_pinned_ray():
    constraints = ROOT / "constraints.txt"
    assert f"ray=={RAY_CLUSTER['rayVersion']}" in constraints.read_text().split()


def test_image_gets_its_sources_and_publishes_nothing():
    dockerfile = code(CLUSTER / "Dockerfile")
    copied = re.findall(r"^COPY (.+) \S+$", dockerfile, re.MULTILINE)
    ignore = code(ROOT / ".dockerignore").split()
    assert set(" ".join(copied).split()) == SOURCES
    assert ignore[0] == "*" and {line[1:] for line in ignore if line[0] == "!"} == SOURCES
    assert all((ROOT / source).exists() for source in SOURCES)
    assert "RAY_AUTH_MODE=token" in dockerfile and "ray_bootstrap_config.yaml" in dockerfile
    assert "EXPOSE" not in dockerfile


@pytest.mark.parametrize("name", ["aws.yaml", "gcp.yaml", "hosts.yaml", "Dockerfile"])
def test_installed_extras_exist(name):
    (extras,) = re.findall(r"pip install .*\[(.+)\]'", code(CLUSTER / name))
    assert {"cluster"} <= set(extras.split(",")) <= set(PROJECT["optional-dependencies"])


@pytest.mark.parametrize("script", ["cluster/slurm.sbatch", "tests/cluster_files/slurm_trial.sh"])
def test_scripts_parse(script):
    subprocess.run(["bash", "-n", ROOT / script], check=True)


def test_slurm_script_keeps_to_itself():
    script = code(CLUSTER / "slurm.sbatch")
    assert "RAY_AUTH_MODE=token" in script and "--include-dashboard false" in script
    assert not re.search(r"ray stop|pkill|killall|0\.0\.0\.0|export HOME", script)


@pytest.mark.parametrize(
    ("distrl", "status", "requeued"),
    [
        ("exit 0", 0, False),
        ("exit 2", 2, False),
        ("on_term 143; kill -USR1 $PPID; idle", 143, True),
        ("on_term 0; kill -USR1 $PPID; idle", 0, False),
        ("on_term 1; kill -USR1 $PPID; idle", 1, False),
        ("on_term 143; kill -TERM $PPID; idle", 143, False),
    ],
    ids=["finished", "bad input", "time limit", "finished at it", "failed at it", "cancelled"],
)
def test_slurm_script_requeues_only_a_run_that_the_time_limit_stopped(
    tmp_path, distrl, status, requeued
):
    helpers = """
        on_term() { trap "sleep 0.2; exit $1" TERM; sleep 0.2; }
        idle() { for _ in {1..100}; do sleep 0.1; done; exit 99; }
    """
    for name, body in {"distrl": helpers + distrl, "scontrol": 'echo "scontrol $*"'}.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    result = subprocess.run(
        ["bash", CLUSTER / "slurm.sbatch", "pong"],
        env={
            "PATH": f"{tmp_path}:{os.environ['PATH']}",
            "SLURM_JOB_ID": "7",
            "SLURM_JOB_NUM_NODES": "1",
        },
        capture_output=True,
        text=True,
    )
    assert result.returncode == status, result.stderr
    assert ("scontrol requeue 7" in result.stdout) == requeued


@pytest.mark.parametrize("path", ["cluster/kuberay.yaml", "docs/launching.md"])
def test_train_commands_load(path):
    pattern = r'(?:distrl train|sbatch .*slurm\.sbatch) ([^`"\n]+)'
    commands = re.findall(pattern, code(ROOT / path))
    assert commands
    for arguments in commands:
        options = train_options(arguments)
        load_config(options["source"], options["overrides"] or [])
