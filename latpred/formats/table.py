"""The one table of file formats. A format's code is imported only when it is used."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

from latpred.formats.options import InputOptions
from latpred.formats.stage_parts import SlicedFile
from latpred.formats.written import WrittenModel
from latpred.graph.structure import Dialect, Graph

if TYPE_CHECKING:
    from onnx import ModelProto

Format = Literal["onnx", "tflite", "ort", "openvino", "tensorflow", "nn-meter"]
Original: TypeAlias = "Path | ModelProto"


@dataclass(frozen=True)
class FileHead:
    """What a file is recognised by."""

    data: bytes  # its first bytes
    text: str  # the same, decoded, in lower case and without leading space
    suffix: str  # in lower case


@dataclass(frozen=True)
class FileFormat:
    """All that latpred knows of one format."""

    name: str  # for messages
    suffixes: tuple[str, ...]  # in lower case, the usual one first
    has_signature: Callable[[FileHead], bool]
    read: Callable[[Path, InputOptions], Graph]
    dialect: Dialect = Dialect.ONNX  # of the graphs that `read` gives
    write: Callable[[Graph], WrittenModel] | None = None
    slicer: Callable[[Original, InputOptions], SlicedFile] | None = None
    # The files of weights that belong to a model, relative to its folder.
    companion_files: Callable[[Path], list[str]] = lambda path: []
    needs_companions: bool = False  # the file itself never holds the weights
    holds_weights: Callable[[Path], bool] = lambda path: True  # where its runtime finds them
    is_runnable: bool = True  # whether any runtime opens the file
    only_runtime: str | None = None  # other runtimes get a file that is written from the graph
    input_suffix: str = ""  # that the runtime adds to each input's name
    # What converts a model to this format if it has a slicer, and otherwise from it to ONNX.
    converter: str = ""
    # For searching a folder: text that a model holds near its start, and files that are no models.
    content_marks: tuple[str, ...] = ()
    other_files: tuple[str, ...] = ()


_FIRST_GRAPH_DEF_NODE = re.compile(rb"\n[\x80-\xff]{0,4}[^\x80-\xff]\n.[\w./-]+\x12", re.DOTALL)


def _begins_as_onnx(head: FileHead) -> bool:
    """Its first field is the IR version. A SavedModel has the same field, which is always 1."""
    is_saved_model = head.data.startswith(b"\x08\x01\x12") and head.suffix == ".pb"
    return head.data.startswith(b"\x08") and not is_saved_model


def _read_onnx(path: Path, options: InputOptions) -> Graph:
    from latpred.formats.onnx.reader import read_onnx_file

    return read_onnx_file(path, options)


def _write_onnx(graph: Graph) -> WrittenModel:
    from latpred.formats.onnx.writer import write_onnx

    return write_onnx(graph)


def _slice_onnx(source: Original, options: InputOptions) -> SlicedFile:
    from latpred.formats.onnx.slicing import OnnxFile

    return OnnxFile(source, options)


def _onnx_weights(path: Path) -> list[str]:
    from latpred.formats.onnx.external import external_files

    return external_files(path)


def _read_ort(path: Path, options: InputOptions) -> Graph:
    from latpred.formats.ort import read_ort_file

    return read_ort_file(path, options)


def _read_tflite(path: Path, options: InputOptions) -> Graph:
    from latpred.formats.tflite.reader import read_tflite_file

    return read_tflite_file(path, options)


def _tflite_holds_weights(path: Path) -> bool:
    from latpred.formats.tflite.reader import holds_its_weights

    return holds_its_weights(path)


def _write_tflite(graph: Graph) -> WrittenModel:
    from latpred.formats.tflite.writer import write_tflite

    return write_tflite(graph)


def _slice_tflite(source: Original, options: InputOptions) -> SlicedFile:
    from latpred.formats.tflite.slicing import TfliteFile

    assert isinstance(source, Path)  # only ONNX models are given in memory
    return TfliteFile(source.read_bytes(), options, source.parent)


def _read_openvino(path: Path, options: InputOptions) -> Graph:
    from latpred.formats.openvino.reader import read_openvino_file

    return read_openvino_file(path, options)


def _openvino_weights(path: Path) -> list[str]:
    from latpred.formats.openvino.weights import weights_file

    return [file.name] if (file := weights_file(path)) else []


def _read_tensorflow(path: Path, options: InputOptions) -> Graph:
    from latpred.formats.tensorflow.reader import read_tensorflow_file

    return read_tensorflow_file(path, options)


def _read_nnmeter(path: Path, options: InputOptions) -> Graph:
    from latpred.formats.nnmeter.reader import read_nnmeter_file

    return read_nnmeter_file(path, options)


# Signatures are tried in this order, so the more certain ones come first.
FORMATS: Mapping[Format, FileFormat] = {
    "tflite": FileFormat(
        "TFLite",
        (".tflite",),
        lambda head: head.data[4:8] == b"TFL3",
        _read_tflite,
        dialect=Dialect.LITERT,
        write=_write_tflite,
        slicer=_slice_tflite,
        holds_weights=_tflite_holds_weights,
        converter="onnx2tf -i model.onnx (or export it with ai-edge-torch)",
    ),
    "ort": FileFormat(
        "ORT",
        (".ort",),
        lambda head: head.data[4:8] == b"ORTM",
        _read_ort,
        only_runtime="onnxruntime",
        converter="the exporter of the framework that it came from, such as torch.onnx.export",
    ),
    "nn-meter": FileFormat(
        "nn-Meter",
        (".json",),
        lambda head: bool(re.match(r'\{\s*["}]', head.text)),
        _read_nnmeter,
        is_runnable=False,
        content_marks=('"inbounds"', '"output_shape"'),
    ),
    "openvino": FileFormat(
        "OpenVINO",
        (".xml",),
        lambda head: bool(re.match(r"<(\?xml|!|net\b)", head.text)),
        _read_openvino,
        companion_files=_openvino_weights,
        needs_companions=True,
        only_runtime="openvino",
        converter="the exporter of the framework that it came from, such as torch.onnx.export",
        content_marks=("<net ", "<net>", "<layers>"),
    ),
    "onnx": FileFormat(
        "ONNX",
        (".onnx",),
        _begins_as_onnx,
        _read_onnx,
        write=_write_onnx,
        slicer=_slice_onnx,
        companion_files=_onnx_weights,
        converter="python -m tf2onnx.convert --tflite model.tflite --output model.onnx",
    ),
    "tensorflow": FileFormat(
        "TensorFlow",
        (".pb",),
        lambda head: bool(_FIRST_GRAPH_DEF_NODE.match(head.data)),
        _read_tensorflow,
        only_runtime="openvino",
        input_suffix=":0",  # a node's first output
        converter="python -m tf2onnx.convert --graphdef model.pb --inputs IN:0 --outputs OUT:0 "
        "--output model.onnx",
        other_files=("fingerprint.pb", "keras_metadata.pb"),
    ),
}
RUNNABLE_FORMATS = tuple(key for key, row in FORMATS.items() if row.is_runnable)
FORMAT_BY_SUFFIX = {suffix: key for key, row in FORMATS.items() for suffix in row.suffixes}
# The format in which a graph of each dialect is written.
WRITTEN_FORMATS = {row.dialect: key for key, row in FORMATS.items() if row.write}
