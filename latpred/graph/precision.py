"""How a layer computes, where that is not in plain floating point.

An integer layer is the ordinary operator on 8-bit tensors, as in a TFLite file. ONNX's three
encodings of it are brought into that form before kernels are found.
"""

from latpred.graph.operators import operator_of
from latpred.graph.structure import Dialect, Layer

EIGHT_BIT = ("int8", "uint8")
DYNAMIC = "dynamic_int8"  # float activations, which are quantised on the way in
WEIGHTS_ONLY = "int8_weights"  # float arithmetic on weights that are stored in 8 bits


def precision_of(layer: Layer) -> str:
    """Empty for an ordinary layer. Only LiteRT has other code for unsigned numbers."""
    activations = layer.activations
    if activations and activations[0].dtype in EIGHT_BIT:
        if operator_of(layer.op).reads_integers:
            return ""
        return activations[0].dtype if layer.dialect is Dialect.LITERT else "int8"
    # Nearly every layer is ordinary, which its second input shows without a look at the table.
    weight = layer.inputs[1] if len(layer.inputs) > 1 else None
    if weight is not None and weight.dtype in EIGHT_BIT:
        return DYNAMIC if operator_of(layer.op).affine else ""
    return WEIGHTS_ONLY if WEIGHTS_ONLY in layer.attrs else ""
