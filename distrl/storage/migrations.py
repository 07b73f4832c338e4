"""Brings what earlier formats saved up to date."""

from typing import Any

# Raised when presets change. A run goes on with the settings that it began with.
RECIPES = 2


def from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had even bins and whole frames, and no setting for either."""
    config = state["config"]
    config["head"]["squash"], config["network"]["downsample"] = 0, False
    return state | {"recipes": 1}
