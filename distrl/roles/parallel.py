"""A learner that is one of several, kept in step by torch's DistributedDataParallel."""

import os
import secrets
import socket
import tempfile
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path

import psutil
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from distrl.errors import PeerLostError
from distrl.experience import LearnerOutput, Samples
from distrl.roles.learner import Learner

Meeting = str | tuple[str, int]  # a file, or an address and a port

_TIMEOUT = timedelta(minutes=10)  # the supervisor notices a lost peer long before


class ParallelLearner(Learner):
    def host(self, address: str) -> Meeting:
        """On the first learner: opens the meeting point, and says where it is."""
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
        """`address` is this node's own."""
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
            self.forward = DistributedDataParallel(
                self.online,
                broadcast_buffers=False,
                # On a CPU, only the last layers of a batch's games get gradients.
                find_unused_parameters=not cuda and len(self.online.tasks.games) > 1,
            )
        except RuntimeError as error:
            raise PeerLostError(f"the learners could not meet: {error}") from error
        finally:
            if isinstance(meeting, str) and rank == 0:
                Path(meeting).unlink(missing_ok=True)

    def train(self, samples: Samples, progress: float) -> LearnerOutput:
        try:
            return super().train(samples, progress)
        except RuntimeError as error:
            # Gloo reports a broken connection as a plain RuntimeError.
            if isinstance(error, dist.DistError) or "gloo" in str(error).lower():
                raise PeerLostError(f"another learner was lost: {error}") from error
            raise
