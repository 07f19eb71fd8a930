"""Random forests as plain arrays: scikit-learn grows them, and NumPy evaluates them in bulk."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from latpred.graph.structure import Array

_MOST_TREES, _MOST_NODES, _LARGEST_LOG = 500, 4096, 50
_FIRST_STEPS, _STEPS_AT_ONCE = 8, 4  # between two looks at which walks have reached a leaf


def _coarse(log_factors: Array) -> Array:
    """Steps of 0.2% cost no accuracy, and compress far better."""
    rounded: Array = np.round(log_factors * 512) / 512
    return rounded


def leaf_of(value: float) -> Any:
    """A tree of one node, in scikit-learn's form."""
    none, number = np.array([-1]), np.array([value])
    children = {"children_left": none, "children_right": none}
    return SimpleNamespace(node_count=1, feature=none, threshold=none, value=number, **children)


@dataclass(frozen=True)
class Forests:
    """The nodes of all trees, end to end. A leaf is its own left and right child."""

    roots: Array  # forests × trees
    feature: Array
    left: Array
    right: Array
    number: Array  # a leaf's value, or else the largest value of `feature` that goes left

    @staticmethod
    def from_fitted(forests: Sequence[Any]) -> "Forests":
        """Each is scikit-learn's forest, or a list of its trees."""
        trees = [
            tree
            for x in forests
            for tree in (x if isinstance(x, list) else (each.tree_ for each in x.estimators_))
        ]
        starts = np.cumsum([0] + [tree.node_count for tree in trees])
        offsets = np.repeat(starts[:-1], np.diff(starts))

        def joined(name: str) -> Array:
            return np.concatenate([getattr(tree, name).ravel() for tree in trees])

        leaf, own = joined("children_left") < 0, np.arange(starts[-1])
        return Forests(
            roots=starts[:-1].reshape(len(forests), -1).astype(np.int32),
            feature=np.where(leaf, 0, joined("feature")).astype(np.uint8),
            left=np.where(leaf, own, joined("children_left") + offsets).astype(np.int32),
            right=np.where(leaf, own, joined("children_right") + offsets).astype(np.int32),
            number=np.where(leaf, _coarse(joined("value")), joined("threshold")).astype(np.float32),
        )

    @cached_property
    def _children(self) -> Array:
        """Each node's right child and then its left one, so that one lookup takes a step."""
        return np.column_stack([self.right, self.left]).astype(np.intp).ravel()

    def evaluate(self, forest_of_row: Array, features: Array) -> Array:
        means: Array = self.leaves(forest_of_row, features).mean(axis=1, dtype=np.float64)
        return means

    def leaves(self, forest_of_row: Array, features: Array) -> Array:
        """Walk every row down every tree of its forest at once."""
        roots, values = self.roots[forest_of_row], features.astype(np.float32).ravel()
        ends = roots.astype(np.intp).ravel()
        nodes, walks = ends, np.arange(len(ends))
        row_starts = np.arange(0, features.size, features.shape[1]).repeat(roots.shape[1])
        feature, number, children, steps = self.feature, self.number, self._children, _FIRST_STEPS
        while len(walks):
            for _ in range(steps):
                before, goes_left = nodes, values[row_starts + feature[nodes]] <= number[nodes]
                nodes = children[nodes + nodes + goes_left]
            steps = _STEPS_AT_ONCE
            ends[walks] = nodes
            going = (nodes != before).nonzero()[0]
            nodes, walks, row_starts = nodes[going], walks[going], row_starts[going]
        return self.number.take(ends).reshape(roots.shape)

    def is_sound(self, forests: int, features: int) -> bool:
        """Whether every walk stays inside its own tree, and soon ends at a leaf."""
        count, indices = len(self.number), (self.roots, self.feature, self.left, self.right)
        if not (
            all(array.dtype.kind in "iu" for array in indices)
            and all(array.shape == (count,) for array in (*indices[1:], self.number))
            and self.roots.ndim == 2
            and len(self.roots) == forests
            and 0 < self.roots.size <= forests * _MOST_TREES
            and self.roots[0, 0] == 0
        ):
            return False
        bounds = np.append(self.roots.astype(np.int64), count)
        sizes, own = np.diff(bounds), np.arange(count)
        if not 0 < sizes.min() <= sizes.max() <= _MOST_NODES:
            return False
        ends = np.repeat(bounds[1:], sizes)
        return bool(
            0 <= self.feature.min() <= self.feature.max() < features
            and all(((child >= own) & (child < ends)).all() for child in (self.left, self.right))
            and np.isfinite(self.number).all()
            and (abs(self.number[(self.left == own) | (self.right == own)]) < _LARGEST_LOG).all()
        )
