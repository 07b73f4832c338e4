"""Short versions of the endurance scripts."""

import random
import subprocess
import sys

import pytest

from tests.endurance.kills import torment
from tests.runtime.isolation import needs_namespaces
from tests.support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("deadlines")]


def test_a_few_kills(tmp_path):
    torment(tmp_path / "run", ["Learner", "run in mid-checkpoint"], random.Random(0))


@needs_namespaces
@pytest.mark.timeout(600)
def test_a_cluster_loses_a_node_and_gains_one():
    command = [sys.executable, "-m", "tests.endurance.cluster", "--quick"]
    assert subprocess.run(command, cwd=ROOT).returncode == 0
