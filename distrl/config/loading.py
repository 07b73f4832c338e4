"""From a preset or a file, and `key=value` overrides, to a checked `Config`."""

import io
import json
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from distrl.config import presets
from distrl.config.schema import Config
from distrl.errors import InputError, nearest

MAX_FILE_BYTES = 1 << 20
MAX_NODES = 10_000
SWEEP = "sweep"
UNSET = "???"  # in a preset: the user must say
BUDGETS = {"run.steps", "run.minutes"}
# Settings that hold named arguments for other code.
_ARGUMENTS = (
    *("env.kwargs", "env.wrapper_kwargs"),
    *("learner.loss_kwargs", "network.kwargs", "head.kwargs"),
)
_PATHS = ("run.init_from", "data.paths", "env.roms")  # where `2024_01` and `try #2` are names
_TASKS_FILES = ("env.kwargs.pgn", "env.kwargs.words")  # likewise, but any env may have these keys
_OCTAL_OR_CLOCK = re.compile(r"[-+]?(0[\d_]+|\d[\d_]*(:[0-5]?\d)+(\.\d*)?)")
_PARSE_ERRORS = (yaml.YAMLError, OmegaConfBaseException, RecursionError, OSError, ValueError)

Layer = dict[str, Any]  # settings by dotted key
Source = str | PathLike[str] | Config


def is_file(source: str | PathLike[str]) -> bool:
    """Whether `source` names a file, and not a preset."""
    path = Path(source)
    return path.suffix.lower() in (".yaml", ".yml") or len(path.parts) > 1


def load_config(
    source: Source, overrides: Sequence[str] = (), saved: Layer | None = None
) -> Config:
    """Merges a preset or a YAML file with `key=value` overrides, and checks the result.

    A file may extend a preset with `preset: NAME`. The `saved` settings of a run that resumes
    outrank presets, but not what the user wrote.
    """
    if isinstance(overrides, str):
        raise InputError(f"overrides must be a list, such as [{overrides!r}]")
    layers = _layers(source)
    is_users = isinstance(source, Config) or is_file(source)
    layers.insert(-1 if is_users else len(layers), saved or {})
    layers.append({key: value for text in overrides for key, value in override(text).items()})
    merged: Layer = {}
    for layer in layers:
        if any(str(layer.get(key)).lower() not in ("none", "auto") for key in BUDGETS):
            merged = {key: value for key, value in merged.items() if key not in BUDGETS}
        for emptied in (key for key in _ARGUMENTS if key in layer and not layer[key]):
            del layer[emptied]
            merged = {key: value for key, value in merged.items() if not key.startswith(emptied)}
        merged |= layer
    merged.pop(SWEEP, None)
    config = _validate(merged)
    if config.run.steps is None and config.run.minutes is None:
        raise InputError("the run has no budget; set run.steps or run.minutes")
    return config


def load_axes(source: str | PathLike[str]) -> Any:
    """The `sweep` section, as written. Training ignores it."""
    return next((layer[SWEEP] for layer in reversed(_layers(source)) if SWEEP in layer), {})


def to_yaml(config: Config) -> str:
    """The config as plain YAML."""
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def to_commented_yaml(config: Config, axes: Any = None) -> str:
    """The config as YAML, with each setting's description and a sweep's axes."""
    lines = []
    for name, section in config:
        lines.append(f"\n{name}:")
        for key, value in section.model_dump(mode="json").items():
            shown = "auto" if value is None else json.dumps(value, ensure_ascii=False)
            # Offline, an env setting that stands in a file would outrank the dataset's.
            left_to_data = config.offline and name == "env" and key not in section.model_fields_set
            off = "# " if left_to_data else ""
            lines.append(f"  # {type(section).model_fields[key].description}")
            lines.append(f"  {off}{key}: {shown}")
    if axes:
        lines.append(f"\n# What `distrl sweep` varies.\n{SWEEP}: {json.dumps(axes)}")
    return "\n".join(lines)


def _layers(source: Source) -> list[Layer]:
    if isinstance(source, Config):
        return [flatten(source.model_dump(mode="json"))]
    return _file(Path(source)) if is_file(source) else _preset(str(source))


def _preset(name: str) -> list[Layer]:
    return _with_base(_parse(presets.text(name).encode(), name))


def _file(path: Path) -> list[Layer]:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES:,} bytes, the limit for a config")
    return _with_base(_parse(data, str(path)))


def _with_base(layer: Layer) -> list[Layer]:
    base = layer.pop("preset", None)
    return [layer] if base is None else [*_preset(str(base)), layer]


def _parse(data: bytes, origin: str) -> Layer:
    try:
        loaded = OmegaConf.load(io.BytesIO(data), max_yaml_expanded_nodes=MAX_NODES)
        # Unresolved, so that ${oc.env:...} stays text.
        tree = OmegaConf.to_container(loaded, resolve=False)
        _check_numbers(data)
    except _PARSE_ERRORS as error:
        raise InputError(f"{origin} is not a valid config: {_one_line(error)}") from None
    if not isinstance(tree, dict):
        raise InputError(f"{origin} must hold sections of settings, such as `run: {{steps: 1e6}}`")
    return flatten(tree)


def override(text: str) -> Layer:
    """Parses one `key=value` argument."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        raise InputError(f"{text!r} is not a setting; write key=value, such as run.steps=1e6")
    if _spelled(key) in _PATHS and value[0] not in "['\"" and value.lower() != "null":
        return flatten({key: value})
    if _spelled(key) in _TASKS_FILES and Path(value).expanduser().exists():
        return flatten({key: value})
    try:
        parsed = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={value}"]), resolve=False)
        _check_numbers(value)
    except _PARSE_ERRORS as error:
        raise InputError(f"cannot read the value of {key}: {_one_line(error)}") from None
    assert isinstance(parsed, dict)
    return flatten({key: parsed["value"]})


def _check_numbers(text: str | bytes) -> None:
    """YAML reads 010 as 8 and 1:30 as 90, which nobody means."""
    for token in yaml.scan(text):
        word = token.value if isinstance(token, yaml.ScalarToken) and token.plain else ""
        if _OCTAL_OR_CLOCK.fullmatch(word):
            raise ValueError(f"{word} is ambiguous; write a plain number, or quote a name")


def flatten(tree: dict[Any, Any], prefix: str = "") -> Layer:
    """Turns nested sections into settings by dotted key."""
    layer: Layer = {}
    for name, value in tree.items():
        key = _spelled(f"{prefix}{name}")
        if isinstance(value, dict) and (
            key in Config.model_fields or (key in _ARGUMENTS and value)
        ):
            found = flatten(value, f"{key}.")
        else:
            found = {} if value is None and key in Config.model_fields else {key: value}
        if twice := found.keys() & layer.keys():
            raise InputError(f"{min(twice)} is set twice")
        layer |= found
    return layer


def _spelled(key: str) -> str:
    """Our own keys ignore case and hyphens; arguments for other code are left as written."""
    ours = key.split(".", 2)
    return ".".join([part.strip().lower().replace("-", "_") for part in ours[:2]] + ours[2:])


def _validate(layer: Layer) -> Config:
    known = Config().flat()
    tree: dict[str, Any] = {name: {} for name in Config.model_fields}
    for key, value in layer.items():
        if key.startswith(tuple(f"{holder}." for holder in _ARGUMENTS)):
            section, name, argument = key.split(".", 2)
            tree[section].setdefault(name, {})[argument] = value
        elif key in _ARGUMENTS:
            raise InputError(f"{key} holds named arguments; write {key}.NAME=VALUE")
        elif key in known:
            section, name = key.split(".")
            tree[section][name] = value
        else:
            same_name = [k for k in known if k.split(".")[1] == key.rpartition(".")[2]]
            guess = nearest(key, same_name or known)
            raise InputError(f"unknown setting {key!r}; did you mean {guess!r}?")
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0])) from None


def _explain(error: ErrorDetails) -> str:
    key, value = ".".join(map(str, error["loc"][:2])), error["input"]
    message = f"{key}={value} is not valid: {error['msg'].replace('Input', 'it', 1)}"
    if error["type"] == "literal_error":
        choices = re.findall(r"'(\w+)'", error["msg"])
        message += f"; did you mean {nearest(str(value), choices)!r}?"
    return message


def _one_line(error: Exception) -> str:
    return re.sub(r'\s*in "<[\w ]+>",', " at", " ".join(str(error).split()))[:400]
