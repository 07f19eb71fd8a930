"""Cases that multiply and add: transforms, convolutions and products in their rarer forms."""

from collections.abc import Callable
from math import isqrt

from latpred.graph.structure import Tensor
from latpred.profiler.networks.supplements.builder import Case, CaseBuilder, Group
from latpred.zoo.attention import Attention, layer_norm, perceptron
from latpred.zoo.blocks import squeeze_excite

# The sizes of the Fourier transforms in sound models. A power of two has a faster algorithm.
_FAST_LENGTHS, _OTHER_LENGTHS = "fast_fourier_length", "fourier_length"
_INTEGER_FORMS = {"stem": 4, "pointwise": 1, "spatial": 8, "depthwise": 1, "depthwise.small": 3}


def _einsum(equation: str) -> Case:
    def case(b: CaseBuilder) -> Tensor:
        _, tokens, features = b.tokens(4).shape
        sizes = {"b": 1, "h": features // 64, "d": 64, "r": 14, "c": features, "k": features}
        terms = equation.partition("->")[0].split(",")
        shapes = [[sizes.get(axis, tokens) for axis in term] for term in terms]
        makers = [b.given if "b" in term else b.weight for term in terms]
        operands = (make(*shape) for make, shape in zip(makers, shapes, strict=True))
        return b.layer("Einsum", *operands, equation=equation)

    return case


def _spectrogram(lengths: str, cost: float) -> Case:
    def case(b: CaseBuilder) -> Tensor:
        length = b.draw.number(lengths)
        signal = b.given(1, length + b.count(cost), 1)
        step, window = b.constant(length // 3), b.weight(length)
        return b.layer("STFT", signal, step, window, b.constant(length))

    return case


def _fourier(lengths: str, cost: float, parts: int = 1, **attrs: int) -> Case:
    def case(b: CaseBuilder) -> Tensor:
        length = b.draw.number(lengths)
        return b.layer("DFT", b.given(b.count(cost) // length + 1, length, parts), **attrs)

    return case


def _filtered(
    b: CaseBuilder, x: Tensor, op: str, filters: Tensor, *more: Tensor, stride: int = 1
) -> Tensor:
    size = filters.shape[2:]
    window = {"pads": [n // 2 for n in size] * 2, "strides": [stride] * len(size)}
    groups = 1 if op == "ConvTranspose" else x.channels // filters.shape[1]
    return b.layer(op, x, filters, *more, group=groups, **window)


def _filter_shape(b: CaseBuilder, x: Tensor, form: str) -> tuple[int, ...]:
    axes = len(x.shape) - 2
    if form.startswith("depthwise"):
        return x.channels, 1, *[3 if b.draw.coin() else 5] * axes
    channels = b.draw.channels(x.channels * b.draw.between("cheap_ratio"))
    return channels, x.channels, *[1 if form == "pointwise" else 3] * axes


def _computed_filters(form: str, cost: float) -> Case:
    return lambda b: _filtered(b, x := b.image(cost), "Conv", b.given(*_filter_shape(b, x, form)))


def _sequence(b: CaseBuilder, cost: float) -> Tensor:
    _, channels, side, _ = b.image(cost).shape
    return b.given(1, channels, side * side)


def _along_time(form: str) -> Case:
    return lambda b: _filtered(
        b, x := _sequence(b, 8), "Conv", b.weight(*_filter_shape(b, x, form))
    )


def _transposed(source: Callable[[CaseBuilder], Tensor]) -> Case:
    def case(b: CaseBuilder) -> Tensor:
        x = source(b)
        filters = b.weight(x.channels, x.channels // 2, *[4] * (len(x.shape) - 2))
        return _filtered(b, x, "ConvTranspose", filters, stride=2)

    return case


def _upsampling_filter(b: CaseBuilder) -> Tensor:
    x = b.image(16)
    window = {"strides": [2, 2], "pads": [1] * 4, "group": x.channels}
    return b.layer("ConvTranspose", x, b.weight(x.channels, 1, 4, 4), **window)


def _computed_gemm(b: CaseBuilder) -> Tensor:
    _, rows, features = b.tokens(4).shape
    return b.layer("Gemm", b.given(rows, features), b.given(features, features), transB=1)


def _constant_left(b: CaseBuilder) -> Tensor:
    x = b.tokens(4)
    return b.layer("MatMul", b.weight(x.shape[1], x.shape[1]), x)


def _integer_conv(form: str, weights: str, cost: float) -> Case:
    """As `quantize_dynamic` writes it. The type of the weights decides which code runs."""

    def case(b: CaseBuilder) -> Tensor:
        side = isqrt(b.count(cost) // 4) + 2
        x = b.given(1, 3, side, side) if form == "stem" else b.image(cost)
        shape = (32, 3, 3, 3) if form == "stem" else _filter_shape(b, x, form)
        integers, scale, zero_point = b.several(3, "DynamicQuantizeLinear", x)
        operands = b.stored(*shape, dtype=weights), zero_point
        offset = b.constant(128 * (weights == "uint8"), weights)
        stride = 1 if form == "pointwise" else 1 + b.draw.coin()
        sums = _filtered(b, integers, "ConvInteger", *operands, offset, stride=stride)
        return b.multiply(b.layer("Cast", sums, to="float32"), b.multiply(scale, b.constant(0.01)))

    return case


def _in_half_precision(source: Tensor, b: CaseBuilder, layers: Callable[[Tensor], Tensor]) -> None:
    """A runtime may widen a whole stretch to float32, so such layers are timed in a chain."""
    b.float_type = "float16"
    b.layer("Cast", layers(b.layer("Cast", source, to="float16")), to="float32")
    b.float_type = "float32"


def _half_cnn(b: CaseBuilder) -> None:
    def layers(x: Tensor) -> Tensor:
        width = x.channels
        x = b.conv(x, width, activation="relu")
        x = b.activation(b.add(x, b.conv(x, width, 3)), "relu")
        y = b.depthwise(b.conv(x, 2 * width, activation="relu6"), 3, activation="swish")
        gated = squeeze_excite(b, y, b.global_average_pool(y), 8, "relu", "hard_sigmoid")
        y = b.depthwise(gated, 5, 2, activation="hard_swish")
        y = b.concat(b.conv(y, width, 3, activation="leaky_relu"), b.max_pool(x))
        y = b.layer("Resize", y, None, b.constant([1, 1, 2, 2], "float32"))
        return b.dense(b.global_average_pool(b.average_pool(b.batch_norm(y))), 100)

    _in_half_precision(b.image(4), b, layers)


def _half_transformer(b: CaseBuilder) -> None:
    def layers(x: Tensor) -> Tensor:
        x = b.add(x, b.weight(*x.shape))
        x = b.add(x, Attention(x.shape[2] // 64)(b, layer_norm(b, x)))
        return b.add(x, perceptron(b, layer_norm(b, x), 2 * x.shape[2]))

    _in_half_precision(b.tokens(12), b, layers)


EINSUM: Group = {
    equation: _einsum(equation)
    for equation in (
        *("bhid,bhjd->bhij", "bhij,bhjd->bhid", "bihd,bjhd->bhij", "bic,ck->bik"),
        *("bhid,ird->bhir", "bi,bc->bic", "bihd->bhid", "bic,bic->bi"),
    )
}
FOURIER: Group = {
    "STFT": _spectrogram(_FAST_LENGTHS, 32),
    "STFT.other": _spectrogram(_OTHER_LENGTHS, 160),
    "DFT": _fourier(_FAST_LENGTHS, 16, onesided=1),
    "DFT.other": _fourier(_OTHER_LENGTHS, 64, onesided=1),
    "DFT.inverse": _fourier(_FAST_LENGTHS, 16, parts=2, inverse=1),
}
CONVOLUTIONS: Group = {
    "Conv.dynamic": _computed_filters("spatial", 8),
    "Conv.dynamic.pointwise": _computed_filters("pointwise", 8),
    "Conv.dynamic.depthwise": _computed_filters("depthwise", 8),
    "Conv.1d": _along_time("spatial"),
    "Conv.1d.depthwise": _along_time("depthwise"),
    "ConvTranspose": _transposed(lambda b: b.image(16)),
    "ConvTranspose.1d": _transposed(lambda b: _sequence(b, 16)),
    "ConvTranspose.grouped": _upsampling_filter,
    "MaxPool.indices": lambda b: b.several(2, "MaxPool", b.image(16), kernel_shape=[2, 2]),
    "MaxPool.1d": lambda b: b.layer("MaxPool", _sequence(b, 8), kernel_shape=[2], strides=[2]),
    "AveragePool.1d": lambda b: b.layer("AveragePool", _sequence(b, 8), kernel_shape=[3]),
    "GlobalAveragePool.1d": lambda b: b.global_average_pool(_sequence(b, 8)),
    "Gemm.dynamic": _computed_gemm,
    "MatMul.left": _constant_left,
}
INTEGER_CONVOLUTIONS: Group = {
    f"{form}.{weights}": _integer_conv(form, weights, cost * slowness)
    for weights, slowness in (("uint8", 1), ("int8", 4))
    for form, cost in _INTEGER_FORMS.items()
}
HALF_PRECISION: Group = {"cnn": _half_cnn, "transformer": _half_transformer}
