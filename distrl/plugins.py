"""Users' own losses, torsos, heads and envs, named by import path as `package.module:Name`."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from distrl.errors import InputError, nearest

# What the driver found, in the processes of its roles. They may not have the user's files.
carried: dict[str, Any] = {}


def is_path(name: str) -> bool:
    """Whether a name is an import path, and not one of ours."""
    return ":" in name


def load(path: str) -> Any:
    """Imports the named object, or for `module:`, the module. The working directory is searched
    last.
    """
    if path in carried:
        return carried[path]
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:  # importing runs the user's code, which may raise anything
        raise InputError(f"cannot import {path}: {type(error).__name__}: {error}") from error


def find(key: str, name: str, built_in: Mapping[str, Callable[..., Any]]) -> Callable[..., Any]:
    """The factory that the setting `key` names: one of ours, or the user's."""
    if name in built_in:
        return built_in[name]
    if not is_path(name):
        raise InputError(
            f"{key}={name} is not one of {', '.join(built_in)}, nor an import path; "
            f"did you mean {nearest(name, built_in)!r}?"
        )
    return load(name)


def call(
    key: str, name: str, built_in: Mapping[str, Callable[..., Any]], /, *args: Any, **kwargs: Any
) -> Any:
    """Calls the factory that the setting `key` names. Its failure is the input's fault."""
    factory = find(key, name, built_in)
    try:
        return factory(*args, **kwargs)
    except InputError:
        raise
    except Exception as error:  # the user's code or arguments may cause anything
        raise InputError(f"{key}={name} failed: {type(error).__name__}: {error}") from error


def takes(function: Callable[..., Any], parameter: str) -> bool:
    """Whether the function or class has a parameter of this name."""
    return callable(function) and parameter in inspect.signature(function).parameters


def modules_beside(names: Iterable[str]) -> list[ModuleType]:
    """The loaded top-level modules that lie beside the named ones, unless they are installed."""
    tops = {
        name: module
        for name, module in sys.modules.copy().items()
        if "." not in name and name != __package__ and name not in sys.stdlib_module_names
    }
    homes = {_home(tops.get(name.partition(".")[0])) for name in names}
    homes = {home for home in homes if home and not home.name.endswith("-packages")}
    return [
        module for name, module in tops.items() if name != "__main__" and _home(module) in homes
    ]


def _home(module: ModuleType | None) -> Path | None:
    """The folder that a top-level module or package was found in, or a notebook runs in."""
    if module is sys.modules["__main__"]:
        return Path(getattr(module, "__file__", "notebook")).resolve().parent
    spec = getattr(module, "__spec__", None)
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations))).resolve().parent
    return Path(spec.origin).resolve().parent if spec and spec.has_location else None
