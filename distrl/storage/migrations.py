"""Brings what earlier formats saved up to date."""

from typing import Any

# Raised when presets change. A run goes on with the settings that it began with.
RECIPES = 3


def from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had only even bins, and so no setting for them."""
    state["config"]["head"]["squash"] = 0
    return state | {"recipes": 1}
