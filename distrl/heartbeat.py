"""Lets slow work show that it is moving, so that nobody takes it for a hang."""

from collections.abc import Callable

# Whoever watches this process for hangs adds itself here.
listeners: list[Callable[[], None]] = []


def beat() -> None:
    """Reports that one more piece of a long job is done, such as a step of an env."""
    for listener in listeners:
        listener()
