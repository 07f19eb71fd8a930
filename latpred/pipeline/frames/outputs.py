"""Saves a run's outputs."""

import json
import shutil
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from latpred.errors import UsageError
from latpred.files import writing_atomically
from latpred.graph.structure import Array


class OutputFile:
    """An .npz file with the frames along the first axis. Numbers wait on disk, not in memory."""

    def __init__(self, path: Path, containers: Collection[str] = ()) -> None:
        """Begin with no frames. `containers` names the outputs that are no tensors."""
        self._path, self._containers, self._frames = path, containers, 0
        self._spools: dict[str, tuple[IO[bytes], Array]] = {}
        self._texts: dict[str, list[Array]] = defaultdict(list)  # the longest sets their width

    def add(self, outputs: Mapping[str, Any]) -> None:
        """Add a frame."""
        for name, array in outputs.items():
            if name in self._containers or array.dtype.kind in "OSU":
                self._texts[name].append(_as_text(array, name in self._containers))
                _check_alike(name, self._texts[name][0], self._texts[name][-1])
                continue
            if name not in self._spools:
                self._spools[name] = tempfile.TemporaryFile(dir=self._path.parent), array  # noqa: SIM115
            spool, first = self._spools[name]
            _check_alike(name, first, array)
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
            for name, texts in self._texts.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, np.stack(texts), allow_pickle=False)

    def close(self) -> None:
        for spool, _ in self._spools.values():
            spool.close()


def _check_alike(name: str, first: Array, array: Array) -> None:
    if array.shape != first.shape:
        raise UsageError(
            "Leave out --out, and take the outputs from latpred.Pipeline. "
            f"The shape of '{name}' changes from frame to frame, so one array cannot hold it."
        )


def _as_text(value: Any, is_container: bool) -> Array:
    """NumPy saves objects only with pickle. So what is no tensor becomes JSON."""
    if is_container:
        return np.array(json.dumps(value, default=_plain))
    return np.array([_plain(item) for item in value.flat], str).reshape(value.shape)


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else value.tolist()
