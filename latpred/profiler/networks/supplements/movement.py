"""Cases that resize, gather, scatter or select."""

from typing import Any

from latpred.graph.structure import Tensor
from latpred.profiler.networks.supplements.builder import Case, CaseBuilder, Group
from latpred.zoo.attention import part


def _resize(mode: str, factors: str, cost: float, **attrs: Any) -> Case:
    def case(b: CaseBuilder) -> Tensor:
        x = b.image(cost)
        side = x.shape[2] * 2 if factors == "whole" else x.shape[2] * b.draw.between(factors)
        side = round(side) if factors == "whole" else round(side) | 1
        sizes = b.constant([*x.shape[:2], side, side])
        return b.layer("Resize", x, None, None, sizes, mode=mode, **attrs)

    return case


def _doubling(mode: str, axes: int) -> Case:
    """Of a sequence or a volume."""

    def case(b: CaseBuilder) -> Tensor:
        side = max(round((b.count(8 * 2**axes) / 8) ** (1 / axes)), 2)
        scales = b.constant([1.0, 1.0] + [2.0] * axes)
        return b.layer("Resize", b.given(1, 8, *[side] * axes), None, scales, mode=mode)

    return case


def _grid_sample(**attrs: str) -> Case:
    return lambda b: b.layer("GridSample", x := b.image(16), b.given(1, *x.shape[2:], 2), **attrs)


def _depth_to_space(mode: str) -> Case:
    def case(b: CaseBuilder) -> Tensor:
        _, channels, *image = b.image(4).shape
        x = b.given(1, channels + -channels % 4, *image)
        return b.layer("DepthToSpace", x, blocksize=2, mode=mode)

    return case


def _pad(mode: str) -> Case:
    return lambda b: b.layer("Pad", b.image(4), b.constant([0, 0, 1, 1] * 2), mode=mode)


def _indices(b: CaseBuilder, *shape: int) -> Tensor:
    return b.given(*shape, dtype="int64")


def _gather(axis: int) -> Case:
    def case(b: CaseBuilder) -> Tensor:
        x = b.tokens(2)
        return b.layer("Gather", x, _indices(b, max(x.shape[axis] // 2, 1)), axis=axis)

    return case


def _gather_elements(b: CaseBuilder) -> Tensor:
    x = b.tokens(4)
    return b.layer("GatherElements", x, b.like(x, "int64"), axis=1 + b.draw.coin())


def _places(b: CaseBuilder, by_rows: bool) -> tuple[Tensor, Tensor]:
    """Data, and indices of its rows or of its elements. Exporters often leave them constant."""
    _, rows, columns = b.tokens(4 if by_rows else 24).shape
    x = b.given(2, rows, columns)
    shape = (rows, 2) if by_rows else (x.elements // (1 + b.draw.coin()), 3)
    return x, b.stored(*shape, dtype="int64") if b.draw.coin() else _indices(b, *shape)


def _scatter_nd(by_rows: bool, **attrs: str) -> Case:
    def case(b: CaseBuilder) -> Tensor:
        x, places = _places(b, by_rows)
        updates = b.given(places.shape[0], *x.shape[places.shape[1] :])
        return b.layer("ScatterND", x, places, updates, **attrs)

    return case


def _scatter_elements(**attrs: str) -> Case:
    def case(b: CaseBuilder) -> Tensor:
        x = b.tokens(16)
        return b.layer("ScatterElements", x, b.like(x, "int64"), b.like(x), axis=1, **attrs)

    return case


def _one_hot(b: CaseBuilder) -> Tensor:
    _, rows, classes = b.tokens(8).shape
    return b.layer("OneHot", _indices(b, rows), b.constant(classes), b.constant([0.0, 1.0]))


def _top(b: CaseBuilder, x: Tensor) -> list[Tensor]:
    kept = min(round(b.draw.between("kept")), x.shape[-1] // 4)
    return b.several(2, "TopK", x, b.constant([kept]))


def _suppression(classes: int) -> Case:
    def case(b: CaseBuilder) -> Tensor:
        boxes = b.count(16 * classes)
        inputs = b.given(1, boxes, 4), b.given(1, classes, boxes)
        most = b.constant([min(round(b.draw.between("kept")), boxes)])
        return b.layer("NonMaxSuppression", *inputs, most, b.constant([0.5]), b.constant([0.25]))

    return case


def _regions(b: CaseBuilder) -> Tensor:
    x = b.image(4)
    count = max(x.shape[2] // 4, 2)
    size = {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
    return b.layer("RoiAlign", x, b.given(count, 4), b.stored(count, dtype="int64"), **size)


RESIZING: Group = {
    "nearest": _resize("nearest", "whole", 8),
    "nearest.fractional": _resize("nearest", "resize_factor", 8),
    "linear": _resize("linear", "whole", 8),
    "linear.fractional": _resize("linear", "resize_factor", 8),
    "cubic": _resize("cubic", "whole", 64),
    "cubic.fractional": _resize("cubic", "resize_factor", 64),
    "GridSample": _grid_sample(),
    "GridSample.border": _grid_sample(padding_mode="border"),
    "DepthToSpace": _depth_to_space("DCR"),
    "PixelShuffle": _depth_to_space("CRD"),
    "SpaceToDepth": lambda b: b.layer("SpaceToDepth", b.image(4), blocksize=2),
    **{f"Pad.{mode}": _pad(mode) for mode in ("reflect", "edge")},
    "Pad.other": lambda b: b.layer("Pad", b.image(4), b.constant([0, 2, 0, 0] * 2)),
}
ANTIALIASING: Group = {
    f"{mode}.{factors}": _resize(mode, factors, 16, antialias=1)
    for mode in ("linear", "cubic")
    for factors in ("whole", "resize_factor")
}
OTHER_RANKS: Group = {
    f"{mode}.{axes}d": _doubling(mode, axes) for mode in ("nearest", "linear") for axes in (1, 3)
}
INDEXING: Group = {
    "Slice.elements": lambda b: part(b, x := b.tokens(2), 2, 0, x.shape[2], 2),
    "Gather.rows": _gather(1),
    "Gather.elements": _gather(2),
    "GatherElements": _gather_elements,
    "GatherND": lambda b: b.layer("GatherND", *_places(b, by_rows=True)),
    "GatherND.elements": lambda b: b.layer("GatherND", *_places(b, by_rows=False)),
    "ScatterND": _scatter_nd(by_rows=True),
    "ScatterND.elements": _scatter_nd(by_rows=False),
    "ScatterND.add": _scatter_nd(by_rows=True, reduction="add"),
    "ScatterElements": _scatter_elements(),
    "ScatterElements.add": _scatter_elements(reduction="add"),
    "OneHot": _one_hot,
    "Tile": lambda b: b.layer("Tile", b.tokens(4), b.constant([1, 2, 2])),
    "Expand": lambda b: b.layer("Expand", x := b.tokens(4), b.constant([4, *x.shape[1:]])),
}
DETECTION: Group = {
    "TopK": lambda b: _top(b, b.given(1, b.count(4))),
    "TopK.strided": lambda b: b.several(2, "TopK", b.image(16), b.constant([2]), axis=1),
    "TopK.rows": lambda b: _top(b, b.tokens(16)),
    "NonMaxSuppression": _suppression(1),
    "NonMaxSuppression.classes": _suppression(8),
    "RoiAlign": _regions,
}
