"""The columns of the operator table: all that latpred can know about one operator."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from enum import Enum, IntEnum, auto

from latpred.graph import macs, shapes, variants
from latpred.graph.folding import Fold
from latpred.graph.structure import Layer, Shape

OutputType = Callable[[Layer], str]


class Category(Enum):
    """What an operator computes. A quantised form has the category of its float form.

    Stored predictors depend on this order, so a new category goes at the end.
    """

    CONVOLUTION = auto()
    MATRIX_PRODUCT = auto()
    RECURRENT = auto()
    POOLING = auto()
    NORMALISATION = auto()
    SOFTMAX = auto()
    ACTIVATION = auto()
    ARITHMETIC = auto()  # addition, subtraction, multiplication and division
    ELEMENTWISE = auto()  # any other function of single elements
    REDUCTION = auto()  # over `axes`
    VIEW = auto()  # the same memory in another shape
    MOVEMENT = auto()  # copies, selects or rearranges elements
    CONVERSION = auto()  # to another element type
    RANDOM = auto()  # never a constant, whatever its inputs
    OTHER = auto()


class Saved(Enum):
    """The activations that training saves for the backward pass."""

    INPUTS = auto()
    INPUTS_UNLESS_SCALING = auto()  # a fixed factor needs none
    OUTPUTS = auto()
    NOTHING = auto()


class ActivationCost(IntEnum):
    """Fused activations of about equal cost. Stored predictors depend on these numbers."""

    RELU = 0
    CLIP = 1
    LEAKY = 2
    PIECEWISE = 3
    EXPONENTIAL = 4


class Quantised(Enum):
    """When a static quantiser gives the operator integer inputs and outputs."""

    NEVER = auto()
    ALWAYS = auto()
    AFTER_INTEGERS = auto()  # if that is what the layer before it gives
    AFTER_INTEGERS_IN_LITERT = auto()


class LayoutUse(Enum):
    """What a change between NCHW and NHWC does to the operator."""

    KEEPS_OLD = auto()  # its inputs are transposed back
    NEEDS_NEW = auto()  # it works on images
    EITHER = auto()
    ALONG_AXIS = auto()  # either layout, once its `axis` is renumbered
    BY_AXIS = auto()  # either layout, once its numbers for each axis are reordered


class MemoryFormat(Enum):
    """What PyTorch does with an input in the channels-last memory format."""

    PRESERVES = auto()
    OWN_KERNEL = auto()  # preserves it, with other code
    CONTIGUOUS = auto()  # gives a contiguous output


@dataclass(frozen=True)
class FloatForm:
    """The float operator that a QLinear operator stands for."""

    op: str
    operands: tuple[int, ...] | slice  # the inputs that are not scales or zero points


def first_input_type(layer: Layer) -> str:
    """The usual type of an output."""
    return layer.input().dtype


@dataclass(frozen=True, slots=True)
class Operator:
    """One row of the operator table. Only the category and the shapes have no default."""

    category: Category
    shapes: Callable[[Layer], list[Shape]]
    macs: Callable[[Layer], int] = macs.per_element
    variant: Callable[[Layer], str] = variants.usual
    fold: Fold | None = None
    _: KW_ONLY
    dtypes: tuple[OutputType, ...] = (first_input_type,)  # by output; the last one repeats
    reads_values: bool = True  # False if its input's shape is all that it needs
    depends_on_data: bool = False  # its time does, and its count is for typical data
    commutative: bool = False  # whether a fusion pattern matches its inputs in any order
    affine: bool = False  # its inputs are data, a weight and a bias, in that order
    windowed: bool = False  # it has a kernel size, strides and padding, as `Conv` does

    # Inputs that are weights if they are constant. Other constants are settings, such as a shape.
    weight_inputs: tuple[int, ...] = ()
    any_input_is_weight: bool = False  # any constant but a scalar
    looks_up: bool = False  # it reads only those rows of its weights that it returns
    statistics_inputs: tuple[int, ...] = ()  # state that no gradient changes
    saved: Saved = Saved.INPUTS
    saved_bytes_per_element: int = 0  # of a mask or of indices, for each element of the output
    memory_format: MemoryFormat = MemoryFormat.PRESERVES

    activation_cost: ActivationCost | None = None
    takes_activation: bool = False  # LiteRT's converter fuses a following clamp into it
    clamps: bool = False  # the range of an integer output can do its work
    layout: LayoutUse = LayoutUse.KEEPS_OLD
    default_axis: int = 0  # for `LayoutUse.ALONG_AXIS`

    quantised: Quantised = Quantised.NEVER
    quantises_constants: bool = False  # its constant operands are quantised like activations
    reads_integers: bool = False  # 8-bit inputs are usual for it, and no precision of their own
    float_form: FloatForm | None = None
    dynamic_form_of: str | None = None  # the float operator, where it is dynamically quantised

    @property
    def mixes_values(self) -> bool:
        """Whether each output element is a weighted sum of several input elements."""
        return self.category in (Category.CONVOLUTION, Category.MATRIX_PRODUCT, Category.RECURRENT)

    @property
    def is_opaque(self) -> bool:
        """Whether only a model's file can give its shapes."""
        return self.shapes is shapes.declared

    @property
    def is_counted(self) -> bool:
        """Whether its MACs are more than a guess."""
        return self.macs is not macs.unknown

    def outputs(self, layer: Layer) -> list[tuple[Shape, str]]:
        """The shape and element type of each output."""
        given, dtypes, last = self.shapes(layer), self.dtypes, len(self.dtypes) - 1
        if len(given) == 1:  # as nearly always, which is worth a quicker way
            return [(given[0], dtypes[0](layer))]
        return [
            (shape, dtypes[index if index < last else last](layer))
            for index, shape in enumerate(given)
        ]
