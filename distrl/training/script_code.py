"""Describes what a script or a notebook defines for a run, and nothing else that is in it.

The whole file will not do: it also holds the budget, and a notebook has no file.
"""

import ast
import dis
import inspect
import textwrap
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

# Mutable values as they were first seen, by id, since an env may keep counts or caches in them.
_first_seen: dict[int, tuple[object, Any]] = {}


def without_docstrings(tree: ast.AST) -> str:
    """The code in one standard layout. The tree is changed."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[1:] if ast.get_docstring(node) is not None else node.body
    return ast.unparse(tree)


class ScriptCode:
    """Collects definitions from `__main__`, with the globals and the modules that they use."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self._texts: dict[str, str] = {}
        self._variables: set[str] = set()  # globals that the code itself assigns to
        self._open: list[int] = []  # what is being described, since it may refer to itself

    def add(self, name: str, value: object) -> None:
        """Describes the value under this name, and whatever it refers to under theirs."""
        if name not in self._texts:
            self._texts[name] = ""
            outer, self._open = self._open, []
            self._texts[name] = self._describe(value)
            self._open = outer

    def texts(self) -> dict[str, str]:
        """Each name's description."""
        return {name: text for name, text in self._texts.items() if name not in self._variables}

    def _describe(self, value: Any) -> str:
        if isinstance(value, str | bytes | int | float | complex | np.generic | range | None):
            return repr(value)
        if id(value) in self._open:
            return "..."
        self._open.append(id(value))
        try:
            return self._describe_object(value)
        finally:
            self._open.pop()

    def _describe_object(self, value: Any) -> str:
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return value.__name__
        if isinstance(value, type | FunctionType) and value.__module__ != "__main__":
            self.modules.add(value.__module__ or "")
            return f"{value.__module__}.{value.__qualname__}"
        if isinstance(value, FunctionType):
            return self._describe_function(value)
        if id(value) not in _first_seen:
            _first_seen[id(value)] = value, _contents(value)
        parts = [self._describe(part) for part in _first_seen[id(value)][1]]
        return str(sorted(parts) if isinstance(value, set | frozenset) else parts)

    def _describe_function(self, function: FunctionType) -> str:
        for code in _nested(function.__code__):
            for step in dis.get_instructions(code):
                name = f"__main__:{step.argval}"
                if step.opname == "STORE_GLOBAL":
                    self._variables.add(name)
                elif step.opname == "IMPORT_NAME":
                    self.modules.add(step.argval)
                elif step.opname == "LOAD_GLOBAL" and step.argval in function.__globals__:
                    self.add(name, function.__globals__[step.argval])
        captured = [cell.cell_contents for cell in function.__closure__ or ()]
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        return str([_body(function.__code__), *map(self._describe, [*captured, *defaults])])


def _contents(value: Any) -> list[Any]:
    if isinstance(value, type):
        members = vars(value).items()
        # Python keeps its own notes in a class, such as its first line.
        own = [
            (k, v) for k, v in members if inspect.isfunction(v) or not k.startswith(("__", "_abc"))
        ]
        return [*value.__bases__, *own]
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, np.ndarray):
        return [value.shape, value.tolist() if value.dtype.hasobject else value.tobytes()]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if wrapped := inspect.getattr_static(value, "__wrapped__", None):  # as by `staticmethod`
        return [getattr(value, "__wrapped__", wrapped)]
    kind = type(value)
    if kind.__module__ == "__main__":
        return [kind, *getattr(value, "__dict__", {}).items()]
    # Of libraries' objects, only spaces are known to print the same in every process.
    return [kind, repr(value)] if kind.__module__.startswith("gymnasium.spaces") else [kind]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _body(code: CodeType) -> str:
    """The source if there is any, since bytecode differs between versions of Python."""
    try:
        if code.co_name != "<lambda>":  # whose source is its whole line
            return without_docstrings(ast.parse(textwrap.dedent(inspect.getsource(code))))
    except (OSError, SyntaxError):
        pass
    steps = (step for each in _nested(code) for step in dis.get_instructions(each))
    return str([(step.opname, _operand(step.argval)) for step in steps])


def _operand(value: object) -> object:
    if isinstance(value, frozenset):  # whose order differs between processes
        return sorted(map(repr, value))
    return value.co_name if isinstance(value, CodeType) else value
