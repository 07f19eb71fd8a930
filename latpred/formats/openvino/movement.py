"""OpenVINO's operations that move data, as ONNX layers.

Where the constant that steers one is not known, it is worked out from the shapes in the file.
"""

from collections.abc import Sequence
from typing import Any

from latpred.formats.openvino.step import Decomposition
from latpred.graph.structure import Tensor


def view(step: Decomposition) -> Tensor:
    """A Reshape, Squeeze or Unsqueeze."""
    own = step.operation
    if own.outputs[0].is_fixed:
        return step.emit("Reshape", step.x, step.literal(step.shape()))
    return step.emit(own.type, *step.inputs)


def transpose(step: Decomposition) -> Tensor:
    """A permutation of the axes."""
    order, left = step.integers(1), list(range(len(step.x.shape)))
    if order is None:
        order = []
        for size in step.shape():
            order.append(next((axis for axis in left if step.x.shape[axis] == size), left[0]))
            left.remove(order[-1])
    return step.emit("Transpose", step.x, perm=order or left[::-1])


def _changed_axis(step: Decomposition) -> int:
    if (given := step.integers(1)) is not None:
        return given[0]
    pairs = zip(step.x.shape, step.shape(), strict=True)
    return next((axis for axis, (old, new) in enumerate(pairs) if old != new), 0)


def split(step: Decomposition) -> Sequence[Tensor]:
    """A split along one axis."""
    axis, shapes = _changed_axis(step), list(map(step.shape, range(len(step.operation.outputs))))
    sizes = step.literal([shape[axis] for shape in shapes])
    return step.emit_shaped("Split", [step.x, sizes], [(x, "") for x in shapes], axis=axis)


def gather(step: Decomposition) -> Sequence[Tensor]:
    """A lookup by indices."""
    x, indices = step.inputs[:2]
    fitting = (
        axis
        for axis in range(len(x.shape))
        if x.shape[:axis] + indices.shape + x.shape[axis + 1 :] == step.shape()
    )
    (axis,) = step.integers(2) or [next(fitting, 0)]
    return [step.emit("Gather", x, indices, axis=axis)]


def _slice(step: Decomposition, *columns: Sequence[int]) -> Tensor:
    return step.emit("Slice", step.x, *map(step.literal, columns))


def _slice_to_shape(step: Decomposition) -> Tensor:
    sizes = list(step.shape())
    if len(sizes) == len(step.x.shape):
        return _slice(step, [0] * len(sizes), sizes, range(len(sizes)))
    return step.emit_shaped("Slice", step.inputs[:3], [(step.shape(), step.x.dtype)])[0]


def sliced(step: Decomposition) -> Tensor:
    """A slice."""
    starts, ends, strides, axes = map(step.integers, range(1, 5))
    if starts is None or ends is None or strides is None or (axes is None and step.inputs[4:]):
        return _slice_to_shape(step)
    return _slice(step, starts, ends, axes or range(len(starts)), strides)


def strided_slice(step: Decomposition) -> Tensor:
    """A slice with strides and masks."""
    starts, ends, strides = map(step.integers, range(1, 4))
    if starts is None or ends is None:
        return _slice_to_shape(step)
    open_start, open_end, added, dropped, ellipsis = (
        {place for place, bit in enumerate(step.operation.integers(f"{name}_mask")) if bit}
        for name in ("begin", "end", "new_axis", "shrink_axis", "ellipsis")
    )
    rows, axis = [], 0
    for place, (start, end) in enumerate(zip(starts, ends, strict=True)):
        stride = strides[place] if strides and place not in dropped else 1
        far = 2**62 if stride > 0 else -(2**62)
        if place in ellipsis:
            later = set(range(place + 1, len(starts))) - added
            axis = len(step.x.shape) - len(later)
        elif place not in added:
            start = -far if place in open_start and place not in dropped else start
            end = (start + 1 or far) if place in dropped else far if place in open_end else end
            rows.append((start, end, axis, stride))
            axis += 1
    kept = _slice(step, *zip(*rows, strict=True)) if rows else step.x
    return step.reshaped(kept, step.shape()) if added or dropped else kept


def pad(step: Decomposition) -> Tensor:
    """A padding."""
    before, after = step.integers(1), step.integers(2)
    if before is None or after is None:
        added = [new - old for old, new in zip(step.x.shape, step.shape(), strict=True)]
        before, after = [n // 2 for n in added], [n - n // 2 for n in added]
    mode = step.operation.word("pad_mode").replace("symmetric", "reflect")
    filling = [t for t in step.inputs[3:] if t.value is not None and mode == "constant"]
    return step.emit("Pad", step.x, step.literal(before + after), *filling, mode=mode)


def interpolate(step: Decomposition) -> Tensor:
    """A resize."""
    own = step.operation
    mode = next((x for x in ("linear", "cubic") if x in own.word("mode")), "nearest")
    attrs: dict[str, Any] = {
        key: own.word(key)
        for key in ("coordinate_transformation_mode", "nearest_mode")
        if own.word(key) not in ("", "simple", "tf_half_pixel_for_nn")
    }
    return step.emit("Resize", step.x, None, None, step.literal(step.shape()), mode=mode, **attrs)


def broadcast(step: Decomposition) -> Tensor:
    """A broadcast to a larger shape."""
    if not step.operation.outputs[0].is_fixed:
        return step.emit("Expand", *step.inputs[:2])
    return step.emit("Expand", step.x, step.literal(step.shape()))


def tile(step: Decomposition) -> Tensor:
    """A repetition along the axes."""
    shape = step.shape()
    x = step.reshaped(step.x, (1,) * (len(shape) - len(step.x.shape)) + step.x.shape)
    repeats = [new // old for old, new in zip(x.shape, shape, strict=True)]
    return step.emit("Tile", x, step.literal(repeats))


def shuffle_channels(step: Decomposition) -> Tensor:
    """A channel shuffle."""
    x, (axis,), (groups,) = step.x, *map(step.operation.integers, ("axis", "group"))
    axis %= len(x.shape)
    sizes = (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
    order = [*range(axis), axis + 1, axis, *range(axis + 2, len(sizes))]
    return step.reshaped(step.transposed(step.reshaped(x, sizes), order), x.shape)


def blockwise(step: Decomposition) -> Sequence[Tensor]:
    """A move of blocks between the spatial axes and the channels."""
    own, typed = step.operation, [(step.shape(), step.x.dtype)]
    return step.emit_shaped(own.type, [step.x], typed, blocksize=own.integers("block_size")[0])
