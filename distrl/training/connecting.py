"""Finds where roles are to live: on a cluster, on a private Ray, or in this process."""

import os
import sys
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING

from distrl.config.schema import Config
from distrl.errors import InputError
from distrl.runtime.local_pool import local_pool
from distrl.runtime.machine import Machine
from distrl.runtime.pool import Pool
from distrl.training.users_code import users_modules

if TYPE_CHECKING:
    from distrl.runtime.ray_pool import RayPool


def join_cluster(stack: ExitStack, config: Config, address: str | None) -> "RayPool | None":
    """Joins the cluster at `address`, or the Ray that we are inside of, if there is one."""
    if config.run.driver == "local":
        if address is not None:
            raise InputError("--address needs run.driver=ray")
        return None
    if not (address or inside_ray()):
        return None
    from distrl.runtime.session import joined

    return stack.enter_context(joined(address or "auto"))


def inside_ray() -> bool:
    """Whether the caller has connected already, or was started by `ray job submit`."""
    ray = sys.modules.get("ray")
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ or bool(ray and ray.is_initialized())


def open_pool(
    config: Config, machine: Machine, cluster: "RayPool | None", processes: int
) -> AbstractContextManager[Pool]:
    """The pool for a launch's roles. A private Ray starts this many processes ahead."""
    if config.run.driver == "local":
        return local_pool(config.learner.threads)
    from distrl.runtime.session import private, sending_code

    if cluster:
        return sending_code(users_modules(config), cluster)
    return private(machine, processes)
