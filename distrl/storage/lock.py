"""What the locks of folders and buckets have in common."""

from distrl.errors import InputError

LOCK = ".lock"


def in_use(location: str) -> InputError:
    """Returns the error for a directory whose lock another live run holds."""
    return InputError(f"another live run is using {location}; stop it, or pick another --run-dir")
