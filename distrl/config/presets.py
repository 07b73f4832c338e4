"""The presets that ship with distrl: YAML files whose first line describes them."""

from pathlib import Path

from distrl.errors import InputError, nearest

_PACKAGE = Path(__file__).parent.parent
# A wheel has the presets inside the package, and a checkout has them beside it.
_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def names() -> list[str]:
    """The presets' names, sorted."""
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def text(name: str) -> str:
    """A preset's YAML. Its name may be in any case, with hyphens or underscores."""
    stem = name.strip().lower().replace("_", "-")
    if stem not in names():
        raise InputError(
            f"unknown preset {name!r}; did you mean {nearest(name, names())!r}? "
            "`distrl presets` lists them."
        )
    return (_FOLDER / f"{stem}.yaml").read_text(encoding="utf-8")


def description(name: str) -> str:
    """What a preset is for, in one line."""
    return text(name).splitlines()[0].removeprefix("# ")
