"""Fourier transforms of real signals, as LiteRT's RFFT2D or else as a matrix product."""

import numpy as np

from latpred.graph import parameters as read
from latpred.graph.structure import Layer, Tensor
from latpred.lowering.rewriting import Rewriter


def short_time_transform(out: Rewriter, layer: Layer) -> None:
    """The frames are gathered, weighted by the window and transformed."""
    signal, window = layer.input(), layer.optional(2)
    (step,), (size,) = (
        read.integers(layer, "", 1),
        read.integers(layer, "", 3) or layer.input(2).shape,
    )
    count = layer.output.shape[1]
    places = out.computed(
        (count, size), lambda: step * np.arange(count)[:, None] + np.arange(size), "int32"
    )
    frames = out.insert("Gather", out.reshaped(signal, signal.shape[:2]), places, axis=1)
    _transform(out, layer, out.insert("Mul", frames, window) if window else frames)


def transform(out: Rewriter, layer: Layer) -> None:
    """Only the forward transform along the last axis of the signal."""
    x, rank = layer.input(), len(layer.input().shape)
    (axis,) = read.integers(layer, "axis", 2) or [-2 if rank == 3 else 0]
    length = read.integers(layer, "", 1) or [x.shape[-2]]
    if layer.attrs.get("inverse") or axis % rank != rank - 2 or length != [x.shape[-2]]:
        raise ValueError("LiteRT has no such transform")
    _transform(out, layer, out.reshaped(x, x.shape[:-1]))


def _transform(out: Rewriter, layer: Layer, frames: Tensor) -> None:
    size, bins = frames.shape[-1], layer.output.shape[-2]
    rows = frames.elements // size
    if size & (size - 1) or bins != size // 2 + 1:  # RFFT2D takes only powers of two

        def basis() -> np.ndarray:
            angles = -2 * np.pi / size * np.outer(np.arange(size), np.arange(bins))
            return np.stack([np.cos(angles), np.sin(angles)], axis=-1)

        weights = out.computed((size, 2 * bins), basis)
        result = out.insert("Gemm", out.reshaped(frames, (rows, size)), weights)
        out.name_last_after(layer)
    else:
        lengths = out.constant([1, size], "int32")
        spectrum = out.insert("tflite:RFFT2D", out.reshaped(frames, (rows, 1, size)), lengths)
        out.name_last_after(layer)
        parts = (out.insert(op, spectrum) for op in ("tflite:REAL", "tflite:IMAG"))
        result = out.insert("Concat", *(out.reshaped(x, (rows, bins, 1)) for x in parts), axis=2)
    out.make("Reshape", (result, out.constant(layer.output.shape, "int64")), layer.outputs, {})
