"""How a layer computes, where that is not in plain floating point.

An integer layer is the ordinary operator on 8-bit tensors, as in a TFLite file. ONNX's three
spellings of it are brought into that form before kernels are found.
"""

from latpred.graph.structure import Layer

EIGHT_BIT = ("int8", "uint8")
PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
DYNAMIC = "dynamic_int8"  # float activations, which are quantised on the way in
WEIGHTS_ONLY = "int8_weights"  # float arithmetic on weights that are stored in 8 bits
_ALWAYS_ON_INTEGERS = ("DequantizeLinear", "ConvInteger", "MatMulInteger", "Cast")


def precision_of(layer: Layer) -> str:
    """Empty for an ordinary layer. Only LiteRT has other code for unsigned numbers."""
    activations = layer.activations
    if activations and activations[0].dtype in EIGHT_BIT:
        if layer.op in _ALWAYS_ON_INTEGERS:
            return ""
        return activations[0].dtype if layer.attrs.get("channels_last") else "int8"
    if layer.op not in PRODUCTS:
        return ""
    if layer.input(1).dtype in EIGHT_BIT:
        return DYNAMIC
    return WEIGHTS_ONLY if WEIGHTS_ONLY in layer.attrs else ""


def with_precision(kind: str, precision: str) -> str:
    return f"{kind}[{precision}]" if precision else kind
