"""A learner that is one of several, kept in step by averaging their gradients."""

import os
import secrets
import socket
import tempfile
from collections.abc import Sequence
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path

import psutil
import torch
import torch.distributed as dist
from torch import Tensor

from distrl.errors import PeerLostError
from distrl.experience import Delivery
from distrl.roles.learner import Learner, LearnerOutput

Meeting = str | tuple[str, int]  # a file, or an address and a port

_TIMEOUT = timedelta(minutes=10)  # the supervisor notices a lost peer long before


class ParallelLearner(Learner):
    """A learner with its own share of the segments and of each batch. All have the same weights."""

    def host(self, address: str) -> Meeting:
        """Opens the meeting point on the first learner, and returns where it is."""
        if ip_address(address).is_loopback:  # a TCP store would send DNS queries off the machine
            return str(Path(tempfile.gettempdir(), f"distrl-meeting-{secrets.token_hex(8)}"))
        # Given no socket, the store would listen on every interface.
        listener = socket.create_server((address, 0))
        port = listener.getsockname()[1]
        self._store = dist.TCPStore(
            address,
            port,
            is_master=True,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )
        return address, port

    def join(self, address: str, meeting: Meeting, rank: int) -> None:
        """Waits for all learners to meet. `address` is this node's own."""
        for interface, found in psutil.net_if_addrs().items():
            if any(entry.address == address for entry in found):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
                os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
        cuda = self._config.device == "cuda"
        try:
            store = dist.FileStore(meeting) if isinstance(meeting, str) else dist.TCPStore(*meeting)
            dist.init_process_group(
                "nccl" if cuda else "gloo",
                store=store,
                rank=rank,
                world_size=self._config.count,
                timeout=_TIMEOUT,
            )
            # NCCL connects only now, and needs the meeting point for that.
            dist.all_reduce(torch.zeros(1, device=self._device))
            self.optimisation.average_over_learners = self._average
        except RuntimeError as error:
            raise PeerLostError(f"the learners could not meet: {error}") from error
        finally:
            if isinstance(meeting, str) and rank == 0:
                Path(meeting).unlink(missing_ok=True)

    def train(self, updates: int, progress: float, *deliveries: Delivery) -> LearnerOutput:
        """As for one learner, but a lost peer raises `PeerLostError`."""
        try:
            return super().train(updates, progress, *deliveries)
        except RuntimeError as error:
            # Gloo reports a broken connection as a plain RuntimeError.
            if isinstance(error, dist.DistError) or "gloo" in str(error).lower():
                raise PeerLostError(f"another learner was lost: {error}") from error
            raise

    def _average(self, gradients: Sequence[Tensor]) -> None:
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        dist.all_reduce(flat)
        parts = flat.div_(self._config.count).split([gradient.numel() for gradient in gradients])
        for gradient, part in zip(gradients, parts, strict=True):
            gradient.copy_(part.view(gradient.shape))

    def _share_statistics(self, statistics: Sequence[Tensor]) -> None:
        """All take the first learner's."""
        for tensor in statistics:
            dist.broadcast(tensor, 0)

    def _largest_over_learners(self, values: Tensor) -> Tensor:
        dist.all_reduce(values, dist.ReduceOp.MAX)
        return values
