"""Saves a run's outputs, and compares them with those of the unsplit model."""

import shutil
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from latpred.agent.runtimes import Runtime, open_runtime
from latpred.device.agent_process import hello_for
from latpred.errors import DeviceError, UsageError
from latpred.files import writing_atomically
from latpred.graph.precision import EIGHT_BIT
from latpred.graph.structure import Array
from latpred.pipeline.splitting import Splitter
from latpred.profiles.target import RUNTIMES, Target

Tensors = Mapping[str, Array]
# Of an output's largest value. One step of a quantised value may round the other way, and spread.
_ROUNDING, _QUANTISED_ROUNDING = 1e-3, 5e-2


class OutputFile:
    """An .npz file with the frames along the first axis. They wait on disk, not in memory."""

    def __init__(self, path: Path) -> None:
        """Begin with no frames."""
        self._path, self._frames = path, 0
        self._spools: dict[str, tuple[IO[bytes], Array]] = {}

    def add(self, outputs: Tensors) -> None:
        """Add a frame."""
        for name, array in outputs.items():
            if name not in self._spools:
                self._spools[name] = tempfile.TemporaryFile(dir=self._path.parent), array  # noqa: SIM115
            spool, first = self._spools[name]
            if array.shape != first.shape:
                raise UsageError(
                    f"The shape of '{name}' changes from frame to frame, so one array cannot "
                    "hold it. Leave out --out, and take the outputs from latpred.Pipeline."
                )
            spool.write(array.tobytes())
        self._frames += 1

    def save(self) -> None:
        with writing_atomically(self._path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, (spool, first) in self._spools.items():
                header = np.lib.format.header_data_from_array_1_0(first)
                header["shape"] = (self._frames, *first.shape)
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.lib.format.write_array_header_1_0(entry, header)
                    spool.seek(0)
                    shutil.copyfileobj(spool, entry)

    def close(self) -> None:
        for spool, _ in self._spools.values():
            spool.close()


@dataclass(frozen=True)
class Verification:
    frames: int
    difference: float  # the largest, as a share of the largest value of its output
    tolerance: float
    passed: bool


def difference_of(found: Array, expected: Array) -> float:
    """1 where the shapes, or the places without a number, differ."""
    is_number = np.isfinite(expected)
    if found.shape != expected.shape or not np.array_equal(is_number, np.isfinite(found)):
        return 1.0
    found, expected = found[is_number].astype(float), expected[is_number].astype(float)
    return float(abs(found - expected).max(initial=0) / max(abs(expected).max(initial=0), 1e-30))


def verify(
    splitter: Splitter, runtime: str, pairs: Sequence[tuple[Tensors, Tensors]]
) -> Verification:
    """Compare with the unsplit model, which runs here."""
    graph, largest = splitter.file.graph, 0.0
    with tempfile.TemporaryDirectory(prefix="latpred-") as scratch:
        session = None
        for inputs, outputs in pairs:
            feeds = {x.name: inputs[x.name] if x.value is None else x.value for x in graph.inputs}
            try:
                session = session or _local(splitter, runtime, Path(scratch)).load(
                    splitter.whole(), feeds, False
                )
                session.feed(feeds)
                session.run()
            except Exception as error:  # each runtime has its own types of error
                raise DeviceError(
                    f"--verify cannot run the unsplit model here: {error}. Install the hosts' "
                    "runtime on this machine, or leave out --verify."
                ) from error
            expected = dict(zip(splitter.file.outputs, session.outputs(), strict=True))
            largest = max(
                largest, *(difference_of(x, expected[name]) for name, x in outputs.items())
            )
    is_quantised = any(tensor.dtype in EIGHT_BIT for tensor in graph.producers)
    tolerance = _QUANTISED_ROUNDING if is_quantised else _ROUNDING
    return Verification(len(pairs), largest, tolerance, largest <= tolerance)


def _local(splitter: Splitter, runtime: str, scratch: Path) -> Runtime:
    try:
        return open_runtime(hello_for(Target("local", runtime)), scratch)
    except ImportError:
        return open_runtime(
            hello_for(Target("local", next(filter(splitter.reads, RUNTIMES)))), scratch
        )
