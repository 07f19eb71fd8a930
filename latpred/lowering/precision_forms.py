"""A graph in another precision: as a static quantiser would leave it, or back in float32."""

from dataclasses import replace
from functools import cache

from latpred.errors import ModelError
from latpred.graph.operators import PRECISION_CHANGES, operator_of
from latpred.graph.precision import EIGHT_BIT
from latpred.graph.structure import Dialect, Graph, Layer, Tensor
from latpred.lowering.conversion import with_plain_integers
from latpred.lowering.integer_decomposition import decompose_integers
from latpred.lowering.quantising import quantised, with_dynamic_weights
from latpred.lowering.rewriting import Rewriter, only_reader, origins_of

_NARROW_INTEGERS = (*EIGHT_BIT, "int4", "uint4", "int2", "uint2")
_HALVES = ("float16", "bfloat16")
_LEAST_WEIGHTS = 16  # fewer small integers are a mask or an offset


def is_quantised(graph: Graph) -> bool:
    """Even if only its weights are."""
    return bool(graph.dequantisers) or any(
        layer.op == "QuantizeLinear" or any(map(_is_narrow_weight, layer.weights))
        for layer in graph.layers
    )


def has_halves(graph: Graph) -> bool:
    """Whether it computes in 16-bit floats. Weights that are only stored so do not count."""
    return any(tensor.dtype in _HALVES for tensor in graph.consumers)


def _is_narrow_weight(tensor: Tensor) -> bool:
    return tensor.dtype in _NARROW_INTEGERS and tensor.elements >= _LEAST_WEIGHTS


def int8_form(graph: Graph, dtype: str = "int8") -> Graph:
    """As LiteRT's converter leaves it, or else ONNX Runtime's `quantize_static` with that type."""
    if graph.dialect is Dialect.LITERT:
        return quantised(graph, "int8")
    folded = _with_batch_norms_folded(with_plain_integers(graph))
    return decompose_integers(quantised(folded, dtype), by_channel=False)


def dynamic_form(graph: Graph) -> Graph:
    """As ONNX Runtime's `quantize_dynamic` leaves it, when it takes only the matrix products."""
    return decompose_integers(with_dynamic_weights(with_plain_integers(graph), convolutions=False))


def _with_batch_norms_folded(graph: Graph) -> Graph:
    out, absorbed = Rewriter(graph), set[Layer]()
    for layer in graph.layers:
        is_fixed = layer.op in ("Conv", "Gemm") and layer.activations == layer.inputs[:1]
        norm = only_reader(graph, layer.output) if is_fixed else None
        if norm and norm.op == "BatchNormalization" and len(norm.outputs) == 1:
            absorbed.add(norm)
            inputs = (*layer.inputs[:2], out.weight((layer.output.channels,), None))
            origins = origins_of((layer, norm))
            out.keep(replace(layer, inputs=inputs, outputs=norm.outputs, origins=origins))
        elif layer not in absorbed:
            out.keep(layer)
    return out.finish()


def float_form(graph: Graph) -> Graph:
    """Raises `ModelError` for a quantised operator whose float form is not known."""
    narrow = (*_HALVES, *((*_NARROW_INTEGERS, "int16") if is_quantised(graph) else ()))
    plain = with_plain_integers(graph) if graph.dialect is Dialect.ONNX else graph
    biases = {x.optional(2) for x in plain.layers if operator_of(x.op).affine}

    @cache
    def widened(tensor: Tensor) -> Tensor:
        if tensor.dtype not in narrow and tensor not in biases and tensor not in plain.dequantisers:
            return tensor
        is_known = tensor.value is not None and tensor.dtype in _HALVES
        value = tensor.value.astype("float32") if tensor.value is not None and is_known else None
        return replace(tensor, dtype="float32", value=value)

    out = Rewriter(replace(plain, outputs=tuple(map(widened, plain.outputs))))
    for old in plain.layers:
        if _needs_integers(old):
            raise ModelError(f"latpred knows no float form of its operator {old.op}")
        inputs = tuple(tensor and widened(tensor) for tensor in old.inputs)
        layer = replace(old, inputs=inputs, outputs=tuple(map(widened, old.outputs)))
        if layer.op in PRECISION_CHANGES and layer.input().dtype == layer.output.dtype:
            out.bypass(layer)
        elif layer.op == "Cast":
            out.keep(replace(layer, attrs={**layer.attrs, "to": layer.output.dtype}))
        else:
            out.keep(layer)
    return out.finish(inputs=tuple(map(widened, plain.inputs)))


def _needs_integers(layer: Layer) -> bool:
    operator = operator_of(layer.op)
    if layer.op in PRECISION_CHANGES:
        return False
    is_packed = ":" in layer.op and any(map(_is_narrow_weight, layer.weights))
    return is_packed or operator.reads_integers or layer.op == "DynamicQuantizeLinear"
