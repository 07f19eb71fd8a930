"""The files in which an ONNX model keeps its weights."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import onnx

from latpred.formats.onnx.skimming import structure_of


def external_files(path: Path) -> list[str]:
    """The weight files below the model's folder. Runtimes refuse any others that it names."""
    graph = onnx.load_model_from_string(structure_of(path)).graph
    named = {
        e.value
        for tensor in stored_tensors(graph)
        for e in tensor.external_data
        if e.key == "location"
    }
    folder = path.parent.resolve()
    return sorted(
        name
        for name in named
        if isinstance(name, str)
        and "\0" not in name
        and not PurePosixPath(name).is_absolute()
        and ".." not in PurePosixPath(name).parts
        # A model hub's cache links each file to one store, so the model's own folder counts too.
        and any(
            (folder / name).resolve().is_relative_to(root)
            for root in (folder, path.resolve().parent)
        )
        and (folder / name).is_file()
    )


def stored_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    """The tensors in a graph's initializers and attributes."""
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield attribute.t
        if attribute.HasField("g"):
            yield from stored_tensors(attribute.g)
