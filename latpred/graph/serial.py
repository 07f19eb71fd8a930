"""A graph as JSON data, so that measurements outlive the generator that made their graphs."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from latpred.graph.structure import Dialect, Graph, Layer, Tensor


def graph_to_data(graph: Graph) -> dict[str, Any]:
    """Folded layers' outputs become plain constants, unless a runtime sees how they are made."""
    indices: dict[Tensor, int] = {}

    def refer(tensors: tuple[Tensor | None, ...]) -> list[int | None]:
        return [None if t is None else indices.setdefault(t, len(indices)) for t in tensors]

    def rows(layers: Iterable[Layer]) -> list[list[Any]]:
        return [[x.name, x.op, refer(x.inputs), refer(x.outputs), x.attrs] for x in layers]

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
        **({"channels_last": True} if graph.dialect is Dialect.LITERT else {}),
    }


def graph_from_data(data: dict[str, Any]) -> Graph:
    tensors = [
        Tensor(
            name, tuple(shape), dtype, constant, None if value is None else np.array(value, dtype)
        )
        for name, shape, dtype, constant, value in data["tensors"]
    ]

    def look_up(indices: list[int]) -> tuple[Tensor, ...]:
        return tuple(tensors[index] for index in indices)

    def layers(rows: list[Any]) -> tuple[Layer, ...]:
        return tuple(
            Layer(name, op, tuple(i if i is None else tensors[i] for i in ins), look_up(outs), rest)
            for name, op, ins, outs, rest in rows
        )

    ends = look_up(data["inputs"]), look_up(data["outputs"])
    parts = layers(data["layers"]), layers(data.get("folded", []))
    dialect = Dialect.LITERT if "channels_last" in data else Dialect.ONNX
    return Graph(data["name"], *ends, *parts, dialect=dialect)
