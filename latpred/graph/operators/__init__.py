"""The table of operators: one row holds all that latpred knows about an operator.

`traits.Operator` describes the columns. No other package keeps a list of operator names, except
for the table in which a format reads or writes them.
"""

from latpred.graph.operators import (
    classical,
    containers,
    contrib,
    indexing,
    litert,
    spectral,
    standard,
    token_mixing,
    vision,
)
from latpred.graph.operators.families import opaque
from latpred.graph.structure import Layer
from latpred.graph.traits import Category, Operator

_ONNX_FAMILIES = (standard, indexing, spectral, vision, token_mixing, classical, containers)
OPERATORS: dict[str, Operator] = {
    op: row for family in (*_ONNX_FAMILIES, contrib, litert) for op, row in family.ROWS.items()
}
UNKNOWN = opaque(Category.OTHER)
MOVERS = frozenset(
    op for op, row in OPERATORS.items() if row.category in (Category.VIEW, Category.MOVEMENT)
)
# What a quantiser, or a conversion to float16, puts between a float model's layers.
PRECISION_CHANGES = ("QuantizeLinear", "DequantizeLinear", "Cast")
# Kinds that older profiles did not tell from another, under whose name they hold their samples.
FORMER_KINDS = {
    **dict.fromkeys(("Pad.reflect", "Pad.edge", "Pad.wrap"), "Pad.other"),
    **dict.fromkeys(("MaxPool.indices", "MaxPool.dilated"), "MaxPool"),
    **dict.fromkeys(("Resize.cubic", "Resize.antialiased_cubic"), "Resize.linear"),
    "Resize.antialiased": "Resize.fractional_linear",
    "AveragePool.dilated": "AveragePool",
    "Conv.dynamic_grouped": "Conv.dynamic",
    "ConvTranspose.grouped": "ConvTranspose",
    "Gather.elements": "Gather",
    "Pow.general": "Pow.scalar",
    "Slice.elements": "Slice",
    "Softmax.strided": "Softmax",
}


def operator_of(op: str) -> Operator:
    """An operator's row, or `UNKNOWN` if the table has none."""
    return OPERATORS.get(op, UNKNOWN)


def kind_of(layer: Layer) -> str:
    """The operator and its variant, such as `Conv.depthwise`: what rules and predictors know."""
    variant = OPERATORS.get(layer.op, UNKNOWN).variant(layer)
    return f"{layer.op}.{variant}" if variant else layer.op


def macs_of(layer: Layer) -> int:
    """The layer's multiply-adds, or operations of that size. An unknown operator's are a guess."""
    return OPERATORS.get(layer.op, UNKNOWN).macs(layer)
