"""The cores, memory and GPUs that a run may use."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from distrl.runtime.gpus import usable_gpus


@dataclass(frozen=True)
class Machine:
    """This machine, or on a cluster the node that the learner will get."""

    cores: int
    memory: int
    gpus: int
    in_cluster: bool = False
    gpu_problem: str = ""  # why a GPU that torch counts is not among `gpus`

    @property
    def gpu_notes(self) -> list[str]:
        """What to tell the user about GPUs that are left unused."""
        using = f"only {self.gpus} GPU(s)" if self.gpus else "the CPU"
        return [f"Using {using}: {self.gpu_problem}."] if self.gpu_problem else []

    def part(self, cores: int, gpus: int) -> "Machine":
        """A share of this machine, with memory in proportion to its cores."""
        memory = int(self.memory * min(1, cores / self.cores))
        return replace(self, cores=cores, memory=memory, gpus=gpus)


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
    gpus, problem = usable_gpus() if find_gpus else (0, "")
    return Machine(min(cores), min(memory), gpus, gpu_problem=problem)
