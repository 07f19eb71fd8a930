"""Values that are not arrays of numbers, as JSON: strings, sequences, maps and optionals.

They are what a runtime takes and gives: arrays of objects, lists, dictionaries and None.
"""

from __future__ import annotations

import base64
import json
from typing import Any

import numpy as np

OBJECT = "object"  # the `dtype` in their `TensorSpec`


def encode(value: Any) -> bytes:
    """Raises TypeError for anything else."""
    return json.dumps(_as_data(value)).encode()


def decode(data: bytes) -> Any:
    """The value that `encode` was given. Strings come back in arrays of objects."""
    return json.loads(data, object_hook=_from_data)


def _as_data(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OSU":
            return {"objects": _as_data(value.ravel().tolist()), "shape": value.shape}
        return {"numbers": _as_data(value.tobytes()), "shape": value.shape, "type": value.dtype.str}
    if isinstance(value, dict):  # the keys may be integers, and JSON's may not
        return {"map": _as_data(list(value.items()))}
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, (list, tuple)):
        return list(map(_as_data, value))
    return value.item() if isinstance(value, np.generic) else value


def _from_data(data: dict[str, Any]) -> Any:
    if "objects" in data:
        return np.array(data["objects"], object).reshape(data["shape"])
    if "numbers" in data:  # NumPy makes no objects from a buffer
        return np.frombuffer(bytearray(data["numbers"]), data["type"]).reshape(data["shape"])
    return dict(data["map"]) if "map" in data else base64.b64decode(data["bytes"])
