"""Gathers, scatters and selections in the forms that LiteRT has, whose indices are int32."""

from dataclasses import replace
from math import prod

import numpy as np

from latpred.graph import parameters as read
from latpred.graph.structure import Layer, Shape, Tensor
from latpred.lowering.rewriting import Rewriter

_MOST_SUPPRESSIONS = 1024


def gather_elements(out: Rewriter, layer: Layer) -> None:
    """A gather from the flattened data."""
    data = layer.input()
    out.become(layer, "Gather", out.reshaped(data, (data.elements,)), _flat_indices(out, layer))


def scatter_elements(out: Rewriter, layer: Layer) -> None:
    """A scatter into the flattened data."""
    data, count = layer.input(), layer.input(1).elements
    indices = out.reshaped(_flat_indices(out, layer), (count, 1))
    updates = out.reshaped(layer.input(2), (count,))
    _scatter(out, layer, indices, updates, (data.elements,))


def scatter_nd(out: Rewriter, layer: Layer) -> None:
    """LiteRT scatters only into zeros."""
    _scatter(out, layer, out.as_int32(layer.input(1)), layer.input(2), layer.output.shape)


def _scatter(out: Rewriter, layer: Layer, indices: Tensor, updates: Tensor, shape: Shape) -> None:
    def spread(values: Tensor) -> Tensor:
        dense = out.insert("tflite:SCATTER_ND", indices, values, out.constant(shape, "int32"))
        return out.reshaped(dense, layer.output.shape)

    data, reduction = layer.input(), layer.attrs.get("reduction", "none")
    if reduction not in ("none", "add"):
        raise ValueError("LiteRT's scatter only adds")
    if reduction == "none":
        if indices.constant:
            kept = np.ones(shape) if indices.value is not None else None
            if kept is not None and indices.value is not None:
                kept[tuple(np.moveaxis(indices.value, -1, 0))] = 0
            mask = out.weight(data.shape, kept, data.dtype)
        else:
            ones = out.computed(updates.shape, lambda: np.ones(updates.shape), data.dtype)
            mask = out.insert("Sub", out.constant(1, data.dtype), spread(ones))
        if data.constant and mask.constant:
            known = data.value is not None and mask.value is not None
            values = np.multiply(data.value, mask.value) if known else None  # type: ignore[arg-type]
            data = out.weight(data.shape, values, data.dtype)
        else:
            data = out.insert("Mul", data, mask)
    out.become(layer, "Add", spread(updates), data)


def _flat_indices(out: Rewriter, layer: Layer) -> Tensor:
    """For each of the layer's indices, its place in the flattened data."""
    shape, indices = layer.input().shape, out.as_int32(layer.input(1))
    axis = read.axis_in(layer.attrs.get("axis", 0), len(shape))
    size, stride = max(shape[axis], 1), prod(shape[axis + 1 :])

    def starts() -> np.ndarray:
        places = np.indices(indices.shape)
        places[axis] = 0
        return np.asarray(np.ravel_multi_index(tuple(places), shape))

    if indices.constant:
        values = None if indices.value is None else indices.value % size * stride + starts()
        return out.weight(indices.shape, values, "int32")
    if stride > 1:
        indices = out.insert("Mul", indices, out.constant(stride, "int32"))
    return out.insert("Add", indices, out.computed(indices.shape, starts, "int32"))


def top_k(out: Rewriter, layer: Layer) -> None:
    """LiteRT finds only the largest, along the last axis."""
    x, order = layer.input(), list(range(len(layer.input().shape)))
    axis, largest = (
        read.axis_in(layer.attrs.get("axis", -1), len(order)),
        layer.attrs.get("largest", 1),
    )
    order[axis], order[-1] = order[-1], axis
    x = out.transposed(x if largest else out.insert("Neg", x), order)
    count = layer.output.shape[axis]
    values = Tensor(out.fresh_name(), (*x.shape[:-1], count), x.dtype)
    indices = replace(values, name=out.fresh_name(), dtype="int32")
    is_direct = bool(largest) and order == sorted(order)
    results = [layer.output if is_direct else values, indices]
    out.make("tflite:TOPK_V2", (x, out.constant(count, "int32")), results, {})
    out.name_last_after(layer)
    if not largest:
        out.make("Neg", [out.transposed(values, order)], layer.outputs[:1], {})
    elif not is_direct:
        out.make("Transpose", [values], layer.outputs[:1], {"perm": order})
    for wide in layer.outputs[1:]:
        out.make("Cast", [out.transposed(indices, order)], [wide], {"to": wide.dtype})


def suppression(out: Rewriter, layer: Layer) -> None:
    """LiteRT's takes one class of one image, and pads its result to the cap."""
    boxes, scores = layer.input(), layer.input(1)
    images, classes, count = scores.shape
    cap, rest = divmod(layer.output.shape[0], images * classes)
    if rest or not cap or images * classes > _MOST_SUPPRESSIONS:
        raise ValueError("its result does not have one part for each class")
    (overlap,) = read.numbers(layer, "", 3) or [0]
    (least,) = read.numbers(layer, "", 4) or [np.finfo(np.float32).min]
    limits = out.constant(cap, "int32"), out.constant(overlap), out.constant(least)
    rows = []
    scores = out.reshaped(scores, (images * classes, count))
    for image in range(images):
        corners = out.reshaped(_row(out, boxes, image), (count, 4))
        for label in range(classes):
            ranks = out.reshaped(_row(out, scores, image * classes + label), (count,))
            chosen, found = (Tensor(out.fresh_name(), x, "int32") for x in ((cap,), ()))
            out.make(
                "tflite:NON_MAX_SUPPRESSION_V4", (corners, ranks, *limits), [chosen, found], {}
            )
            prefix = out.constant([[image, label]] * cap, "int32")
            rows.append(out.insert("Concat", prefix, out.reshaped(chosen, (cap, 1)), axis=1))
    joined = out.insert("Concat", *rows, axis=0) if len(rows) > 1 else rows[0]
    out.become(layer, "Cast", joined, to=layer.output.dtype)


def _row(out: Rewriter, tensor: Tensor, index: int) -> Tensor:
    if tensor.shape[0] == 1:
        return tensor
    return out.insert("Slice", tensor, *(out.constant([n], "int64") for n in (index, index + 1)))


def triangle(out: Rewriter, layer: Layer) -> None:
    """A choice by a constant mask."""
    x, (diagonal,) = layer.input(), read.integers(layer, "", 1) or [0]
    part = np.triu if layer.attrs.get("upper", 1) else np.tril
    mask = out.computed(x.shape[-2:], lambda: part(np.ones(x.shape[-2:]), diagonal), "bool")
    out.become(layer, "Where", mask, x, out.constant(0, x.dtype))


def depth_to_space(out: Rewriter, layer: Layer) -> None:
    """LiteRT's has one order of the channels, which is not that of PyTorch's pixel shuffle."""
    x, size = layer.input(), layer.attrs["blocksize"]
    if layer.attrs.get("mode", "DCR") == "DCR":
        attrs = {"options": "DepthToSpaceOptions", "BlockSize": size}
        return out.become(layer, "tflite:DEPTH_TO_SPACE", x, **attrs)
    blocks = out.reshaped(x, (x.shape[0] * layer.output.shape[1], size, size, *x.shape[2:]))
    out.reshaped(out.transposed(blocks, [0, 3, 1, 4, 2]), layer.output.shape)
    return out.end_as(layer)
