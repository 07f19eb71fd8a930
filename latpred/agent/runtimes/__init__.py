"""What the agent needs from a runtime. Each module here implements it for one."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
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
    # Of its output. A "blocked" node may also have taken in an addition that it does not name.
    layout: Literal["inherited", "plain", "other", "blocked", "to_blocked", "to_plain"]
    is_view: bool  # it computes nothing, so any work in its layers ran in the node before


class Session(Protocol):
    def feed(self, feeds: Feeds) -> None:
        """New inputs, in the order of the first. Nothing is remembered from earlier runs."""

    def run(self) -> None: ...

    def run_traced(self) -> None: ...

    def outputs(self) -> list[Any]:
        """Those of the latest run. The next run leaves them alone."""

    def nodes(self) -> list[Node]:
        """The executed graph of a traced session, in running order."""

    def end_trace(self) -> list[list[float]]:
        """Milliseconds for each node in each run so far."""


class Runtime(Protocol):
    version: str
    details: dict[str, Any]  # its package, its providers, and perhaps its precision

    def load(self, model: Path | bytes, feeds: Feeds, traced: bool) -> Session: ...


@contextmanager
def as_file(model: Path | bytes, scratch: Path) -> Iterator[Path]:
    """An ONNX model finds its weights beside its file."""
    if isinstance(model, Path):
        yield model
        return
    path = scratch / "model.onnx"
    try:
        path.write_bytes(model)
        yield path
    finally:
        path.unlink(missing_ok=True)


def open_runtime(target: dict[str, Any], scratch: Path) -> Runtime:
    module = importlib.import_module(f"{__name__}.{target['runtime']}")
    runtime: Runtime = module.Runtime(target["provider"], target["threads"], scratch)
    return runtime
