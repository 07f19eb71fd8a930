"""Attributes that many layers share, and that caches can tell apart quickly."""

from collections.abc import Iterable
from typing import Any

import numpy as np


class SharedAttributes(dict[str, Any]):
    """They are never changed. Caches key on their `repr`, so it is exact and worked out once."""

    __slots__ = ("_text",)

    def __init__(self, items: Iterable[tuple[str, Any]]) -> None:
        """Take names and values."""
        super().__init__(items)
        self._text = repr({name: _exact(value) for name, value in self.items()})

    def __repr__(self) -> str:
        return self._text


def _exact(value: Any) -> Any:
    """An array's own `repr` rounds its numbers, and leaves some out."""
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, value.tolist()
    return value
