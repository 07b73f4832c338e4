"""Runs a script in network and process namespaces of its own, which have no way out."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

needs_namespaces = pytest.mark.skipif(
    os.geteuid() != 0 or not (shutil.which("unshare") and shutil.which("ip")),
    reason="needs root on Linux, with iproute2",
)


def isolated(module, *arguments):
    """When the script ends, the kernel ends all that it started."""
    namespaces = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    shell = ["sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"]  # stays, to reap orphans
    command = [*namespaces, *shell, sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=os.environ | {"DISTRL_ISOLATED": "1"}).returncode


def inside():
    return "DISTRL_ISOLATED" in os.environ


def ip(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)
