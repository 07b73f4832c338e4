"""A local S3 server, behind a port that tests can close."""

import socket
import threading
from contextlib import contextmanager, suppress

import fsspec
import pytest
from moto.server import ThreadedMotoServer

from distrl.storage import bucket
from distrl.storage.remote import Remote


class Proxy:
    """Forwards a loopback port to another. While it is down, the port refuses connections."""

    def __init__(self, target):
        self._target, self._sockets, self._listener = target, [], None
        self._reserved = self._bound(0)  # so that nothing else takes the port meanwhile
        self.port = self._reserved.getsockname()[1]
        self.up()

    def up(self):
        if self._listener is None:
            self._listener = self._bound(self.port)
            self._listener.listen()
            threading.Thread(target=self._accept, args=(self._listener,), daemon=True).start()

    def down(self):
        if self._listener:
            _close(self._listener)
            self._listener = None
        while self._sockets:
            _close(self._sockets.pop())

    def close(self):
        self.down()
        self._reserved.close()

    def _bound(self, port):
        bound = socket.socket()
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        bound.bind(("127.0.0.1", port))
        return bound

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                pair = listener.accept()[0], socket.create_connection(self._target)
                self._sockets += pair
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=_forward, args=ends, daemon=True).start()


def _forward(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    _close(sink)


def _close(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()


@contextmanager
def local_s3(spools, quick=True):
    """Yields a direct client of a server that has the bucket `runs`, and the proxy for distrl."""
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    proxy = Proxy(server.get_host_and_port())
    with pytest.MonkeyPatch.context() as patch:
        options = {"key": "dummy", "secret": "dummy", "client_kwargs": {"region_name": "eu-west-1"}}
        if quick:
            options["config_kwargs"] = {"retries": {"max_attempts": 0}}
            patch.setattr("s3fs.S3FileSystem.retries", 1)
            patch.setattr(bucket, "BEAT_SECONDS", 0.3)
            patch.setattr(Remote, "retry_seconds", 0.05)
        through_proxy = options | {"endpoint_url": f"http://127.0.0.1:{proxy.port}"}
        patch.setitem(fsspec.config.conf, "s3", through_proxy)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("TMPDIR", str(spools))
        endpoint = "http://{}:{}".format(*server.get_host_and_port())
        files = fsspec.filesystem("s3", endpoint_url=endpoint, use_listings_cache=False)
        files.mkdirs("runs", exist_ok=True)
        yield files, proxy
    proxy.close()
    server.stop()
