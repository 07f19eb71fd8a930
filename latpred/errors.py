"""The errors that latpred raises. Each message names the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class LatpredError(Exception):
    """The base of every error that latpred raises on purpose."""


class UsageError(LatpredError):
    """An argument or an output path cannot be used."""


class ModelError(LatpredError):
    """A model cannot be read, or contradicts itself."""


class DeviceError(LatpredError):
    """A device is unknown, busy, or cannot run the runtime."""


class MeasurementError(DeviceError):
    """One measurement failed: the runtime refused the model, crashed or hung."""


class MeasurementTimeoutError(MeasurementError):
    """The runtime gave no answer in time."""


class MissingRuntimeError(DeviceError):
    """The runtime is not installed on the device."""


class ConnectionLostError(DeviceError):
    """The connection to a device dropped, and may come back."""


class ProfileError(LatpredError):
    """A profile or its measurements are missing, damaged or too new."""


class ClusterError(LatpredError):
    """A cluster is described wrongly, or cannot hold the model."""


class RunError(LatpredError):
    """A pipeline stopped. The first `frames_done` inputs got their outputs, and no others."""

    def __init__(self, message: str, frames_done: int = 0) -> None:
        super().__init__(message)
        self.frames_done = frames_done


class TrainingError(LatpredError):
    """Training stopped. The checkpoint has the rounds that were finished."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """The sentence that follows an unknown name: the nearest valid one, or all of them."""
    choices = list(valid)
    nearest = get_close_matches(name[:100].lower(), choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."
