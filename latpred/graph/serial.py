"""A graph as JSON data, so that measurements outlive the generator that made their graphs."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from latpred.graph.decoding import Cache, DecoderStep
from latpred.graph.structure import Dialect, Graph, Layer, Tensor

# What marks a graph and its layers as LiteRT's. The hashes of stored graphs depend on it.
_LITERT_KEY = "channels_last"


def _stored_attrs(layer: Layer) -> Mapping[str, Any]:
    return {**layer.attrs, _LITERT_KEY: 1} if layer.dialect is Dialect.LITERT else layer.attrs


def graph_to_data(graph: Graph) -> dict[str, Any]:
    """Folded layers' outputs become plain constants, unless a runtime sees how they are made."""
    indices: dict[Tensor, int] = {}

    def refer(tensors: tuple[Tensor | None, ...]) -> list[int | None]:
        return [None if t is None else indices.setdefault(t, len(indices)) for t in tensors]

    def rows(layers: Iterable[Layer]) -> list[list[Any]]:
        return [[x.name, x.op, refer(x.inputs), refer(x.outputs), _stored_attrs(x)] for x in layers]

    return {
        "name": graph.name,
        "inputs": refer(graph.inputs),
        "outputs": refer(graph.outputs),
        "layers": rows(graph.layers),
        **({"folded": rows(graph.dequantisers.values())} if graph.dequantisers else {}),
        "tensors": [
            [t.name, t.shape, t.dtype, t.constant, None if t.value is None else t.value.tolist()]
            for t in indices
        ],
        **({_LITERT_KEY: True} if graph.dialect is Dialect.LITERT else {}),
        **({"step": asdict(graph.step)} if graph.step else {}),
    }


def graph_from_data(data: dict[str, Any]) -> Graph:
    """The graph that was stored."""
    dialect = Dialect.LITERT if _LITERT_KEY in data else Dialect.ONNX
    tensors = [
        Tensor(
            name, tuple(shape), dtype, constant, None if value is None else np.array(value, dtype)
        )
        for name, shape, dtype, constant, value in data["tensors"]
    ]

    def look_up(indices: list[int]) -> tuple[Tensor, ...]:
        return tuple(tensors[index] for index in indices)

    def layer(
        name: str, op: str, reads: list[int | None], writes: list[int], attrs: dict[str, Any]
    ) -> Layer:
        inputs = tuple(index if index is None else tensors[index] for index in reads)
        if dialect is Dialect.ONNX or _LITERT_KEY not in attrs:
            return Layer(name, op, inputs, look_up(writes), attrs)
        own = {key: value for key, value in attrs.items() if key != _LITERT_KEY}
        return Layer(name, op, inputs, look_up(writes), own, dialect=dialect)

    def layers(rows: list[Any]) -> tuple[Layer, ...]:
        return tuple(layer(*row) for row in rows)

    ends = look_up(data["inputs"]), look_up(data["outputs"])
    parts = layers(data["layers"]), layers(data.get("folded", []))
    if step := data.get("step"):
        step = DecoderStep(**step | {"caches": tuple(Cache(**x) for x in step["caches"])})
    return Graph(data["name"], *ends, *parts, dialect=dialect, step=step)
