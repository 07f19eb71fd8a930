"""Labelled samples from IDX files and from .npz files."""

import gzip
import re
import zipfile
import zlib
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Literal

import numpy as np

from latpred.errors import UsageError, cause_of
from latpred.graph.structure import Array

Purpose = Literal["train", "test"]
MOST_BYTES = 4 * 10**9
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_WORDS = {
    "train": {"train", "training"},
    "test": {"test", "t10k"},
    "samples": {"x", "images", "inputs", "data"},
    "labels": {"y", "labels", "targets"},
}
_DAMAGE = (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error)
_REMEDY = (
    "Give a folder with IDX files such as train-images-idx3-ubyte.gz and its labels, or an .npz "
    "file with the arrays x_train and y_train, and x_test and y_test."
)


@dataclass(frozen=True)
class Labelled:
    samples: Array  # images have their channels second
    labels: Array

    def __len__(self) -> int:
        return len(self.labels)


def read_labelled(path: Path, purpose: Purpose, is_only_purpose: bool) -> Labelled | None:
    """Read one set of samples and labels."""
    try:
        found = _arrays(path, purpose, is_only_purpose)
        if not found and not is_only_purpose:
            return None
        if len(found) < 2:
            raise ValueError(f"it has no {purpose} {'labels' if 'samples' in found else 'samples'}")
    except _DAMAGE as error:
        cause = cause_of(error, "it is damaged, or holds more than arrays of numbers")
        raise UsageError(f"Cannot read the data in {path}: {cause}. {_REMEDY}") from None
    return _checked(found["samples"], found["labels"], path)


def _arrays(path: Path, purpose: Purpose, is_only_purpose: bool) -> dict[str, Array]:
    found: dict[str, Array] = {}

    def role_of(*names: str) -> str | None:
        words = set(re.split(r"[^a-z0-9]+", " ".join(names).lower()))
        purposes = {x for x in ("train", "test") if words & _WORDS[x]}
        if purposes != {purpose} and (purposes or not is_only_purpose):
            return None
        own = set(re.split(r"[^a-z0-9]+", names[-1].lower()))
        return next((role for role in ("labels", "samples") if own & _WORDS[role]), None)

    def keep(role: str, array: Array) -> None:
        if role in found:
            raise ValueError(f"it has several sets of {purpose} {role}")
        found[role] = array

    files = sorted(path.iterdir()) if path.is_dir() else [path]
    for file in (x for x in files if x is path or not x.name.startswith(".")):
        if file is path or file.suffix.lower() == ".npz":
            with zipfile.ZipFile(file) as archive:
                for entry in archive.infolist():
                    if role := role_of(*[file.stem] * (file is not path), entry.filename):
                        _check_size(entry.file_size)
                        with archive.open(entry) as opened:
                            keep(role, np.lib.format.read_array(opened, allow_pickle=False))
        elif "idx" in file.name.lower() and (role := role_of(file.name)):
            is_unpacked_too = file.suffix.lower() == ".gz" and file.with_suffix("").is_file()
            if file.is_file() and not is_unpacked_too:
                keep(role, _read_idx(file))
    return found


def _check_size(size_bytes: int) -> None:
    if size_bytes > MOST_BYTES:
        raise ValueError("an array is past the limit of 4 GB; from Python, pass a Dataset")


def _read_idx(path: Path) -> Array:
    with path.open("rb") as raw:
        is_packed = raw.read(2) == b"\x1f\x8b"
    with gzip.open(path) if is_packed else path.open("rb") as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES:
            raise ValueError(f"{path.name} is not an IDX file")
        shape, dtype = np.frombuffer(file.read(4 * magic[3]), ">u4").tolist(), _IDX_TYPES[magic[2]]
        _check_size(size := prod(shape) * np.dtype(dtype).itemsize)
        if len(data := file.read(size + 1)) != size:
            raise ValueError(f"{path.name} does not have the length that its header gives")
    return np.frombuffer(data, dtype).reshape(shape)


def _checked(samples: Array, labels: Array, path: Path) -> Labelled:
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if samples.ndim < 2 or labels.ndim != 1 or len(samples) != len(labels):
        raise UsageError(
            f"{path} has samples of shape {list(samples.shape)} and labels of shape "
            f"{list(labels.shape)}. Give one class number for each sample."
        )
    if not samples.size:
        raise UsageError(f"The data set in {path} is empty. Give at least one sample.")
    if samples.dtype.kind not in "biuf" or labels.dtype.kind not in "biuf":
        raise UsageError(f"{path} holds something other than numbers. Convert it to numbers.")
    if not (np.isfinite(labels) & (labels >= 0) & (labels < 2**31)).all() or (labels % 1).any():
        raise UsageError(f"The labels in {path} are not class numbers. Number them from 0 up.")
    if samples.ndim == 3 and samples.dtype == np.uint8:
        samples = samples[:, None]
    elif samples.ndim == 4 and samples.shape[3] in (1, 3) and samples.shape[1] not in (1, 3):
        samples = samples.transpose(0, 3, 1, 2)
    return Labelled(samples, labels.astype(np.int64))
