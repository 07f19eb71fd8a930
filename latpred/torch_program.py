"""A network as plain data. latpred writes it, and the agent builds a PyTorch module from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypedDict


class ProgramConstant(TypedDict):
    """Without a `value`, it is drawn evenly from within `spread` of `centre`."""

    name: str
    shape: Sequence[int]
    dtype: str
    learns: bool
    value: Any  # nested lists, or None
    centre: float
    spread: float


class ProgramStep(TypedDict):
    name: str
    op: str
    settings: dict[str, Any]  # the operator's own
    inputs: list[str | ProgramConstant]  # an activation goes by its name
    outputs: list[str]


class TorchProgram(TypedDict):
    inputs: list[str]
    outputs: list[str]
    steps: list[ProgramStep]
