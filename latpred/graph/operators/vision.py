"""ONNX's operators that sample and rearrange images, or work on boxes."""

from math import prod

from latpred.graph import macs, shapes, variants
from latpred.graph import parameters as read
from latpred.graph.operators.families import INT64, inferred, movement
from latpred.graph.structure import Layer, MalformedLayerError, Shape
from latpred.graph.traits import Category, Operator

_BILINEAR_TAPS = 4
_OVERLAP_OPERATIONS = 10  # for the intersection over union of two boxes
_TYPICAL_BOXES = 300  # of one class, that pass a score threshold or that do not overlap
_TYPICAL_SAMPLING_RATIO = 2  # where each region's size decides it
_DECODING_OPERATIONS = 20  # for each value of a decoded image


def _blocks(layer: Layer) -> tuple[int, int, int, int]:
    read.dims(layer, 0, 4)
    _, channels, rows, columns = layer.image_shape(layer.input())
    return read.positive(layer, "blocksize"), channels, rows, columns


def _depth_to_space(layer: Layer) -> list[Shape]:
    size, channels, rows, columns = _blocks(layer)
    if channels % size**2:
        raise MalformedLayerError(f"{channels} channels do not fill blocks of {size} by {size}")
    return [shapes.image(layer, channels // size**2, (rows * size, columns * size))]


def _space_to_depth(layer: Layer) -> list[Shape]:
    size, channels, rows, columns = _blocks(layer)
    if rows % size or columns % size:
        raise MalformedLayerError(f"the image does not divide into blocks of {size} by {size}")
    return [shapes.image(layer, channels * size**2, (rows // size, columns // size))]


def _sampled(layer: Layer) -> list[Shape]:
    image = read.dims(layer, 0, 3, read.ANY_RANK)
    return [image[:2] + read.dims(layer, 1, len(image))[1:-1]]


def _sampling_mode(layer: Layer) -> str:
    """Opset 20 dropped the `bi` from the names. The usual form is linear."""
    return next((x for x in ("nearest", "cubic") if x in layer.attrs.get("mode", "")), "")


def _sampling_form(layer: Layer) -> str:
    """ONNX Runtime has fast code only for linear sampling with zeros outside the image."""
    is_padded = layer.attrs.get("padding_mode", "zeros") != "zeros"
    return variants.joined(variants.spatial(layer), _sampling_mode(layer) or "padded" * is_padded)


def _sampling_macs(layer: Layer) -> int:
    taps = {"nearest": 1, "": 2, "cubic": 4}[_sampling_mode(layer)]
    return layer.output.elements * int(taps ** (len(layer.output.shape) - 2))


def _aligned(layer: Layer) -> list[Shape]:
    sizes = (read.positive(layer, name, default=1) for name in ("output_height", "output_width"))
    return [(read.dims(layer, 1, 2)[0], read.dims(layer, 0, 4)[1], *sizes)]


def _alignment_macs(layer: Layer) -> int:
    ratio = int(layer.attrs.get("sampling_ratio") or _TYPICAL_SAMPLING_RATIO)
    return layer.output.elements * ratio**2 * _BILINEAR_TAPS


def _region_pool_macs(layer: Layer) -> int:
    """A typical region covers a quarter of the image."""
    return max(layer.input(1).shape[0] * prod(layer.input().shape[1:]) // 4, layer.output.elements)


def _deformed_macs(layer: Layer) -> int:
    """The convolution, after an interpolation for each channel at each of its taps."""
    batch, _, *positions = layer.output.shape
    taps = layer.input().shape[1] * prod(layer.input(1).shape[2:])
    return macs.conv(layer) + batch * prod(positions) * taps * _BILINEAR_TAPS


def _unpooled(layer: Layer) -> list[Shape]:
    if given := read.integers(layer, "output_shape", 2):
        return [tuple(given)]
    shape, _ = read.dims(layer, 0, 3, read.ANY_RANK), read.required(layer, "kernel_shape")
    window = read.window(layer)
    sizes = [
        (n - 1) * window.strides[i] + window.size[i] - window.padding(i)
        for i, n in enumerate(shape[2:])
    ]
    return [(*shape[:2], *sizes)]


def _most_selected(layer: Layer) -> list[Shape]:
    """Data decides how many boxes are selected, up to a cap for each class."""
    batch, classes, boxes = read.dims(layer, 1, 3)
    cap = read.integer(layer, "max_output_boxes_per_class", 2, 0)
    return [(batch * classes * min(max(cap, 0), boxes), 3)]


def _suppression_macs(layer: Layer) -> int:
    """Each score is read, and each candidate is compared with the boxes selected before it."""
    batch, classes, _ = layer.input(1).shape
    kept = layer.output.shape[0] // max(batch * classes, 1)
    typical = min(kept, _TYPICAL_BOXES)
    pairs = (typical if layer.optional(4) else kept) * typical // 2
    return layer.input(1).elements + batch * classes * pairs * _OVERLAP_OPERATIONS


ROWS: dict[str, Operator] = {
    "DepthToSpace": movement(_depth_to_space),
    "SpaceToDepth": movement(_space_to_depth),
    "GridSample": Operator(
        Category.OTHER,
        _sampled,
        _sampling_macs,
        _sampling_form,
    ),
    "AffineGrid": inferred(Category.OTHER, lambda x: x.output.elements * x.input().shape[-1]),
    "RoiAlign": Operator(
        Category.OTHER,
        _aligned,
        _alignment_macs,
        lambda x: "" if x.attrs.get("sampling_ratio") else "adaptive",
        depends_on_data=True,
    ),
    "MaxRoiPool": Operator(
        Category.POOLING, shapes.declared, _region_pool_macs, depends_on_data=True
    ),
    "DeformConv": Operator(Category.CONVOLUTION, shapes.conv, _deformed_macs),
    "MaxUnpool": movement(_unpooled),
    **dict.fromkeys(("Col2Im", "CenterCropPad"), inferred(Category.MOVEMENT)),
    "NonMaxSuppression": Operator(
        Category.OTHER, _most_selected, _suppression_macs, dtypes=INT64, depends_on_data=True
    ),
    "ImageDecoder": Operator(
        Category.OTHER,
        shapes.declared,
        macs.each_element(_DECODING_OPERATIONS),
        depends_on_data=True,
    ),
}
