"""What the agent needs from a runtime. Each module here implements it for one."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any, Literal, Protocol, TypedDict

Feeds = dict[str, Any]


class Node(TypedDict):
    """One step of the graph that the runtime executes."""

    op: str
    inputs: list[str]  # without constants
    outputs: list[str]
    origins: list[str]  # names that may be a layer or tensor of the model that it came from
    activation: str  # the operator applied to its result, if any
    spelled_as: list[str]  # the layers that exporters write for `activation`, or else for `op`
    layout: Literal["inherited", "blocked", "to_blocked", "to_plain"]


class Session(Protocol):
    def run(self, feeds: Feeds) -> list[Any]: ...

    def nodes(self) -> list[Node]:
        """The executed graph of a traced session, in running order."""

    def end_trace(self) -> list[list[float]]:
        """Milliseconds for each node in each run so far. Later runs are not traced."""


class Runtime(Protocol):
    version: str

    def load(self, model: Path, traced: bool) -> Session: ...


def open_runtime(target: dict[str, Any], scratch: Path) -> Runtime:
    module = importlib.import_module(f"{__name__}.{target['runtime']}")
    runtime: Runtime = module.Runtime(target["provider"], target["threads"], scratch)
    return runtime
