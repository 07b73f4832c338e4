"""The cores, memory and GPUs that a run may use."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Machine:
    """This machine, or on a cluster the node that the learner will get."""

    cores: int
    memory: int
    gpus: int
    in_cluster: bool = False

    def part(self, cores: int, gpus: int) -> "Machine":
        """A share of this machine, with memory in proportion to its cores."""
        return Machine(cores, int(self.memory * min(1, cores / self.cores)), gpus, self.in_cluster)


def this_machine(find_gpus: bool = True) -> Machine:
    """This machine's resources, within what a container or Slurm has allotted."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    memory = [psutil.virtual_memory().total]
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores.append(math.ceil(int(quota) / int(period)))
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            memory.append(int(Path("/sys/fs/cgroup", limit).read_text()))
    if slurm_cores := int(os.environ.get("SLURM_CPUS_ON_NODE", 0)):
        cores.append(slurm_cores)
    per_core = int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * slurm_cores
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE", per_core)):
        memory.append(megabytes << 20)
    return Machine(min(cores), min(memory), _gpus() if find_gpus else 0)


def _gpus() -> int:
    import torch  # only torch knows whether its build can use them

    return torch.cuda.device_count()
