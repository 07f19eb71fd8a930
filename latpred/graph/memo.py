"""A bounded cache, for results whose key is cheaper to make than the arguments are to hash."""

from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Memo(dict[Key, Value]):
    """It forgets everything when it is full. Threads may share it, if no value ever changes."""

    def __init__(self, most: int) -> None:
        """Start empty."""
        super().__init__()
        self._most = most

    def keep(self, key: Key, value: Value) -> Value:
        """Store the value, and return it."""
        if len(self) >= self._most:
            self.clear()
        self[key] = value
        return value
