"""The pieces of stages' files that a worker holds, and the sessions made of them."""

from __future__ import annotations

import hashlib
import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from ..protocol.measuring import Hello
from ..protocol.pipeline import RefusalError, StageSpec, WeightLabel, WorkOrder
from ..runtimes import Feeds, Runtime, RuntimeSession, open_runtime
from .encodings import check_libraries
from .tensors import DTYPES, START, stand_in


class PieceStore:
    """A piece goes by its SHA-256, so a weight is sent once, whichever stages come to use it."""

    def __init__(self, scratch: Path) -> None:
        """Make an empty store."""
        self._folder = Path(tempfile.mkdtemp(prefix="latpred-run-", dir=scratch))
        self._paths: dict[str, Path] = {}
        self._runtime: Runtime | None = None
        self._numbers = count()

    def add(self, data: Any) -> None:
        """Keep a piece."""
        name = hashlib.sha256(data).hexdigest()
        (self._folder / name).write_bytes(data)
        self._paths[name] = self._folder / name

    def add_weight(self, label: WeightLabel, data: Any) -> None:
        """Write on at a weight's file, so that memory never holds more than a piece of it."""
        if not re.fullmatch(r"weight-\d{1,9}", label["file"]):
            raise RefusalError("a weight's file has a malformed name")
        with (self._folder / label["file"]).open("ab" if label["offset"] else "wb") as file:
            if file.tell() != label["offset"]:
                raise RefusalError("a piece of a weight is out of order")
            file.write(data)

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def load(self, order: WorkOrder) -> list[RuntimeSession]:
        """Each stage has run once, so that the first frame is as fast as the rest."""
        if any(spec["dtype"] not in DTYPES for spec in order["specs"].values()):
            raise RefusalError("a tensor has a type that cannot be sent")
        read = [name for stage in order["stages"] for name in stage["inputs"]]
        made = {*order["inputs"], *(name for x in order["stages"] for name in x["outputs"])}
        crossing = ({*read, *order["outputs"]} - made) | order["routes"].keys()
        specs = [order["specs"][name] for name in crossing]
        check_libraries(spec["encoding"] for spec in specs if "encoding" in spec)
        return [self._stage(order, stage) for stage in order["stages"]]

    def session(
        self, target: Hello, pieces: Sequence[str], suffix: str, feeds: Feeds
    ) -> RuntimeSession:
        """Load the file that these pieces make up."""
        if not re.fullmatch(r"(\.\w{1,16})?", suffix):
            raise RefusalError("a stage's file has a malformed suffix")
        self._runtime = self._runtime or open_runtime(target, self._folder)
        path = self._folder / f"stage-{next(self._numbers)}{suffix}"
        try:
            with path.open("wb") as file:
                for piece in pieces:
                    file.write(self._paths[piece].read_bytes())
            return self._runtime.load(path, feeds, False)
        finally:
            with suppress(OSError):  # Windows keeps a file that is mapped
                path.unlink()

    def _stage(self, order: WorkOrder, stage: StageSpec) -> RuntimeSession:
        specs = order["specs"]
        suffix = order.get("suffix", "")  # the first release sends none
        if "decoding" in stage:  # its sizes are free, so the coordinator warms it up with a step
            return self.session(order["target"], stage["pieces"], suffix, {})
        names = [name for name in stage["inputs"] if name != START]
        feeds = {name: stand_in(specs[name]["shape"], specs[name]["dtype"]) for name in names}
        session = self.session(order["target"], stage["pieces"], suffix, feeds)
        with suppress(Exception):  # made-up values may not suit it
            session.run()
        return session
