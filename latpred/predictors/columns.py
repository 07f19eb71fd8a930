"""Names the columns that describe a kernel: its linear terms, and its forest's features.

Stored predictors depend on their meaning and order, so a change needs a new profile format.
Only a new column at the end does not: older predictors never look at it.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from latpred.graph.structure import Array


class Terms(NamedTuple):
    """What a kernel's time is linear in.

    In a training step, `cold_weight_bytes` and `cold_start` hold the bytes of the inputs and of
    the outputs that lie in freshly mapped pages.
    """

    constant: float = 1
    macs: float = 0
    activation_bytes: float = 0
    weight_bytes: float = 0
    output_bytes: float = 0
    cold_weight_bytes: float = 0
    cold_start: float = 0
    inputs: float = 0
    runs: float = 0
    bytes_over_256k: float = 0
    bytes_over_1m: float = 0
    bytes_over_4m: float = 0
    # Output bytes, in the column of each `ActivationCost` that is fused in.
    relu_bytes: float = 0
    clip_bytes: float = 0
    leaky_bytes: float = 0
    piecewise_bytes: float = 0
    exponential_bytes: float = 0
    # MACs with the input and output channels rounded up to whole blocks.
    macs_8x8: float = 0
    macs_16x16: float = 0
    macs_16x32: float = 0
    macs_16x64: float = 0
    border_macs: float = 0
    column_macs: float = 0
    column_channel_pairs: float = 0
    channel_pairs: float = 0
    gathered_elements: float = 0
    strided_gathered_elements: float = 0
    groups: float = 0
    # MACs on the share of the weights that does not fit a cache of this size.
    macs_over_256k: float = 0
    macs_over_1m: float = 0
    macs_over_4m: float = 0
    macs_over_16m: float = 0
    recurrent_steps: float = 0
    recurrent_weight_reads: float = 0
    # Of a view of a `Split`'s output. A runtime may move the layers before the split to here.
    parted_bytes: float = 0
    cubic_elements: float = 0  # that a `Resize` interpolates from sixteen others
    # In a network that outgrows a core's own cache, so that each run fetches them again.
    evicted_weight_bytes: float = 0
    evicted_activation_bytes: float = 0
    evicted_start: float = 0
    # Weights that a core's cache would hold, were it not for the rest of a large network.
    displaced_weight_bytes: float = 0


class Features(NamedTuple):
    """What a forest splits on.

    In a training step, `graph_macs` holds the batch size and `graph_weight_bytes` the MACs for
    each example.
    """

    macs: float = 0
    input_bytes: float = 0
    output_bytes: float = 0
    activation_bytes: float = 0
    weight_bytes: float = 0
    graph_macs: float = 0
    graph_weight_bytes: float = 0
    graph_working_bytes: float = 0
    macs_per_byte: float = 0
    channels_per_group: float = 0
    out_channels_per_group: float = 0
    channels: float = 0
    groups: float = 0
    channel_alignment: float = 0
    out_channel_alignment: float = 0
    out_channel_remainder: float = 0
    rows: float = 0
    columns: float = 0
    kernel_height: float = 0
    kernel_width: float = 0
    stride: float = 0
    dilation: float = 0
    border_columns: float = 0
    fused_activations: float = 0  # a bit for each `ActivationCost`
    inputs: float = 0
    run_length: float = 0
    # The operators before and after a kernel that only moves data. They decide whether it runs.
    producer: float = 0
    consumer: float = 0


TERMS, FEATURES = len(Terms._fields), len(Features._fields)


def term_column(name: str) -> int:
    """A term's column in a matrix of terms or of coefficients."""
    return Terms._fields.index(name)


# These are enough for a type with few samples, and for an unknown operator.
BASIC_TERMS = list(map(term_column, ("constant", "macs", "activation_bytes", "weight_bytes")))
# Where one of these applies, it is most of the time, so a few samples are enough to learn it.
DOMINANT_TERMS = list(
    map(term_column, ("parted_bytes", "cubic_elements", "recurrent_weight_reads"))
)
# Each of these is the part of another term that a large kernel or a large network makes dearer.
_WHOLES = {
    "weight_bytes": ("cold_weight_bytes", "evicted_weight_bytes", "displaced_weight_bytes"),
    "constant": ("cold_start", "evicted_start"),
    "activation_bytes": (
        *("bytes_over_256k", "bytes_over_1m", "bytes_over_4m", "evicted_activation_bytes"),
    ),
    "macs": ("macs_over_256k", "macs_over_1m", "macs_over_4m", "macs_over_16m"),
}
PART_TERMS = [term_column(part) for parts in _WHOLES.values() for part in parts]
WHOLE_TERMS = [term_column(whole) for whole, parts in _WHOLES.items() for _ in parts]
WEIGHT_TERMS = list(map(term_column, ("weight_bytes", *_WHOLES["weight_bytes"])))


def as_matrix(rows: Sequence[Terms] | Sequence[Features]) -> Array:
    """A matrix of floats, made faster than `np.array` makes one of named tuples."""
    return np.fromiter(chain.from_iterable(rows), float).reshape(len(rows), -1)
