"""JSON objects that carry their own checksum: the manifests of checkpoints and datasets."""

import json
from typing import Any

from distrl.storage.tensors import DamagedError, checksum


def sealed(fields: dict[str, Any]) -> bytes:
    """Returns the fields as JSON, with their checksum added under `sha256`."""
    return json.dumps(fields | {"sha256": _digest(fields)}).encode()


def unsealed(data: bytes, name: str) -> dict[str, Any]:
    """Returns the fields that `sealed` was given, or raises a `DamagedError` about `name`."""
    try:
        fields = dict(json.loads(data))
    except (ValueError, TypeError, RecursionError):
        raise DamagedError(f"{name} is not a JSON object") from None
    if fields.pop("sha256", None) != _digest(fields):
        raise DamagedError(f"{name} fails its checksum")
    return fields


def _digest(fields: dict[str, Any]) -> str:
    return checksum(json.dumps(fields, sort_keys=True).encode())
