"""How forests are stored: each tree level by level, so that its leaves alone give its shape."""

from collections.abc import Mapping
from dataclasses import fields

import numpy as np

from latpred.graph.structure import Array
from latpred.predictors.forest import Forests


def to_arrays(forests: Forests) -> dict[str, Array]:
    """Without the children's indices, which would take half of a compressed profile."""
    splits = forests.left != np.arange(len(forests.left))
    levels = [forests.roots.ravel()]
    while len(parents := levels[-1][splits[levels[-1]]]):
        levels.append(np.column_stack([forests.left[parents], forests.right[parents]]).ravel())
    order = np.concatenate(levels)
    order = order[np.argsort(_trees_of(order, forests.roots), kind="stable")]
    return {
        "roots": forests.roots,
        "splits": splits[order].astype(np.uint8),
        "feature": forests.feature[order],
        "number": forests.number[order],
    }


def from_arrays(arrays: Mapping[str, Array]) -> Forests:
    """The result is still to be checked, with `Forests.is_sound`."""
    if "splits" not in arrays:  # the children are spelled out, as in format 1
        return Forests(**{field.name: arrays[field.name] for field in fields(Forests)})
    roots, splits = arrays["roots"], arrays["splits"] != 0
    own = np.arange(len(splits))
    # Before a node's left child come the roots so far, and two children of each earlier split.
    left = np.where(splits, _trees_of(own, roots) + 2 * np.cumsum(splits) - 2, own).astype(np.int32)
    return Forests(roots, arrays["feature"], left, left + splits, arrays["number"])


def _trees_of(nodes: Array, roots: Array) -> Array:
    """Counted from 1."""
    return np.searchsorted(roots.ravel(), nodes, side="right")
