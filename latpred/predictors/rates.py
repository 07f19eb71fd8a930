"""Carries kernel times over to a device of which only whole models' times are known.

Such times support few numbers. So kernels are sorted into groups, and a kernel's time there is a
weighted sum of its time on a measured device and of a few of its sizes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from struct import Struct
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from latpred.fusion.kernel import TO_BLOCKED, TO_PLAIN
from latpred.fusion.kernel_type import KernelType
from latpred.graph.operators import operator_of
from latpred.graph.structure import Array
from latpred.graph.traits import Category
from latpred.predictors.features import MOST_DESCRIPTIONS, Description

# Stored rates go by these names, and by the order of the terms. The groups of a class are
# expected to change alike from one device to another.
CLASSES = {
    "products": ("pointwise", "3x3", "spatial", "stem", "grouped", "dense", "tokens", "attention"),
    "windows": ("depthwise", "large depthwise", "pooling", "global pooling"),
    "elements": ("element-wise", "broadcast", "hard gate", "function", "normalisation"),
    "copies": ("movement", "transposition", "view"),
    "call": ("call",),
}
FLOAT_GROUPS = tuple(group for groups in CLASSES.values() for group in groups)
EIGHT_BITS = ", 8 bits"
RATE_GROUPS = (*FLOAT_GROUPS, *(group + EIGHT_BITS for group in FLOAT_GROUPS))
RATE_TERMS = (
    "time",
    "macs",
    "padded",
    "activations",
    "uncached",
    "weights",
    "count",
    "serial",
    "unrolled",
)

# About how many multiply-adds take as long, so that all rates start alike.
_BYTE_MACS, _START_MACS, _CALL_MACS, _SERIAL_MACS = 4, 100_000, 1_000_000, 500
_BY_CATEGORY = {
    Category.POOLING: "pooling",
    Category.REDUCTION: "normalisation",
    Category.RECURRENT: "dense",
    Category.NORMALISATION: "normalisation",
    Category.SOFTMAX: "normalisation",
    Category.CONVERSION: "element-wise",
    Category.MOVEMENT: "movement",
    Category.VIEW: "view",
}
_MOST_STEM_CHANNELS = 4
_LEAST_RATE = 1e-100  # so that no time rounds to nothing


def _known_groups(by_group: dict[str, object]) -> dict[str, object]:
    if unknown := by_group.keys() - set(RATE_GROUPS):
        raise ValueError(f"'{min(unknown)}' is no group of kernels")
    return by_group


Number = Annotated[float, Field(ge=0, le=1e15)]
Row = Annotated[tuple[Number, ...], Field(min_length=len(RATE_TERMS), max_length=len(RATE_TERMS))]
ByGroup = Annotated[dict[str, Row], AfterValidator(_known_groups)]


def as_table(by_group: ByGroup) -> Array:
    """A row for each of `RATE_GROUPS`."""
    return np.array([by_group.get(group, (0,) * len(RATE_TERMS)) for group in RATE_GROUPS], float)


def as_rows(table: Array) -> ByGroup:
    rows = (
        (group, row) for group, row in zip(RATE_GROUPS, table.tolist(), strict=True) if any(row)
    )
    return {group: tuple(float(f"{x:.8g}") for x in row) for group, row in rows}


@lru_cache(maxsize=4096)
def _group_of_type(kernel_type: KernelType) -> str:
    operator, kind = operator_of(kernel_type.op), kernel_type.kind
    if kind in (TO_BLOCKED, TO_PLAIN) or kernel_type.op == "Transpose":
        return "transposition"
    if operator.category is Category.CONVOLUTION:
        return {"Conv.depthwise": "depthwise", "Conv.grouped": "grouped"}.get(kind, "spatial")
    if operator.category is Category.MATRIX_PRODUCT or kind.endswith("Attention"):
        return "dense" if operator.affine and "dynamic" not in kind else "attention"
    if operator.category is Category.ARITHMETIC or operator.clamps:
        return "element-wise" if kind == kernel_type.op else "broadcast"
    if "Hard" in kind:
        return "hard gate"
    is_pool = operator.category is Category.POOLING
    if (is_pool and not operator.windowed) or kind == "ReduceMean.strided":
        return "global pooling"
    return _BY_CATEGORY.get(operator.category, "function")


def _group_of(kernel: Description) -> str:
    group, x = _group_of_type(kernel.type), kernel.features
    taps = x.kernel_height * x.kernel_width
    if group == "spatial" and x.rows * x.columns == 1:
        group = "dense"
    elif group == "spatial" and x.channels <= _MOST_STEM_CHANNELS:
        group = "stem"
    elif group == "spatial" and taps == 1:
        group = "pointwise"
    elif group == "spatial" and (x.kernel_height, x.kernel_width, x.stride) == (3, 3, 1):
        group = "3x3"  # for which a runtime may use Winograd's algorithm
    elif group == "depthwise" and taps > 9:
        group = "large depthwise"
    elif group == "dense" and x.rows > 1:
        group = "tokens"
    return group + EIGHT_BITS * kernel.type.is_quantised


@dataclass(frozen=True)
class KernelSizes:
    """A model's kernels and then its call, as rates see them. All terms are in milliseconds."""

    groups: Array  # the place of each among `RATE_GROUPS`
    terms: Array

    @staticmethod
    def of(
        kernels: Sequence[Description], times_ms: Sequence[float], ms_per_mac: float
    ) -> "KernelSizes":
        """`times_ms` are those on the measured device, and end with that of the call."""
        rows = np.frombuffer(b"".join([*map(_row_of, kernels), _CALL_ROW]))
        rows = rows.reshape(-1, len(RATE_TERMS))
        terms = ms_per_mac * rows
        terms[:, 0] = times_ms
        return KernelSizes(rows[:, 0].astype(np.intp), terms)

    @cached_property
    def sums(self) -> Array:
        """By group and term."""
        sums = np.zeros((len(RATE_GROUPS), len(RATE_TERMS)))
        np.add.at(sums, self.groups, self.terms)
        return sums


_PLACES = {group: place for place, group in enumerate(RATE_GROUPS)}


_pack = Struct(f"{len(RATE_TERMS)}d").pack
_CALL_ROW = _pack(_PLACES["call"], 0, 0, 0, 0, 0, _CALL_MACS, 0, 0)


@lru_cache(maxsize=MOST_DESCRIPTIONS)
def _row_of(kernel: Description) -> bytes:
    """The place of its group and then its sizes, in a form that joins into a matrix at once."""
    terms, x = kernel.terms, kernel.features
    outputs = max(x.rows * x.columns * x.out_channels_per_group * x.groups, 1)
    return _pack(
        _PLACES[_group_of(kernel)],
        terms.macs,
        terms.macs_8x8,
        _BYTE_MACS * terms.activation_bytes,
        _BYTE_MACS * terms.bytes_over_1m,
        _BYTE_MACS * terms.weight_bytes,
        _START_MACS,
        _SERIAL_MACS * terms.macs / outputs,  # what a GPU cannot spread over its threads
        _BYTE_MACS * terms.gathered_elements,  # of windows that are copied into a matrix
    )


def _positive(factors: ByGroup) -> ByGroup:
    if as_table(factors).min() < _LEAST_RATE:
        raise ValueError("a rate is missing, or is not positive")
    return factors


@dataclass(frozen=True)
class Rates:
    ms_per_mac: Annotated[float, Field(gt=0, le=1e3)]  # on the measured device
    factors: Annotated[ByGroup, AfterValidator(_positive)]
    # The largest share of a timed model that each group had.
    seen: dict[str, Annotated[float, Field(ge=0, le=1)]]

    @cached_property
    def table(self) -> Array:
        return as_table(self.factors)

    @cached_property
    def seen_shares(self) -> Array:
        return np.array([self.seen.get(group, 0) for group in RATE_GROUPS])

    def times_ms(self, sizes: KernelSizes) -> Array:
        times_ms: Array = (sizes.terms * self.table[sizes.groups]).sum(axis=1)
        return times_ms
