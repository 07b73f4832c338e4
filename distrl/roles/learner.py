"""The learner: trains the Q-network on the samples it is handed."""

import copy
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from distrl.agent.hardware import Graphed, pick_precision, tune_cuda
from distrl.agent.loss import Batch, Prepared, Rules, prepare, td_losses
from distrl.agent.network import QNetwork, to_arrays
from distrl.agent.optimisers import Optimiser
from distrl.agent.torsos.layers import Linear
from distrl.config import schema
from distrl.config.schema import settled
from distrl.errors import DivergedError
from distrl.experience import Arrays, LearnerOutput, Samples, TaskSpec
from distrl.replay import codec
from distrl.roles.feed import CudaFeed, Feed
from distrl.roles.overlap import Overlap

# Operations are long enough to split over cores in a batch larger than this, if the torso is also
# large, or convolves in float32.
_SMALL_BATCH, _SMALL_TORSO = 128, 1_000_000
METRICS = ("loss", "q", "td_error", "grad_norm", "clamped_share")


class Learner:
    def __init__(
        self,
        tasks: TaskSpec,
        config: schema.Learner,
        network: schema.Network,
        head: schema.Head,
        n_step: int,
        seed: int,
    ) -> None:
        self._config = config
        device = torch.device(settled(config.device))
        precision = pick_precision(config.precision, tasks, device)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.online = QNetwork(tasks, network, head, precision).to(device)
        self.target = copy.deepcopy(self.online).frozen()
        self.forward: Callable[[Tensor, Tensor], Tensor] = self.online
        parameters: dict[str, Tensor] = {
            name: p for name, p in self.online.named_parameters() if p.requires_grad
        }
        self._parameters = list(parameters.values())
        self._optimiser = Optimiser(parameters, config, precision)
        self._rules = Rules(config.double, config.targets == "sarsa", config.cql)
        self._updates = 0

        size, threads = config.batch_size // config.count, settled(config.threads)
        self._prepare, self._losses = prepare, td_losses
        self.update: Callable[..., Tensor] = self._update
        self._overlap: Overlap | None = None
        self.feed: Feed
        if device.type == "cuda":
            tune_cuda(precision)
            self.feed = CudaFeed(tasks, n_step, size, device, threads)
            self._use_cuda(tasks.frames(size, codec.window_frames(tasks, n_step)), device)
        else:
            self.feed = Feed(tasks, n_step, size, device)
            self._use_cores(threads, precision)

    def _use_cuda(self, frames: np.ndarray, device: torch.device) -> None:
        if self._config.compile:
            self._prepare = torch.compile(prepare, dynamic=False)
            self._losses = torch.compile(td_losses, dynamic=False)
        if self._config.count > 1:
            return
        self.update = Graphed(self._update)
        # A blank batch and no step: compiling now overlaps the actors' warm-up.
        whole = [torch.zeros(len(frames), dtype=torch.int64, device=device) for _ in range(4)]
        real = [torch.zeros(len(frames), device=device) for _ in range(3)]
        batch = Batch(torch.from_numpy(frames).to(device), *whole, *real)
        prepared = self._prepare(self.target, batch)
        losses = self._losses(self.online, self.forward, self._rules, batch, prepared)
        losses.loss.backward()

    def _use_cores(self, cores: int, precision: torch.dtype) -> None:
        torch.set_num_threads(cores)
        large = sum(p.numel() for p in self.online.torso.parameters()) > _SMALL_TORSO
        slow = self.online.tasks.kind == "atari" and precision == torch.float32
        if cores == 1 or (self.feed.batch_size > _SMALL_BATCH and (large or slow)):
            return
        self._overlap = Overlap(cores, self._optimiser)
        # Clipping, and averaging over learners, need every gradient before any step.
        if self._config.max_grad_norm is None and self._config.count == 1:
            for layer in self.online.torso.modules():
                if isinstance(layer, Linear) and layer.weight.requires_grad:
                    self._overlap.take_over(layer)

    def train(self, samples: Samples, progress: float) -> LearnerOutput:
        """One update per batch in `samples`. `progress` is the share of the budget spent."""
        scale = 1 + (self._config.final_lr_scale - 1) * progress
        self._optimiser.lr.fill_(settled(self._config.lr) * scale)
        rows: list[Tensor] = []
        period, size = self._config.target_updates, self.feed.batch_size
        while (done := len(rows) * size) < len(samples):
            # In stretches between target copies, since targets are worked out ahead.
            stretch = samples[done : done + (period - self._updates % period) * size]
            rows += self._updates_on(self.feed.batches(stretch))
            self._updates += len(stretch) // size
            if self._updates % period == 0:
                self.target.load_state_dict(self.online.state_dict())
        results = torch.stack(rows).cpu().numpy()  # the call's one host read
        metrics, errors, values = np.split(results, [len(METRICS), len(METRICS) + size], axis=1)
        if not np.isfinite(results).all():
            raise DivergedError(self._explain(metrics, samples))
        means = dict(zip(METRICS, metrics.mean(axis=0).tolist(), strict=True))
        return LearnerOutput(errors.ravel(), values.ravel(), means)

    def _updates_on(self, batches: Iterator[Batch]) -> list[Tensor]:
        if self._overlap is None:
            return [self.update(*batch).clone() for batch in batches]
        pairs = ((batch, self._prepare(self.target, batch)) for batch in batches)
        return [self._step(*pair) for pair in self._overlap.ahead(pairs)]

    def _update(self, *columns: Tensor) -> Tensor:
        batch = Batch(*columns)
        return self._step(batch, self._prepare(self.target, batch))

    def _step(self, batch: Batch, prepared: Prepared) -> Tensor:
        """Returns METRICS, then each sample's TD error, then each one's Q-value."""
        losses = self._losses(self.online, self.forward, self._rules, batch, prepared)
        for parameter in self._parameters:
            parameter.grad = None
        losses.loss.backward()
        found = {p: p.grad for p in self._parameters if p.grad is not None}
        norms = self._overlap.join() if self._overlap else []
        norm = torch.nn.utils.get_total_norm([*found.values(), *norms])
        if (limit := self._config.max_grad_norm) is not None:
            torch.nn.utils.clip_grads_with_norm_(list(found), limit, norm)
        self._optimiser.step(found)
        metrics = [
            losses.loss.detach(),
            losses.q.mean(),
            losses.errors.mean(),
            norm,
            losses.clamped,
        ]
        return torch.cat([torch.stack(metrics), losses.errors, losses.q])

    def measure_frames(self, samples: Samples) -> None:
        """Sets the mean frame of each game in `samples` that has none yet."""
        tasks = self.online.tasks
        for game in np.unique(samples.game).tolist():
            if not self.online.mean_frames[game].any():
                own = samples[samples.game == game]
                frames = tasks.frames(len(own), tasks.history)
                codec.decode_windows(own, tasks.history, frames)
                mean = torch.from_numpy(frames[:, -1].mean(axis=0).round())
                self.online.mean_frames[game] = self.target.mean_frames[game] = mean

    def weights(self) -> Arrays:
        return self.online.arrays()

    def start_from(self, arrays: Arrays) -> None:
        """Takes whichever weights are given."""
        self.online.load_arrays(arrays, strict=False)
        self.target.load_state_dict(self.online.state_dict())

    def state(self) -> dict[str, Arrays]:
        weights = self.online.arrays()
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise DivergedError("the weights are not finite; try a lower learner.lr")
        optimiser = to_arrays(self._optimiser.tensors) | {"updates": np.array([self._updates])}
        return {"weights": weights, "target": self.target.arrays(), "optimiser": optimiser}

    def load_state(self, state: dict[str, Arrays]) -> None:
        self.online.load_arrays(state["weights"])
        self.target.load_arrays(state["target"])
        saved = state["optimiser"]
        self._updates = int(saved["updates"][0])
        for name, tensor in self._optimiser.tensors.items():
            if name in saved:  # else learner.optimiser has changed
                tensor.copy_(torch.tensor(saved[name]))

    def _explain(self, metrics: np.ndarray, samples: Samples) -> str:
        row = int(np.isfinite(metrics).all(axis=1).argmin())
        shown = ", ".join(
            f"{name} {value:.3g}" for name, value in zip(METRICS, metrics[row], strict=True)
        )
        if not np.isfinite(samples.reward).all():
            cause = "an env gave a reward that is not finite"
        elif self.online.tasks.kind == "vector" and any(
            not batch.frames.isfinite().all() for batch in self.feed.batches(samples)
        ):
            cause = "an env gave an observation that is not finite"
        else:
            cause = "training diverged; try a lower learner.lr, or learner.max_grad_norm"
        update = self._updates - len(metrics) + row + 1
        return f"the loss is not finite at update {update:,} ({shown}): {cause}"
