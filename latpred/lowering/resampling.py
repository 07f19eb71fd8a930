"""Resizing in the forms that LiteRT has: of images, and by the nearest pixel or bilinearly."""

from functools import partial

import numpy as np

from latpred.graph.structure import Array, Layer
from latpred.lowering.rewriting import Rewriter, without


def resize(out: Rewriter, layer: Layer) -> None:
    """A signal becomes an image of one row. Other filters are a matrix product along each axis."""
    x, mode = layer.input(), layer.attrs.get("mode", "nearest")
    if x.shape != layer.output.shape and mode != "nearest":
        is_image = len(x.shape) in (3, 4) and x.shape[:2] == layer.output.shape[:2]
        if mode == "cubic" or layer.attrs.get("antialias") or not is_image:
            return _as_products(out, layer)
    if len(x.shape) != 3:
        return out.keep(layer)
    before, after = ((*t.shape[:2], 1, t.shape[2]) for t in (x, layer.output))
    inputs = out.reshaped(x, before), None, None, out.constant(after, "int64")
    image = out.insert("Resize", *inputs, **without(layer.attrs, "axes", "scales"))
    out.name_last_after(layer)
    shape = out.constant(layer.output.shape, "int64")
    return out.make("Reshape", (image, shape), layer.outputs, {})


def _as_products(out: Rewriter, layer: Layer) -> None:
    x = layer.input()
    for axis, (old, new) in enumerate(zip(x.shape, layer.output.shape, strict=True)):
        if old != new:
            swap = list(range(len(x.shape)))
            swap[axis], swap[-1] = swap[-1], axis
            weights = out.computed((old, new), partial(_filter, layer, old, new))
            x = out.transposed(out.insert("MatMul", out.transposed(x, swap), weights), swap)
    out.end_as(layer)


def _filter(layer: Layer, old: int, new: int) -> Array:
    """The share of each old pixel in each new one."""
    attrs, steps = layer.attrs, np.arange(new)
    centres = {
        "align_corners": steps * (old - 1) / max(new - 1, 1),
        "asymmetric": steps * old / new,
    }.get(attrs.get("coordinate_transformation_mode", ""), (steps + 0.5) * old / new - 0.5)
    width = max(old / new, 1) if attrs.get("antialias") else 1
    places = np.arange(-int(2 * width) - 1, old + int(2 * width) + 1)
    d, a = abs(places[:, None] - centres) / width, attrs.get("cubic_coeff_a", -0.75)
    if attrs["mode"] == "cubic":
        near, far = ((a + 2) * d - a - 3) * d**2 + 1, a * (d - 1) * (d - 2) ** 2
        shares = np.where(d < 1, near, far * (d < 2))
    else:
        shares = np.maximum(1 - d, 0)
    if attrs.get("exclude_outside"):
        shares[(places < 0) | (places >= old)] = 0
    weights = np.zeros((old, new))
    np.add.at(weights, places.clip(0, old - 1), shares / shares.sum(axis=0))
    return weights
