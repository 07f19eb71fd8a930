"""Random forests as plain arrays: scikit-learn grows them, and NumPy evaluates them in bulk."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from latpred.graph.structure import Array

_MOST_TREES, _MOST_NODES, _LARGEST_LOG = 500, 4096, 50
_FIRST_STEPS, _STEPS_AT_ONCE = 10, 4  # between two looks at which walks have reached a leaf
# A node is walked as one integer: its left child, then its threshold, then its feature.
_FEATURE_BITS, _THRESHOLD_BITS, _NODE_BITS = 6, 32, 25
_FEATURE_MASK = np.array((1 << _FEATURE_BITS) - 1)  # NumPy takes an array faster than a number
_NODE_SHIFT = np.array(_FEATURE_BITS + _THRESHOLD_BITS)


def _coarse(log_factors: Array) -> Array:
    """Steps of 0.2% cost no accuracy, and compress far better."""
    rounded: Array = np.round(log_factors * 512) / 512
    return rounded


def _in_order(numbers: Array) -> Array:
    """Integers of 32 bits that compare as these numbers do in float32."""
    bits = numbers.astype(np.float32).view(np.int32)
    ordered: Array = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    return ordered.astype(np.int64)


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
    def _walkable(self) -> tuple[Array, Array, Array]:
        """The roots, each node as one integer, and its number, with siblings side by side.

        The threshold is subtracted from its field's largest value. So adding a feature's value
        carries into the child's field just when it passes the threshold, and gives the right child.
        """
        own = np.arange(len(self.number))
        splits = (self.left != own) & (self.right != own)
        children = np.column_stack([self.left[splits], self.right[splits]])
        order = np.concatenate([self.roots.ravel(), children.ravel()]).astype(np.intp)
        left = self.roots.size + 2 * (np.cumsum(splits) - 1)
        splits, number = splits[order], self.number[order]
        left = np.where(splits, left[order], np.arange(len(order))).astype(np.int64)
        threshold = np.where(splits, _in_order(number + 0), 2**31 - 1)  # adding 0 turns -0 into 0
        codes = ((left + 1) << _THRESHOLD_BITS) - 1 - threshold
        codes = (codes << _FEATURE_BITS) + self.feature[order].astype(np.int64)
        return np.arange(self.roots.size).reshape(self.roots.shape), codes, number

    def evaluate(self, forest_of_row: Array, features: Array) -> Array:
        means: Array = self.leaves(forest_of_row, features).mean(axis=1, dtype=np.float64)
        return means

    def leaves(self, forest_of_row: Array, features: Array) -> Array:
        """Walk every row down every tree of its forest at once."""
        roots, codes, number = self._walkable
        roots, values = roots[forest_of_row], _in_order(features).ravel() << _FEATURE_BITS
        nodes = ends = roots.ravel()
        row_starts = np.arange(0, features.size, features.shape[1]).repeat(roots.shape[1])
        walks, steps = np.arange(len(ends)), _FIRST_STEPS
        while len(walks):
            for _ in range(steps):
                before, nodes = nodes, codes.take(nodes, mode="wrap")  # the quickest mode
                columns = nodes & _FEATURE_MASK
                columns += row_starts
                nodes += values.take(columns, mode="wrap")
                nodes >>= _NODE_SHIFT
            steps = _STEPS_AT_ONCE
            ends[walks] = nodes
            going = (nodes != before).nonzero()[0]
            nodes, walks, row_starts = nodes[going], walks[going], row_starts[going]
        found: Array = number.take(ends).reshape(roots.shape)
        return found

    def is_sound(self, forests: int, features: int) -> bool:
        """Whether every walk stays inside its own tree, and soon ends at a leaf."""
        count, indices = len(self.number), (self.roots, self.feature, self.left, self.right)
        if not (
            all(array.dtype.kind in "iu" for array in indices)
            and all(array.shape == (count,) for array in (*indices[1:], self.number))
            and 2 * count < 1 << _NODE_BITS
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
            0 <= self.feature.min() <= self.feature.max() < min(features, 1 << _FEATURE_BITS)
            and all(((child >= own) & (child < ends)).all() for child in (self.left, self.right))
            and np.isfinite(self.number).all()
            and (abs(self.number[(self.left == own) | (self.right == own)]) < _LARGEST_LOG).all()
        )
