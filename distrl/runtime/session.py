"""Connects to Ray: a cluster, or a private instance that keeps to loopback and sends nothing."""

import json
import logging
import os
import secrets
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from unittest import mock

import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from distrl.errors import RunError
from distrl.runtime.machine import Machine
from distrl.runtime.ray_pool import RayPool


@contextmanager
def joined(address: str) -> Iterator[RayPool]:
    """A pool on an existing cluster, or on the Ray that the caller has started."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
                raise RunError(f"cannot join a Ray cluster at {address!r}: {error}") from None
            stack.callback(ray.shutdown)
        yield RayPool(private=False)


@contextmanager
def sending_code(modules: Iterable[ModuleType], pool: RayPool) -> Iterator[RayPool]:
    """Has the user's own modules travel by value, since other nodes may not have their files."""
    with ExitStack() as stack:
        for module in set(modules):
            ray.cloudpickle.register_pickle_by_value(module)
            stack.callback(ray.cloudpickle.unregister_pickle_by_value, module)
        yield pool


@contextmanager
def private(machine: Machine, roles: int) -> Iterator[RayPool]:
    """A pool on a new Ray, which ends with the block. As many workers as `roles` start ahead."""
    secret = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    secret |= {"RAY_USAGE_STATS_ENABLED": "0"}
    with ExitStack() as stack:
        stack.callback(AuthenticationTokenLoader.instance().reset_cache)
        stack.enter_context(mock.patch.dict(os.environ, secret))
        AuthenticationTokenLoader.instance().reset_cache()
        # Ray reads its loopback switch at import, which the user's script may have done already.
        stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        address = stack.enter_context(_head(machine, roles))
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        stack.callback(ray.shutdown)
        yield RayPool(private=True, home=str(Path.home()))


@contextmanager
def _head(machine: Machine, roles: int) -> Iterator[str]:
    # Ray's socket paths start with this folder's, and may have only about 100 characters.
    short = len(tempfile.gettempdir()) < 20
    home = Path(tempfile.mkdtemp(prefix="distrl-", dir=None if short else "/tmp"))
    # Without this file in HOME, a head asks the cloud metadata addresses where it is.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    environment = os.environ | {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    options = {
        "num_cpus": roles,  # as many workers start ahead
        "num_gpus": machine.gpus,
        "object_store_memory": _store_bytes(machine),
        "_temp_dir": str(home),
    }
    read, write = os.pipe()
    with (home / "head.log").open("w+") as log, os.fdopen(read) as answer:
        head = subprocess.Popen(
            [sys.executable, "-m", "distrl.runtime.head", json.dumps(options), str(write)],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=environment,
            pass_fds=[write],
            start_new_session=True,  # Ctrl-C is for the driver, which saves first
        )
        os.close(write)
        try:
            if not (address := answer.readline().strip()):
                log.seek(0)
                raise RunError(f"Ray did not start:\n{log.read()[-2000:]}")
            yield address
        finally:
            head.communicate()
            shutil.rmtree(home, ignore_errors=True)


def _store_bytes(machine: Machine) -> int:
    """Room for the largest learner's state. Past /dev/shm's size, Ray maps a file instead."""
    shared = shutil.disk_usage("/dev/shm").free if Path("/dev/shm").is_dir() else 2e9
    return int(max(1e9, min(8e9, 0.25 * machine.memory, 0.9 * shared)))
