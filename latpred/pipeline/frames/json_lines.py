"""Streams a run's outputs as JSON lines, whole or as a classifier's top classes."""

import json
import math
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from latpred.errors import UsageError, cause_of, some_of
from latpred.files import decode_text, read_within
from latpred.graph.structure import STRING, Tensor

_MOST_LABEL_BYTES = 10_000_000


@dataclass(frozen=True)
class TopClasses:
    count: int
    labels: Sequence[str] | None

    def output_among(self, outputs: Sequence[Tensor]) -> str:
        """The first that has one score for each class."""
        rows = [
            x
            for x in outputs
            if not x.container and x.dtype not in (STRING, "bool") and x.elements > 1
            if x.elements in x.shape
        ]
        if not rows:
            found = some_of([f"'{x.name}' is {list(x.shape)}" for x in outputs])
            raise UsageError(
                f"--top and --labels need an output with one score for each class, but {found}. "
                "Leave them out, to get the whole outputs."
            )
        for row in rows:
            if self.labels is None or len(self.labels) == row.elements:
                return row.name
        raise UsageError(
            f"--labels has {len(self.labels or ())} lines, but '{rows[0].name}' has "
            f"{rows[0].elements} classes. Give one line for each, and for any background class."
        )

    def of(self, output: Any) -> list[dict[str, Any]]:
        scores = np.ravel(output)
        values = scores.astype(float)
        with np.errstate(all="ignore"):
            shares = values
            if values.min() < 0 or abs(values.sum() - 1) > 0.01:
                shares = (powers := np.exp(values - values.max())) / powers.sum()
        return [
            {
                "class": index,
                "label": self.labels[index] if self.labels else None,
                "score": scores[index],
                "probability": np.float32(shares[index]) if scores.dtype.kind == "f" else None,
            }
            for index in np.argsort(-values, kind="stable")[: self.count].tolist()
        ]


def read_labels(path: Path) -> list[str]:
    try:
        text = decode_text(read_within(path, _MOST_LABEL_BYTES))
    except (OSError, ValueError) as error:
        raise UsageError(
            f"Cannot read the labels in {path}: {cause_of(error)}. "
            "Give a text file with one label on each line."
        ) from None
    return [" ".join(line.split()) for line in text.strip().split("\n")] if text.strip() else []


class JsonLines:
    """Each line is flushed, so a reader has it at once and a crash loses none."""

    def __init__(
        self, path: Path | None, outputs: Sequence[Tensor], top: TopClasses | None, appends: bool
    ) -> None:
        """Without a path, the lines go to stdout."""
        self._path, self._top, self._frames = path, top, 0
        self._scores = top.output_among(outputs) if top else ""
        self._file = path.open("a" if appends else "w", encoding="utf-8") if path else sys.stdout
        self.is_read = True  # until the other end of a pipe closes

    def add(self, source: str | None, outputs: Mapping[str, Any]) -> None:
        result = {"top": self._top.of(outputs[self._scores])} if self._top else {"outputs": outputs}
        line = json.dumps(_as_json({"frame": self._frames, "source": source, **result}))
        self._frames += 1
        try:
            self._file.write(f"{line}\n")
            self._file.flush()
        except BrokenPipeError:
            self.is_read = False
            with Path(os.devnull).open("wb") as nowhere:  # or each later flush would fail too
                os.dup2(nowhere.fileno(), self._file.fileno())

    def close(self) -> None:
        if self._path:
            with suppress(OSError):  # `add` has raised it
                self._file.close()


def _as_json(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become null."""
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        if array.dtype.kind in "biu":
            return array.tolist()
        if array.dtype.kind != "f":
            return _as_json(array.tolist())
        # By way of text, since a float32 widened directly gains eight digits of noise.
        return np.where(
            np.isfinite(array), array.astype(str).astype(float), np.array(None)
        ).tolist()
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, complex):
        return _as_json([value.real, value.imag])
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return None if isinstance(value, float) and not math.isfinite(value) else value
