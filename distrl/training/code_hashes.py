"""Hashes the user's own code, leaving out comments, docstrings and formatting."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from gymnasium.envs.registration import EnvSpec

from distrl.config.schema import Config
from distrl.training.script_code import ScriptCode, without_docstrings
from distrl.training.users_code import users_code

# A launch records their versions instead.
_LIBRARIES = {"distrl", "gymnasium", "ale_py", "torch", "__main__", *sys.stdlib_module_names}


def code_hashes(config: Config) -> dict[str, str]:
    """A hash for each module of the user's that the run imports, and each definition in a script.

    Imports are read from the source, so it does not matter which of them have run yet.
    """
    script, named = ScriptCode(), set()
    for name, found in users_code(config).items():
        module = name.rpartition(":")[0]
        maker = found.entry_point if isinstance(found, EnvSpec) else found
        named |= {module, getattr(maker, "__module__", None) or ""}
        if module == "__main__" or getattr(maker, "__module__", None) == "__main__":
            script.add(name, maker)
        if isinstance(found, EnvSpec) and not module and not _is_libraries(maker):
            script.add(f"the registration of {name}", (found.kwargs, found.max_episode_steps))
    texts = script.texts()
    packages = {name.partition(".")[0] for name in named}
    left, seen = named | script.modules, set()
    while left:
        seen.add(name := left.pop())
        left |= {name.rpartition(".")[0]} - seen  # importing a module runs its packages
        if path := _source_file(name, packages):
            package = name if path.name == "__init__.py" else name.rpartition(".")[0]
            texts[name], imports = _parsed(path.read_bytes(), package)
            left |= imports - seen
    return {name: hashlib.sha256(texts[name].encode()).hexdigest()[:12] for name in sorted(texts)}


def _is_libraries(maker: object) -> bool:
    module = getattr(maker, "__module__", None) or ""
    return module != "__main__" and module.partition(".")[0] in _LIBRARIES


def _source_file(name: str, packages: set[str]) -> Path | None:
    """An installed package counts only if it is among `packages`. Nothing is imported."""
    top, *parts = name.split(".")
    if not top or top in _LIBRARIES:
        return None
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    if parts:
        stems = [Path(folder, *parts) for folder in spec.submodule_search_locations or ()]
        paths = [path for s in stems for path in (s / "__init__.py", s.with_suffix(".py"))]
    else:
        paths = [Path(spec.origin)] if spec.origin else []
    for path in paths:
        is_installed = any(part.endswith("-packages") for part in path.parts)
        if path.suffix == ".py" and path.is_file() and (top in packages or not is_installed):
            return path
    return None


@lru_cache(maxsize=1024)  # a sweep asks once for each run
def _parsed(source: bytes, package: str) -> tuple[str, frozenset[str]]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # a module that is imported only on another path
        return repr(source), frozenset()
    # What runs only when the file is the script, such as a call of `train`, is no part of a model.
    tree.body = [
        node
        for node in tree.body
        if not (isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'")
        or node.orelse
    ]
    return without_docstrings(tree), frozenset(_imports(tree, package))


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), package
                )
                yield from (f"{module}.{alias.name}" for alias in node.names)
