"""How a layer computes, where that is not in plain floating point.

An integer layer is the ordinary operator on 8-bit tensors, as in a TFLite file. ONNX's three
encodings of it are brought into that form before kernels are found.
"""

from latpred.graph.operators import operator_of
from latpred.graph.structure import Dialect, Layer
from latpred.graph.traits import Category

EIGHT_BIT = ("int8", "uint8")
DYNAMIC = "dynamic_int8"  # float activations, which are quantised on the way in
WEIGHTS_ONLY = "int8_weights"  # float arithmetic on weights that are stored in 8 bits

_FOUR_BIT = ("int4", "uint4")
_WHOLE_NUMBERS = frozenset(("int32", "int64", "uint32", "uint64"))
# Networks of these alone are computed in the ways that `precision_of` tells apart.
USUAL_TYPES = frozenset(("float32", "bool", *EIGHT_BIT))
ORDINARY_TYPES = USUAL_TYPES | _WHOLE_NUMBERS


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
    if weight is not None and weight.dtype in _FOUR_BIT and operator_of(layer.op).affine:
        return "int4_weights"
    return WEIGHTS_ONLY if WEIGHTS_ONLY in layer.attrs else ""


def element_type_of(layer: Layer) -> str:
    """The type that it computes in, if that has code of its own and is not float32 or 8 bits."""
    operator = operator_of(layer.op)
    if (category := operator.category) is Category.VIEW:
        return ""
    # ONNX Runtime has other code for these, which is several times faster or slower.
    if operator.dynamic_form_of and (weight := layer.optional(1)) and weight.dtype == "uint8":
        return "uint8_weights"
    for tensor in (*layer.activations, *layer.outputs):
        if tensor.dtype not in ORDINARY_TYPES:
            return tensor.dtype
    # Elsewhere, whole numbers are indices, or are only copied.
    read, made = (layer.activations or layer.outputs)[0].dtype, layer.output.dtype
    computes = read == made and category not in (Category.MOVEMENT, Category.CONVERSION)
    return made if computes and made in _WHOLE_NUMBERS else ""
