"""One gradient step: the networks, a loss and an optimiser, on whatever batch they are given."""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from distrl.agent.losses import Batch, Loss, LossOutput
from distrl.agent.network import QNetwork, to_arrays, to_tensors
from distrl.agent.optimisers import Optimiser
from distrl.config.schema import Learner, settled
from distrl.errors import DivergedError
from distrl.experience import Arrays

Gradients = dict[Tensor, Tensor]  # by parameter


class Optimisation:
    """The state of learning, and the step that advances it. It reads no tensor on the host."""

    def __init__(self, online: QNetwork, loss: Loss, config: Learner, seed: int = 0) -> None:
        """The network and the loss must be on their final device."""
        self.online, self.loss, self._config, self._seed = online, loss, config, seed
        self.target = copy.deepcopy(online).frozen() if loss.needs_target else online
        self.updates = 0
        self._scheduled_lr = self.lr = settled(config.lr)
        named = [*online.named_parameters(), *loss.named_parameters("loss")]
        parameters: dict[str, Tensor] = {name: p for name, p in named if p.requires_grad}
        self._leaves = list(parameters.values())  # what the loss is differentiated by
        self._optimiser = Optimiser(parameters, online.torso, config, online.precision)
        self._losses = self.losses
        self._helper: ThreadPoolExecutor | None = None
        self.average_over_learners: Callable[[Sequence[Tensor]], None] = lambda _: None

    def stack_game_layers(self, batch_size: int, rows_per_game: int) -> None:
        """Makes the last layers one batched product. See `GameLayers.stack`."""
        games = self.online.games
        games.stack(batch_size, rows_per_game)
        if self.target is not self.online:
            self.target.games.stack(batch_size, rows_per_game)
        if games.stacked:
            views = set(games.parameters())
            self._leaves = [p for p in self._leaves if p not in views] + games.stacked

    def compile(self, **options: object) -> None:
        """Has `torch.compile` run the encoder and the loss, with their backward pass."""
        self._losses = torch.compile(self.losses, dynamic=False, **options)  # type: ignore[call-overload]

    def split_over_threads(self, cores: int) -> None:
        """Has two threads take half of each batch, and half of the cores each.

        They meet once per update. Splitting each operation makes all cores meet hundreds of times,
        and wait whenever an actor has taken one of them.
        """
        self._helper = ThreadPoolExecutor(1, "half-batch")
        self._helper.submit(_take_cores, cores // 2).result()
        _take_cores(cores // 2)

    def losses(self, batch: Batch) -> LossOutput:
        """Encodes a batch's observations, and works out its loss."""
        encoder, encoded = self.online.encoder, {}
        for obs, mask in (("obs", "mask"), ("next_obs", "next_mask")):
            if obs in batch:
                encoded[obs] = encoder(batch[obs], batch["game"])
                if (legal := encoder.action_mask(batch[obs])) is not None:
                    encoded[mask] = legal
        return self.loss(self.online, self.target, batch | encoded)

    def step(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Does one update, with the batch's `weight` on each sample.

        Returns the samples' new priorities, and the metrics.
        """
        gradients, output = self.gradients(batch)
        self.average_over_learners(list(gradients.values()))
        if stacked := self.online.games.stacked:
            gradients |= self.online.games.unstacked(*map(gradients.pop, stacked))
        norm = torch.nn.utils.get_total_norm(list(gradients.values()))
        if (limit := self._config.max_grad_norm) is not None:
            scale = (limit / (norm + 1e-6)).clamp_max(1)
            gradients = {leaf: gradient * scale for leaf, gradient in gradients.items()}
        self._optimiser.step(gradients)
        return output.priorities, {"loss": output.losses, **output.metrics, "grad_norm": norm}

    def gradients(self, batch: Batch) -> tuple[Gradients, LossOutput]:
        """The gradients of the batch's mean weighted loss, and the loss's output."""
        size = len(batch["weight"])
        if self._helper is None:
            return self._gradients_of(batch, size)
        halves = [{name: x.chunk(2)[half] for name, x in batch.items()} for half in (0, 1)]
        pending = self._helper.submit(self._gradients_of, halves[1], size)
        (gradients, first), (others, second) = self._gradients_of(halves[0], size), pending.result()
        for leaf, other in others.items():
            gradients[leaf] = gradients[leaf] + other if leaf in gradients else other
        metrics = {name: torch.cat([x, second.metrics[name]]) for name, x in first.metrics.items()}
        losses = torch.cat([first.losses, second.losses])
        output = LossOutput(losses, torch.cat([first.priorities, second.priorities]), metrics)
        # In the leaves' order, which all learners share, whichever half had which game.
        return {leaf: gradients[leaf] for leaf in self._leaves if leaf in gradients}, output

    def set_progress(self, progress: float) -> None:
        """Sets the learning rate for the share of the budget that is spent."""
        scale = 1 + (self._config.final_lr_scale - 1) * progress
        self._scheduled_lr = settled(self._config.lr) * scale
        self._set_lr()

    def count_update(self) -> None:
        """Counts an update, and does what is then due, such as a copy to the target network."""
        self.updates += 1
        if self.updates % self._config.target_updates == 0:
            self.copy_to_target()
        if self.updates < self._config.warmup_updates:
            self._set_lr()
        if self.loss.interval and self.updates % self.loss.interval == 0:
            # Several learners must draw the same numbers, or their weights would part.
            with torch.no_grad(), torch.random.fork_rng():
                torch.manual_seed(self._seed + self.updates)
                self.loss.on_interval(self.online, self.target)

    def copy_to_target(self) -> None:
        """Gives the target network the online network's weights."""
        if self.target is not self.online:
            self.target.load_state_dict(self.online.state_dict())

    def state(self) -> dict[str, Arrays]:
        """Everything that `load_state` needs, as the parts of a checkpoint."""
        weights = self.online.arrays()
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise DivergedError("the weights are not finite; try a lower learner.lr")
        optimiser = to_arrays(self._optimiser.tensors) | {"updates": np.array([self.updates])}
        parts = {"weights": weights, "optimiser": optimiser}
        if self.target is not self.online:
            parts["target"] = self.target.arrays()
        if own := self.loss.state_dict():
            parts["loss"] = to_arrays(own)
        return parts

    def load_state(self, state: dict[str, Arrays]) -> None:
        """Goes on from a checkpoint."""
        self.target.load_arrays(state.get("target", state["weights"]))
        self.online.load_arrays(state["weights"])
        self.loss.load_state_dict(to_tensors(state.get("loss", {})))
        saved = state["optimiser"]
        self.updates = int(saved["updates"][0])
        for name, tensor in self._optimiser.tensors.items():
            if name in saved:  # else learner.optimiser has changed
                tensor.copy_(torch.tensor(saved[name]))

    def _set_lr(self) -> None:
        warmed = min(1, (self.updates + 1) / max(1, self._config.warmup_updates))
        self.lr = self._scheduled_lr * warmed
        self._optimiser.lr.fill_(self.lr)

    def _gradients_of(self, rows: Batch, batch_size: int) -> tuple[Gradients, LossOutput]:
        output = self._losses(rows)
        losses = output.losses * rows["weight"]
        found = torch.autograd.grad(losses.sum() / batch_size, self._leaves, allow_unused=True)
        gradients = {
            leaf: _laid_out_as(leaf, gradient)
            for leaf, gradient in zip(self._leaves, found, strict=True)
            if gradient is not None
        }
        metrics = {name: values.detach() for name, values in output.metrics.items()}
        return gradients, LossOutput(losses.detach(), output.priorities.detach(), metrics)


def _laid_out_as(leaf: Tensor, gradient: Tensor) -> Tensor:
    """Fused optimisers pair parameters with gradients by their place in memory."""
    if gradient.stride() == leaf.stride():
        return gradient
    return torch.empty_like(leaf).copy_(gradient)


def _take_cores(cores: int) -> None:
    torch.get_num_threads()  # a thread's first use would otherwise reset it to the latest setting
    torch.set_num_threads(cores)
