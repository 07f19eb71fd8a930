"""The random weights and inputs that models are timed with."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from .runtimes import Feeds

_NOISE_VALUES = 1_048_573  # prime, so that aligned stretches of the repeated noise all differ


@lru_cache(maxsize=1)
def _noise() -> Any:
    return np.random.default_rng(0).standard_normal(_NOISE_VALUES, dtype=np.float32)


def fill_weight_pools(folder: Path, pools: Mapping[str, Mapping[str, Any]]) -> None:
    """Grow each file to the size that a model needs."""
    for name, pool in pools.items():
        with (folder / name).open("ab") as file:
            while file.tell() < pool["size_bytes"]:
                file.write((_noise() * pool["deviation"] + pool["mean"]).astype("<f4").tobytes())


def make_feeds(inputs: list[dict[str, Any]]) -> Feeds:
    """Floats stay clear of zero, where denormals are slow. Integers are 1, a valid index."""
    random = np.random.default_rng(0)
    feeds = {}
    for spec in inputs:
        if spec["value"] is not None:
            values = np.asarray(spec["value"])
        elif spec["dtype"].startswith("float"):
            values = np.asarray(random.uniform(0.1, 1, spec["shape"]))
        else:
            values = np.ones(spec["shape"])
        feeds[spec["name"]] = values.astype(spec["dtype"])
    return feeds
