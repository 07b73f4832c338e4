"""The learner: keeps a buffer on its device, and trains the Q-network on samples from it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from distrl import heartbeat
from distrl.agent.hardware import Graphed, free_memory, tune_cuda
from distrl.agent.losses import Batch
from distrl.agent.optimisation import Optimisation
from distrl.agent.reward_scale import RewardScaling
from distrl.config import schema
from distrl.config.schema import settled
from distrl.errors import DivergedError
from distrl.experience import Arrays, Delivery, Segments, Weights
from distrl.replay.buffer import Buffer, BufferSize, BufferStats
from distrl.replay.decoding import Decoded, decode
from distrl.tasks.generators import GlobalGenerators

_SAMPLES_PER_STATISTIC = 256
_FREE_MEMORY_SHARE = 0.85


class BufferPlan(NamedTuple):
    """What a learner needs to know to size its buffer."""

    slots: int  # its share of the replay's segments, for each game
    lookahead: int
    in_order: bool  # whether each env's segments reach it one after the other
    reserved_bytes: float  # of its device's memory, for other roles


class LearnerOutput(NamedTuple):
    """What a learner returns from one call to `train`."""

    metrics: dict[str, float]  # means over the call's updates
    histograms: Arrays  # values from its last batch
    buffer: BufferStats


class Learner:
    """The role that learns. One update draws a batch, steps, and writes priorities back.

    All of that happens on the device. On a GPU it is compiled, and replayed as one CUDA graph.
    """

    def __init__(
        self,
        optimisation: Optimisation,
        config: schema.Learner,
        replay: schema.Replay,
        plan: BufferPlan,
        seed: int,
    ) -> None:
        self.optimisation, self._config, self._replay = optimisation, config, replay
        self._rng = np.random.default_rng(seed)
        self._generators = GlobalGenerators(seed)  # for a loss or a torso that draws numbers
        online = optimisation.online
        self._device, self._games = online.legal.device, len(online.spec.games)
        self._batch_size = config.batch_size // config.count
        self._games_per_batch = min(settled(config.games_per_batch), self._games, self._batch_size)
        self._unmeasured = list(range(self._games))
        self._scaling = None
        if online.scales_rewards:
            self._scaling = RewardScaling(online, optimisation.target, replay.gamma)
        self._decoder = ThreadPoolExecutor(1, "decoder")
        self._sample: Callable[[Tensor, Tensor], tuple[Tensor, Batch]] = self.sample
        self._update: Callable[[Tensor, Tensor], dict[str, Tensor]] = self.update
        if self._device.type != "cpu":
            rows_per_game = -(-self._batch_size // self._games_per_batch)
            optimisation.stack_game_layers(self._batch_size, rows_per_game)
        if self._device.type == "cuda":
            self._start_on_cuda(plan)
        else:
            self.buffer = self._make_buffer(plan)

    def add(self, *deliveries: Delivery) -> BufferStats:
        """Decodes segments into the buffer."""
        self._insert(self._decode(deliveries))
        return self.buffer.stats

    def train(self, updates: int, progress: float, *deliveries: Delivery) -> LearnerOutput:
        """Takes in new segments, and does the updates. `progress` is the budget's spent share."""
        if self._device.type == "cpu" or self._unmeasured or not self.buffer.sizes.all():
            self.add(*deliveries)
            deliveries = ()
        # A GPU updates while a thread decodes, and sees these segments from the next call on.
        decoding = self._decoder.submit(self._decode, deliveries) if deliveries else None
        if self._unmeasured:
            self.measure_inputs()
        if self._scaling:
            self._scaling.apply(self._largest_over_learners(self._scaling.wanted()))
        self.optimisation.set_progress(progress)
        rows, games = [], self._games_of(updates)
        with self._generators.in_use():
            for game, uniform in zip(games, self._uniform(updates), strict=True):
                metrics = self._update(game, uniform)
                rows.append(metrics["means"].clone())  # a graph reuses its outputs
                self.optimisation.count_update()
                heartbeat.beat()
        decoded = decoding.result() if decoding else None
        self._wait_for_device()
        self._insert(decoded)
        return self._output(torch.stack(rows).cpu().numpy(), metrics, games[-1].cpu().numpy())

    def sample(self, game: Tensor, uniform: Tensor) -> tuple[Tensor, Batch]:
        """Draws a transition of each given game. Returns their indices, and the batch."""
        index, weight = self.buffer.draw(game, uniform)
        return index, self.buffer.gather(index) | {"weight": weight}

    def update(self, game: Tensor, uniform: Tensor) -> dict[str, Tensor]:
        """Does one whole update. Returns its metrics, and last, under `means`, all their means."""
        index, batch = self._sample(game, uniform)
        priorities, metrics = self.optimisation.step(batch)
        self.buffer.set_priorities(index, priorities)
        return metrics | {"means": torch.stack([values.mean() for values in metrics.values()])}

    def compile(self, **options: object) -> None:
        """Has `torch.compile` run the sampling and the loss."""
        self._sample = torch.compile(self.sample, dynamic=False, **options)  # type: ignore[call-overload]
        self.optimisation.compile(**options)

    def measure_inputs(self) -> None:
        """Has the encoder measure each game that has data and no statistics yet."""
        encoder = self.optimisation.online.encoder
        for game in encoder.unmeasured_games():
            if self.buffer.sizes[game]:
                rows = torch.full((_SAMPLES_PER_STATISTIC,), game, device=self._device)
                _, batch = self.sample(rows, self._uniform(1, len(rows))[0])
                encoder.measure(game, batch["obs"])
        self._share_statistics(list(encoder.buffers()))
        self.optimisation.target.encoder.load_state_dict(encoder.state_dict())
        self._unmeasured = encoder.unmeasured_games()

    def precision(self) -> str:
        """The torso's number type, which may depend on hardware that only the learner sees."""
        return str(self.optimisation.online.precision).removeprefix("torch.")

    def weights(self, version: int) -> Weights:
        """A copy of the online network's weights, labelled with this version."""
        return Weights(version, self.optimisation.online.arrays())

    def start_from(self, arrays: Arrays) -> None:
        """Takes whichever weights are given, for both networks."""
        self.optimisation.online.load_arrays(arrays, strict=False)
        self.optimisation.copy_to_target()

    def state(self) -> dict[str, Arrays]:
        """The networks and the optimiser, as the parts of a checkpoint."""
        return self.optimisation.state()

    def load_state(self, state: dict[str, Arrays]) -> None:
        """Goes on from what `state` returned."""
        self.optimisation.load_state(state)

    def priorities(self) -> Arrays:
        """The buffer's priorities, as a part of a checkpoint."""
        return self.buffer.priorities()

    def load_priorities(self, saved: Arrays) -> None:
        """Gives the segments in the buffer the priorities that any learner saved for them."""
        self.buffer.load_priorities(saved)

    def _share_statistics(self, statistics: Sequence[Tensor]) -> None:
        """A lone learner has nobody to agree with."""

    def _largest_over_learners(self, values: Tensor) -> Tensor:
        return values

    def _start_on_cuda(self, plan: BufferPlan) -> None:
        """Compiles now, while the actors warm up. The buffer gets the memory that a step leaves."""
        tune_cuda(self.optimisation.online.precision)
        torch.cuda.manual_seed(int(self._rng.integers(2**63)))
        blank = self._games_of(1)[0]
        if self._config.compile:
            self.compile()
        self.buffer = self._make_buffer(plan._replace(slots=1))
        for _ in range(2):  # the first time, cuDNN's tuning gives the step's memory back
            self.optimisation.gradients(self.sample(blank, self._uniform(1)[0])[1])
        self.buffer = self._make_buffer(plan)
        self.optimisation.gradients(self._sample(blank, self._uniform(1)[0])[1])
        if self._config.count == 1:
            self._update = Graphed(self.update)

    def _make_buffer(self, plan: BufferPlan) -> Buffer:
        free = free_memory(self._device)
        nbytes = _FREE_MEMORY_SHARE * max(free - plan.reserved_bytes, free / 4)
        if self._config.buffer_gb is not None:
            nbytes = min(nbytes, self._config.buffer_gb * 1e9)
        layout = self.optimisation.online.encoder.stored_layout
        size = BufferSize.within(
            nbytes, self._games, plan.slots, layout, plan.lookahead, plan.in_order
        )
        return Buffer(self._games, layout, size, self._replay, self._device)

    def _decode(self, deliveries: Sequence[Delivery]) -> tuple[np.ndarray, Decoded] | None:
        if not any(len(delivery.keys) for delivery in deliveries):
            return None
        online = self.optimisation.online
        segments = Segments.concatenate([delivery.segments for delivery in deliveries])
        decoded = decode(segments, online.spec.observation, self._replay, online.encoder.shrink)
        return np.concatenate([delivery.keys for delivery in deliveries]), decoded

    def _insert(self, decoded: tuple[np.ndarray, Decoded] | None) -> None:
        if decoded is not None:
            keys, segments = decoded
            self.buffer.insert(keys, segments)
            if self._scaling:
                self._scaling.observe(segments.game, segments.step_rewards)

    def _games_of(self, updates: int) -> Tensor:
        """The sorted games of each batch's rows, as (updates, B). Games take turns, equally."""
        width = self._games_per_batch
        # By the update's number, so that several learners train the same games' layers.
        first = (self.optimisation.updates + np.arange(updates))[:, None] * width
        # A random offset decides which games get the rows that do not divide evenly.
        seats = (self._rng.integers(width, size=(updates, 1)) + np.arange(self._batch_size)) % width
        return torch.from_numpy(np.sort((first + seats) % self._games)).to(self._device)

    def _uniform(self, updates: int, rows: int | None = None) -> Tensor:
        shape = updates, self.buffer.random_numbers, rows or self._batch_size
        return torch.from_numpy(self._rng.random(shape, np.float32)).to(self._device)

    def _wait_for_device(self) -> None:
        if self._device.type == "cuda":
            done = torch.cuda.Event(blocking=True)  # sleep, don't spin: emulators need the core
            done.record()
            done.synchronize()

    def _output(
        self, means: np.ndarray, last: dict[str, Tensor], game: np.ndarray
    ) -> LearnerOutput:
        """`last` has the metrics of the last batch, and `game` its rows' games."""
        names = list(last)[:-1]
        if not np.isfinite(means).all():
            row = int(np.isfinite(means).all(axis=1).argmin())
            update = self.optimisation.updates - len(means) + row + 1
            shown = ", ".join(f"{name} {x:.3g}" for name, x in zip(names, means[row], strict=True))
            raise DivergedError(
                f"the loss is not finite at update {update:,} ({shown}): training diverged; "
                "try a lower learner.lr, or learner.max_grad_norm"
            )
        tags = self.optimisation.loss.histograms
        histograms = {tag: last[name].cpu().numpy() for tag, name in tags.items()}
        metrics = dict(zip(names, means.mean(axis=0).tolist(), strict=True))
        metrics["lr"] = self.optimisation.lr
        if self._games > 1:
            losses, named = last["loss"].cpu().numpy(), self.optimisation.online.spec.games
            for each in np.unique(game):
                metrics[f"game_loss/{named[each]}"] = float(losses[game == each].mean())
        return LearnerOutput(metrics, histograms, self.buffer.stats)
