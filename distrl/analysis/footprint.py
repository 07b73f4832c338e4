"""The memory and disk that a run will need once its replay has grown."""

import math
from typing import NamedTuple

from distrl.config.schema import Config, settled
from distrl.experience import SEGMENT_STEPS
from distrl.tasks.spec import ObservationSpec
from distrl.tasks.task import Task

_COPIES_IN_CHECKPOINT = 4  # of the weights: they, the target's, and the optimiser's two moments
_PRIORITY_BYTES = 5  # of a transition in a checkpoint, with its share of its segment's key
_GPU_BUFFER_SHARE = 0.85


class Sizes(NamedTuple):
    """What a run comes to, and how much of that a trial of it held."""

    steps: float  # as the budget counts them
    steps_per_second: float
    transitions: float  # that it plays, or that its datasets have
    made: float  # those of them that are in a dataset of its own making
    in_trial: float  # those that the trial's replay held
    bytes_per_transition: float  # compressed


def needs(config: Config, task: Task, sizes: Sizes, trial_memory: int) -> dict[str, int]:
    """The bytes of memory, of a GPU's memory for each learner's buffer, and of disk."""
    run, spec = config.run, task.spec
    snapshots = sizes.steps // (run.snapshot_steps or math.inf)
    recorded = sizes.made + (sizes.steps if config.data.record else 0)
    if run.agent == "tabular":
        table = 8 * settled(spec.observation.states) * spec.actions[0]
        disk = table * (run.keep_checkpoints + 1 + snapshots)
        disk += recorded * task.compressed_frame_bytes()
        return {"memory_bytes": trial_memory, "gpu_buffer_bytes": 0, "disk_bytes": round(disk)}

    from distrl.agent.networks import sketch_network  # a table needs no torch

    network = sketch_network(spec, config.network, config.head)
    held, layout = min(sizes.transitions, config.replay.capacity), network.encoder.stored_layout
    memory = trial_memory + max(0, held - sizes.in_trial) * sizes.bytes_per_transition
    buffer, on_gpu = _buffer_bytes(config, layout, held), config.learner.device == "cuda"
    if not on_gpu:
        grown = max(0, buffer - _buffer_bytes(config, layout, sizes.in_trial))
        memory += grown * config.learner.count

    weights = 4 * sum(parameter.numel() for parameter in network.parameters())
    checkpoint, replay = _COPIES_IN_CHECKPOINT * weights, 0.0
    if not config.offline:
        checkpoint += _PRIORITY_BYTES * round(held)
        # The files also keep what the older checkpoints need.
        since_oldest = run.keep_checkpoints * run.checkpoint_seconds * sizes.steps_per_second
        replay = min(sizes.steps, held + since_oldest)
    # A new checkpoint, or new best weights, are written before the old ones are removed.
    disk = checkpoint * (run.keep_checkpoints + 1) + weights * (2 + snapshots)
    disk += (replay + recorded) * sizes.bytes_per_transition
    return {
        "memory_bytes": round(memory),
        "gpu_buffer_bytes": round(buffer) if on_gpu else 0,
        "disk_bytes": round(disk),
    }


def _buffer_bytes(config: Config, layout: ObservationSpec, transitions: float) -> float:
    """One learner's decoded frames, when the replay holds this many transitions."""
    import torch

    from distrl.agent.hardware import free_memory
    from distrl.replay.buffer import BufferSize

    learner = config.learner
    limit = 1e9 * (learner.buffer_gb or math.inf)
    if learner.device == "cuda":
        limit = min(limit, _GPU_BUFFER_SHARE * free_memory(torch.device("cuda")))
    in_order = not config.offline and learner.count == config.replay.shards == 1
    slots = max(1, math.ceil(transitions / SEGMENT_STEPS / learner.count))
    size = BufferSize.within(limit, 1, slots, layout, config.lookahead, in_order)
    return size.frames * layout.frame_bytes
