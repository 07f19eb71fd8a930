"""What the agent needs from a runtime. Each module here implements it for one."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from ..protocol.measuring import ExecutedNode, Hello, RuntimeDetails

Feeds = dict[str, Any]


class LeftToCpuError(ValueError):
    """A model's first run showed that the provider took none of it. It can still run again."""


class RuntimeSession(Protocol):
    def feed(self, feeds: Feeds) -> None:
        """New inputs, in the order of the first. Nothing is remembered from earlier runs."""

    def run(self) -> None: ...

    def run_traced(self) -> None: ...

    def outputs(self) -> list[Any]:
        """Those of the latest run. The next run leaves them alone."""

    def nodes(self) -> list[ExecutedNode]:
        """The executed graph of a traced session, in running order."""

    def end_trace(self) -> list[list[float]]:
        """Milliseconds for each node in each run so far."""


class Runtime(Protocol):
    version: str
    details: RuntimeDetails

    def load(self, model: Path | bytes, feeds: Feeds, traced: bool) -> RuntimeSession:
        """Load a model, ready to run."""


# Of the provider, the thread count and a scratch folder. Each module has one, as `create`.
RuntimeFactory = Callable[[str, int, Path], Runtime]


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


def open_runtime(hello: Hello, scratch: Path) -> Runtime:
    """Import and start a runtime, by the name of its module."""
    name = hello["runtime"]
    if name not in (module.name for module in pkgutil.iter_modules(__path__)):
        raise ValueError(f"the agent has no runtime '{name!s:.80}'")
    create: RuntimeFactory = importlib.import_module(f"{__name__}.{name}").create
    return create(hello["provider"], hello["threads"], scratch)
