"""GPUs that torch counts but cannot use, with torch's answers faked."""

import warnings

import pytest
import torch

import distrl
from distrl.runtime.machine import this_machine
from tests.support import log_of

BUILT = ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120", "compute_120"]
TINY = ["run.driver=local", "run.steps=64"]


def fake(monkeypatch, *cards, driver_is_old=False):
    def is_available():
        if driver_is_old:
            warnings.warn("The NVIDIA driver on your system is too old.", stacklevel=1)
        return not driver_is_old

    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: BUILT)
    monkeypatch.setattr(torch.cuda, "get_device_capability", cards.__getitem__)


@pytest.mark.parametrize(
    ("cards", "usable"),
    [([], 0), ([(6, 1)], 0), ([(7, 0)], 0), ([(8, 9), (13, 0)], 2), ([(9, 0), (6, 1), (9, 0)], 1)],
)
def test_only_cards_with_kernels_count(monkeypatch, cards, usable):
    fake(monkeypatch, *cards)
    machine = this_machine()
    assert machine.gpus == usable
    assert ("compute capability" in machine.gpu_problem) == (usable < len(cards))


@pytest.mark.filterwarnings("ignore:The NVIDIA driver")
def test_an_old_driver_means_the_cpu_unless_the_gpu_was_asked_for(monkeypatch, tmp_path):
    fake(monkeypatch, (9, 0), driver_is_old=True)
    for setting in ("learner.device=cuda", "actors.inference=gpu"):
        with pytest.raises(distrl.InputError, match="driver on your system is too old"):
            distrl.train("cartpole", [*TINY, setting], tmp_path)
    summary = distrl.train("cartpole", [*TINY, "learner.device=auto"], tmp_path)
    assert summary["launches"][0]["auto"]["learner.device"] == "cpu"
    assert "Using the CPU" in log_of(tmp_path) and "too old" in log_of(tmp_path)
