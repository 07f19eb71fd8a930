"""What the rows of one family of operators have in common."""

from collections.abc import Callable
from functools import partial

from latpred.graph import folding, macs, shapes, variants
from latpred.graph.folding import reducing
from latpred.graph.parameters import UnknownShapeError
from latpred.graph.structure import Layer
from latpred.graph.traits import (
    ActivationCost,
    Category,
    LayoutUse,
    MemoryFormat,
    Operator,
    OutputType,
    Quantised,
    Saved,
)


def always(dtype: str) -> OutputType:
    return lambda _: dtype


def second_input_type(layer: Layer) -> str:
    return layer.input(1).dtype


def quantised_type(layer: Layer) -> str:
    """LiteRT's form has no zero point among the inputs, and names the type."""
    if zero_point := layer.optional(2):
        return zero_point.dtype
    if layer.attrs.get("output_dtype"):
        raise UnknownShapeError
    return str(layer.attrs.get("to", "uint8"))


def scale_type(layer: Layer) -> str:
    if layer.attrs.get("output_dtype"):
        raise UnknownShapeError
    return scale.dtype if (scale := layer.optional(1)) else "float32"


def reduction(function: Callable[..., object] | None) -> Operator:
    fold = function and reducing(function)
    return Operator(Category.REDUCTION, shapes.reduce, variant=variants.reduce, fold=fold)


def inferred(category: Category, count: Callable[[Layer], int] = macs.per_element) -> Operator:
    """Its format's library gives its shapes and types, and its MACs are known."""
    return Operator(category, shapes.declared, count)


def opaque(category: Category) -> Operator:
    """Only its file gives its shapes, and its MACs are a guess."""
    return Operator(category, shapes.declared, macs.unknown)


BOOL, INT32, INT64 = ((always(dtype),) for dtype in ("bool", "int32", "int64"))
EITHER, NEEDS_NEW, ALONG_AXIS = LayoutUse.EITHER, LayoutUse.NEEDS_NEW, LayoutUse.ALONG_AXIS
ALWAYS, FOLLOWS = Quantised.ALWAYS, Quantised.AFTER_INTEGERS
FOLLOWS_IN_LITERT = Quantised.AFTER_INTEGERS_IN_LITERT
OWN_KERNEL, CONTIGUOUS = MemoryFormat.OWN_KERNEL, MemoryFormat.CONTIGUOUS

# What the operators of one family have in common.
affine = partial(Operator, affine=True, weight_inputs=(0, 1, 2), quantised=ALWAYS)
convolution = partial(affine, Category.CONVOLUTION, windowed=True, layout=NEEDS_NEW)
matrix_product = partial(affine, Category.MATRIX_PRODUCT, takes_activation=True)
pool = partial(
    Operator,
    *(Category.POOLING, shapes.pool, macs.pool, variants.pool),
    windowed=True,
    layout=NEEDS_NEW,
    memory_format=OWN_KERNEL,
)
global_pool = partial(Operator, Category.POOLING, shapes.global_pool, variant=variants.spatial)
normalisation = partial(Operator, Category.NORMALISATION, weight_inputs=(1, 2))
softmax = partial(
    Operator,
    *(Category.SOFTMAX, shapes.same, macs.per_element, variants.softmax),
    saved=Saved.OUTPUTS,
    layout=ALONG_AXIS,
    default_axis=-1,
)
activation = partial(Operator, Category.ACTIVATION, shapes.same, layout=EITHER)
exponential = partial(activation, activation_cost=ActivationCost.EXPONENTIAL, layout=EITHER)
clamp = partial(activation, clamps=True, layout=EITHER, quantised=FOLLOWS_IN_LITERT)
unary = partial(Operator, Category.ELEMENTWISE, shapes.same, layout=EITHER)
binary = partial(
    Operator, Category.ELEMENTWISE, shapes.broadcast, variant=variants.binary(), layout=EITHER
)
comparison = partial(Operator, Category.ELEMENTWISE, shapes.broadcast, dtypes=BOOL, layout=EITHER)
arithmetic = partial(
    Operator,
    *(Category.ARITHMETIC, shapes.broadcast),
    any_input_is_weight=True,
    takes_activation=True,
    layout=EITHER,
)
view = partial(
    Operator,
    Category.VIEW,
    macs=macs.none,
    fold=folding.unchanged,
    saved=Saved.NOTHING,
    quantised=FOLLOWS,
)
movement = partial(Operator, Category.MOVEMENT, saved=Saved.NOTHING)
conversion = partial(Operator, Category.CONVERSION, shapes.same)
inspection = partial(Operator, Category.OTHER, macs=macs.none, dtypes=INT64, reads_values=False)
