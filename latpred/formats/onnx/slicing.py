"""The stages of an ONNX model."""

from collections import ChainMap
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx import helper, inliner, numpy_helper

from latpred.errors import ModelError
from latpred.formats.onnx.added import FIRST_OPSET, add_operator
from latpred.formats.onnx.external import external_files, stored_tensors
from latpred.formats.onnx.inference import DTYPE_CODES, Opsets
from latpred.formats.onnx.order import OnnxNode, in_running_order
from latpred.formats.onnx.reader import MAX_FILE_BYTES, read_onnx
from latpred.formats.onnx.scope import Scope
from latpred.formats.options import InputOptions
from latpred.formats.stage_parts import FileOperator, Part, can_cross, has_sure_shapes
from latpred.graph.structure import Tensor
from latpred.protobuf import field_head

_MODEL_GRAPH, _GRAPH_INITIALIZER = 7, 5  # field numbers in onnx.proto
_FIRST_IR_WITH_PLAIN_WEIGHTS = 4  # before it, each weight had to be an input too
OWN_PIECE_BYTES = 4096


class OnnxFile:
    suffix = ".onnx"
    _most_weight_bytes: float = MAX_FILE_BYTES

    def __init__(self, source: Path | onnx.ModelProto, options: InputOptions) -> None:
        """Open a model for slicing."""
        self._path = source if isinstance(source, Path) else None
        self._beside = set(external_files(source)) if isinstance(source, Path) else set()
        model = (
            onnx.load_model_from_string(source.read_bytes()) if isinstance(source, Path) else source
        )
        self._model = _without_functions(model, options) if model.functions else model
        graph, scope = self._model.graph, Scope()
        self.graph = read_onnx(self._model, "model", options, scope)
        self._is_sure = has_sure_shapes(self.graph)
        self.tensors = {name: tensor for name, tensor in scope.tensors.items() if tensor}
        self.outputs = [value.name for value in graph.output]
        self._opset = Opsets(self._model).version()
        self.why_no_boundaries = (
            None
            if self._opset >= FIRST_OPSET
            else (
                f"opset {self._opset} cannot encode them. Convert the model to opset {FIRST_OPSET} "
                "or later with onnx.version_converter, and plan again."
            )
        )
        nodes = list(map(OnnxNode, graph.node))
        given = self.tensors.keys() - {name for node in nodes for name in node.outputs}
        self._nodes = in_running_order(nodes, given)
        self.steps = [
            FileOperator(
                tuple(name for name in node.reads if name in self.tensors),
                tuple(name for name in node.outputs if name in self.tensors),
                node.op_type == "DequantizeLinear" and self._may_repeat(node),
            )
            for node in self._nodes
        ]

    def write(self, part: Part) -> list[bytes]:
        """One stage's file, in pieces."""
        whole, used = self._model, self._used_by(part)
        # An input's given value stays a default: ONNX Runtime may crash folding nested branches.
        given = [x for x in part.literals if self.tensors[x] in self.graph.inputs]
        tensors = ChainMap(self.tensors, part.added_tensors())
        graph = helper.make_graph(
            [],
            f"stage {part.stage}",
            [self._declared(name, tensors[name]) for name in (*part.inputs, *given)],
            [self._declared(name, tensors[name]) for name in part.outputs],
            [numpy_helper.from_array(self.tensors[x].value, x) for x in part.literals],  # type: ignore[arg-type]
            sparse_initializer=[x for x in whole.graph.sparse_initializer if x.values.name in used],
        )
        for added in part.before:
            add_operator(graph, added, self._opset)
        graph.node.extend(self._nodes[index].proto for index in part.steps)
        for added in part.after:
            add_operator(graph, added, self._opset)
        for tensor in stored_tensors(graph):
            if tensor.external_data:
                tensor.CopyFrom(self._with_data(tensor))
        weights = [
            self._stored(x).SerializeToString() for x in whole.graph.initializer if x.name in used
        ]
        weights = [field_head(_GRAPH_INITIALIZER, len(weight)) + weight for weight in weights]
        small = graph.SerializeToString() + b"".join(x for x in weights if len(x) < OWN_PIECE_BYTES)
        large = [weight for weight in weights if len(weight) >= OWN_PIECE_BYTES]
        imports = list(whole.opset_import)
        if (part.before or part.after) and all(x.domain not in ("", "ai.onnx") for x in imports):
            imports.append(helper.make_opsetid("", self._opset))
        head = onnx.ModelProto(
            ir_version=max(whole.ir_version, _FIRST_IR_WITH_PLAIN_WEIGHTS),
            producer_name="latpred",
            opset_import=imports,
            functions=whole.functions,
        ).SerializeToString()
        size = len(small) + sum(map(len, large))
        if len(head) + size + 16 > MAX_FILE_BYTES:
            raise ModelError(
                f"A stage would take {size / 1e6:.0f} MB, past an ONNX file's limit of 2 GB. "
                "Give its host memory_mb = 2000, and plan again."
            )
        return [head + field_head(_MODEL_GRAPH, size) + small, *large]

    def _used_by(self, part: Part) -> set[str]:
        return {*part.outputs, *(name for i in part.steps for name in self.steps[i].reads)}

    def _stored(self, weight: onnx.TensorProto) -> onnx.TensorProto:
        """As a stage's file has it."""
        return self._with_data(weight)

    def _may_repeat(self, node: OnnxNode) -> bool:
        """Its inputs cross in place of its result."""
        reads = [self.tensors[name] for name in node.reads if name in self.tensors]
        return all(tensor.constant or can_cross(tensor) for tensor in reads)

    def _declared(self, name: str, tensor: Tensor) -> onnx.ValueInfoProto:
        whole, is_input = self._model.graph, tensor in self.graph.inputs
        is_sure = self._is_sure or is_input
        ends = (*whole.input, *whole.output)
        own: onnx.ValueInfoProto | None = next((x for x in ends if x.name == name), None)
        # Fixed sizes may contradict a branch not taken, and a guess may even have the wrong type.
        is_better = bool(self.graph.blocks) if is_input else not is_sure
        if own is not None and (tensor.container or (is_better and own.HasField("type"))):
            return own
        shape = tensor.shape if is_sure else [None] * len(tensor.shape)
        return helper.make_tensor_value_info(name, DTYPE_CODES[tensor.dtype], shape)

    def _with_data(self, tensor: onnx.TensorProto) -> onnx.TensorProto:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return tensor
        data = b"".join(self._read(tensor, MAX_FILE_BYTES))
        return onnx.TensorProto(
            name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=data
        )

    def _read(self, tensor: onnx.TensorProto, piece_bytes: int) -> Iterator[bytes]:
        """An external weight, in pieces."""
        place = {entry.key: entry.value for entry in tensor.external_data}
        name = place.get("location", "")
        try:
            if self._path is None or name not in self._beside:
                raise ValueError("that is not a file in the model's folder")
            path, offset = self._path.parent / name, int(place.get("offset", 0))
            length = int(place.get("length", path.stat().st_size - offset))
            if not 0 <= length <= min(path.stat().st_size - offset, self._most_weight_bytes):
                raise ValueError("the file is too short, or the weight is over 2 GB")
            with path.open("rb") as file:
                file.seek(offset)
                for start in range(0, length, piece_bytes):
                    yield file.read(min(piece_bytes, length - start))
        except (OSError, ValueError) as error:
            raise ModelError(
                f"The weight '{tensor.name}' cannot be read from '{name}': {error}. A stage needs "
                "its weights, so put that file beside the model."
            ) from None


def _without_functions(model: onnx.ModelProto, options: InputOptions) -> onnx.ModelProto:
    """So that a cut may fall inside one. Its layers must come out in the same order."""
    try:
        inlined: onnx.ModelProto = inliner.inline_local_functions(model)
        before, after = ([x.op for x in read_onnx(m, "", options).layers] for m in (model, inlined))
    except (ModelError, RuntimeError, onnx.checker.ValidationError):
        return model
    return inlined if before == after else model
