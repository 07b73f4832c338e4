"""Records what each launch of a run was made with, and refuses to mix two versions of its code."""

from importlib import metadata
from typing import Any

from distrl.config.schema import Config
from distrl.errors import InputError
from distrl.storage.checkpoints import Checkpoint

Launch = dict[str, Any]

_PACKAGES = ("distrl", "torch", "ale-py", "gymnasium", "ray")


def launches_of(checkpoint: Checkpoint | None) -> list[Launch]:
    """The launches that led to the checkpoint, oldest first. Earlier releases recorded none."""
    return list(checkpoint.state["summary"].get("launches", [])) if checkpoint else []


def changed_code(checkpoint: Checkpoint | None, code: dict[str, str]) -> list[str]:
    """The names of the user's modules and definitions that differ from the checkpoint's."""
    if not (launches := launches_of(checkpoint)):
        return []
    before = launches[-1]["code"]
    return sorted(name for name in before | code if before.get(name) != code.get(name))


def check_code(
    location: str,
    checkpoint: Checkpoint | None,
    summary: dict[str, Any],
    config: Config,
    code: dict[str, str],
) -> list[str]:
    """Refuses changed code, unless it mends a failure or is accepted. Returns notes for the log."""
    if not (changed := ", ".join(changed_code(checkpoint, code))):
        return []
    if summary.get("status") == "failed":
        return [f"The code of {changed} has changed since the run failed; going on with it."]
    # A launch that was let in with this code may have ended before its first checkpoint.
    was_accepted = summary.get("launches") and summary["launches"][-1]["code"] == code
    if config.run.accept_code_change or was_accepted:
        return [f"The code of {changed} has changed; going on with it, as accepted."]
    raise InputError(
        f"the code of {changed} has changed since {location} was trained. Pick another --run-dir; "
        "run.init_from can start it from this run's weights. If the change does not affect "
        "learning, set run.accept_code_change=true."
    )


def describe_launch(
    asked: Config, config: Config, code: dict[str, str], resumed: Checkpoint | None, step: int
) -> Launch:
    """The record of a launch that begins at `step`. `config` is `asked` with `auto` resolved."""
    settings, unresolved = config.flat(), asked.flat()
    before = resumed.config.flat() if resumed else settings
    return {
        "first_step": step,
        "versions": {package: _version(package) for package in _PACKAGES},
        "auto": {k: v for k, v in settings.items() if unresolved[k] is None and v is not None},
        "changed_settings": {
            key: {"from": before[key], "to": value}
            for key, value in settings.items()
            if value != before[key]
        },
        "code": code,
        "changed_code": changed_code(resumed, code),
    }


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # as when the source was only copied to a cluster
        return None
