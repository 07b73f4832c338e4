"""The errors that distrl raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A setting, name or file is wrong. The command line exits with status 2."""


class RunError(RuntimeError):
    """A run cannot go on. The message names the cause."""


class DivergedError(RunError):
    """The loss is not finite, so the learner's state must not be saved."""


class PeerLostError(RunError):
    """A role lost another role in mid-call. Its own state is sound."""


class RoleLostError(Exception):
    """The role that was called has died or hung. The supervisor is starting another."""


def nearest(name: str, choices: Iterable[str]) -> str:
    """The choice that looks most like `name`."""
    by_lower = {choice.lower(): choice for choice in choices}
    return by_lower[get_close_matches(name.lower()[:200], by_lower, n=1, cutoff=0)[0]]
