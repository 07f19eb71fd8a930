"""A graph in its training form, as plain data from which the agent builds PyTorch modules."""

from collections.abc import Callable
from dataclasses import asdict
from math import prod
from typing import Any

from latpred.errors import ModelError
from latpred.graph import parameters
from latpred.graph.batches import batch_axes
from latpred.graph.learning import learned, statistics
from latpred.graph.operators import OPERATORS, operator_of
from latpred.graph.parameters import UnknownShapeError
from latpred.graph.structure import Graph, Layer, Tensor
from latpred.graph.traits import Category
from latpred.torch_program import ProgramConstant, ProgramStep, TorchProgram

Settings = dict[str, Any]


def _window(layer: Layer) -> Settings:
    keys = ("group", "ceil_mode", "output_padding", "count_include_pad")
    return asdict(parameters.window(layer)) | {x: layer.attrs[x] for x in keys if x in layer.attrs}


def _rank(layer: Layer) -> int:
    return len(layer.input().shape)


def _kept(layer: Layer) -> Settings:
    pairs = zip(parameters.slices(layer), layer.input().shape, strict=True)
    return {
        "kept": [[axis, x.start, x.stop, x.step] for axis, (x, n) in enumerate(pairs) if len(x) < n]
    }


def _limits(layer: Layer) -> Settings:
    given = (parameters.numbers(layer, name, index) for index, name in enumerate(("min", "max"), 1))
    return {"limits": [x and x[0] for x in given]}


def _reduced(layer: Layer) -> Settings:
    axes = parameters.axes(layer, _rank(layer)) or list(range(_rank(layer)))
    return {"axes": axes, "keeps": len(layer.output.shape) == _rank(layer)}


def _given(**defaults: object) -> Callable[[Layer], Settings]:
    return lambda layer: {key: layer.attrs.get(key, value) for key, value in defaults.items()}


_PLAIN = (
    "Relu PRelu Elu Sigmoid Tanh HardSigmoid HardSwish Gelu Swish Mish Softplus Erf Exp Log Sqrt "
    "Abs Neg Add Sub Mul Div Pow MatMul Identity Dropout GlobalAveragePool BatchNormalization "
    "InstanceNormalization Expand"
)
_VIEWS = [op for op, row in OPERATORS.items() if row.category is Category.VIEW]
_ONLY_FIRST_INPUT = (*_VIEWS, "Expand", "Slice", "Split", "Pad", "Resize", "Clip", "Dropout")
# Each operator has a function of the same name in the agent's `torch_layers`.
SETTINGS: dict[str, Callable[[Layer], Settings]] = {
    **dict.fromkeys((*_PLAIN.split(), *_VIEWS), _given()),
    **dict.fromkeys(("Conv", "ConvTranspose", "MaxPool", "AveragePool"), _window),
    **dict.fromkeys(("ReduceMean", "ReduceSum", "ReduceMax"), _reduced),
    **dict.fromkeys(("Softmax", "LogSoftmax", "LayerNormalization"), _given(axis=-1)),
    **dict.fromkeys(("Concat", "Gather"), _given(axis=0)),
    "Gemm": _given(transB=0),
    "LeakyRelu": _given(alpha=0.01),
    "LRN": _given(size=5),
    "Resize": _given(mode="nearest"),
    "Clip": _limits,
    "Slice": _kept,
    "Transpose": lambda layer: {"order": parameters.permutation(layer)},
    "Pad": lambda layer: {"pads": parameters.integers(layer, "pads", 1)},
    "Split": lambda layer: {
        "axis": (axis := layer.attrs.get("axis", 0)),
        "sizes": [tensor.shape[axis] for tensor in layer.outputs],
    },
}


def torch_program(graph: Graph) -> TorchProgram:
    """The steps that the agent builds. Raises `ModelError` for a layer that it lacks."""
    axes = batch_axes(graph)
    return {
        "inputs": [tensor.name for tensor in graph.inputs],
        "outputs": [tensor.name for tensor in graph.outputs if not tensor.constant],
        "steps": [_step(layer, axes.get(layer.output)) for layer in graph.layers],
    }


def _step(layer: Layer, batch_axis: int | None) -> ProgramStep:
    try:
        settings = SETTINGS[layer.op](layer)
    except (KeyError, UnknownShapeError):
        raise ModelError(
            f"PyTorch's form of layer '{layer.name}' ({layer.op}) is unknown"
        ) from None
    shape = [-1 if axis == batch_axis else size for axis, size in enumerate(layer.output.shape)]
    is_one = layer.op in _ONLY_FIRST_INPUT or operator_of(layer.op).category is Category.REDUCTION
    return {
        "name": layer.name,
        "op": layer.op,
        "settings": settings | {"shape": shape},
        "inputs": [_operand(layer, x) for x in layer.inputs[: 1 if is_one else None] if x],
        "outputs": [x.name for x in layer.outputs[: None if layer.op == "Split" else 1]],
    }


def _operand(layer: Layer, tensor: Tensor) -> str | ProgramConstant:
    """An activation's name, or all that is needed to make a constant."""
    if not tensor.constant:
        return tensor.name
    centre, spread = _initial_range(layer, tensor)
    is_state = tensor in (*learned(layer), *statistics(layer))
    return {
        "name": tensor.name,
        "shape": tensor.shape,
        "dtype": tensor.dtype,
        "learns": tensor in learned(layer),
        "value": None if is_state or tensor.value is None else tensor.value.tolist(),
        "centre": centre,
        "spread": spread,
    }


def _initial_range(layer: Layer, tensor: Tensor) -> tuple[float, float]:
    """Its centre and half-width. Scales start at one, and embeddings and shifts near zero."""
    operator, shape = operator_of(layer.op), tensor.shape
    if operator.affine and len(shape) > 1:
        # LeCun's scale, with which a residual network without normalisation stays finite.
        return 0, (3 / (shape[-2] if layer.op == "MatMul" else prod(shape[1:]))) ** 0.5
    if (operator.category is Category.MOVEMENT or layer.op == "Add") and tensor in learned(layer):
        return 0, 0.03
    if operator.category is Category.NORMALISATION:
        return float(layer.inputs.index(tensor) % 3 == 1), 0  # the scale, or the variance
    return 0.25 if layer.op == "PRelu" else float(layer.op in ("Mul", "Div")), 0
