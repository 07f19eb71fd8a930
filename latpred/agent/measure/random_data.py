"""The random weights and inputs that models are timed with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ..protocol.measuring import EmbeddedWeight, InputSpec, NoiseSpec
from ..runtimes import Feeds

_NOISE_VALUES = 1_048_573  # prime, so that aligned stretches of the repeated noise all differ
_SPARE_WORDS = 32  # vector code reads a little past the end of its data


@lru_cache(maxsize=1)
def _noise() -> Any:
    return np.random.default_rng(0).standard_normal(_NOISE_VALUES, dtype=np.float32)


def fill_weight_pools(folder: Path, pools: Mapping[str, NoiseSpec]) -> None:
    """Grow each file to the size that a model needs."""
    for name, pool in pools.items():
        with (folder / name).open("ab") as file:
            while file.tell() < pool["size_bytes"]:
                file.write((_noise() * pool["deviation"] + pool["mean"]).astype("<f4").tobytes())


def with_appended_weights(model: bytes, vectors: Sequence[NoiseSpec]) -> bytes:
    """A TFLite file, from its front part. Each vector has its length just before its values."""
    if not vectors:
        return model
    words = [4 + -(-vector["size_bytes"] // 16) * 4 for vector in vectors]
    tail = np.zeros(sum(words) + _SPARE_WORDS, "<f4")
    start = 0
    for vector, count in zip(vectors, words):
        tail.view("<u4")[start + 3] = vector["size_bytes"]
        values = tail[start + 4 : start + 4 + vector["size_bytes"] // 4]
        _fill(values, start, vector["deviation"])
        values += vector["mean"]
        start += count
    return b"".join((model, tail.data))


def write_with_weights(path: Path, front: bytes, weights: Sequence[EmbeddedWeight]) -> None:
    with path.open("wb") as file:
        file.write(front)
        for weight in weights:
            values = np.empty(-(-weight["size_bytes"] // 4), "<f4")
            _fill(values, file.tell(), weight["deviation"])
            values += weight["mean"]
            file.write(bytes.fromhex(weight["header"]))
            file.write(values.view(np.uint8)[: weight["size_bytes"]].data)


def _fill(values: Any, offset: int, scale: float) -> None:
    """With the repeated noise, from `offset` on."""
    done = 0
    while done < len(values):
        stretch = _noise()[(offset + done) % _NOISE_VALUES :][: len(values) - done]
        np.multiply(stretch, scale, out=values[done : done + len(stretch)])
        done += len(stretch)


def make_feeds(inputs: Sequence[InputSpec], uniform: bool = False) -> Feeds:
    """Floats stay clear of zero, where denormals are slow. Integers are 1, a valid index.

    `uniform` ones take no memory but their own.
    """
    feeds = {}
    for spec in inputs:
        if spec["value"] is not None:
            values = np.asarray(spec["value"])
        elif spec["dtype"].startswith("float") and not uniform:
            values = np.empty(spec["shape"], np.float32)
            _fill(values.reshape(-1), 0, 0.1)
            values += 0.6
        else:
            values = np.ones(spec["shape"], spec["dtype"])
        feeds[spec["name"]] = values.astype(spec["dtype"], copy=False)
    return feeds


def shared_feeds(inputs: Sequence[InputSpec]) -> Feeds:
    """Inputs that are alike share one array, so that a language model's past takes no memory."""
    made: dict[str, Any] = {}
    feeds = {}
    for spec in inputs:
        kind = repr((spec["shape"], spec["dtype"], spec["value"]))
        if kind not in made:
            made[kind] = make_feeds([spec], uniform=True)[spec["name"]]
        feeds[spec["name"]] = made[kind]
    return feeds
