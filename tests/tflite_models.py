"""Small TFLite files, written with LiteRT's own schema."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


def table(kind, **fields):
    made = getattr(schema, f"{kind}T")()
    vars(made).update(fields)
    return made


class TfliteModel:
    def __init__(self):
        self.model = table("Model", version=3, operatorCodes=[], subgraphs=[], signatureDefs=[])
        self.model.buffers = [table("Buffer")]
        self.begin_graph()

    def begin_graph(self):
        self.graph = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.graph)

    def tensor(self, shape=(), dtype="float32", **fields):
        fields = {"name": f"t{len(self.model.subgraphs)}_{len(self.graph.tensors)}", **fields}
        code = getattr(schema.TensorType, dtype.upper())
        self.graph.tensors.append(table("Tensor", shape=list(shape), type=code, **fields))
        return len(self.graph.tensors) - 1

    def input(self, shape, dtype="float32", **fields):
        self.graph.inputs.append(self.tensor(shape, dtype, **fields))
        return self.graph.inputs[-1]

    def constant(self, values):
        array = np.asarray(values)
        array = array.astype({"f": "float32", "i": "int32"}.get(array.dtype.kind, array.dtype))
        self.model.buffers.append(table("Buffer", data=np.frombuffer(array.tobytes(), np.uint8)))
        return self.tensor(array.shape, array.dtype.name, buffer=len(self.model.buffers) - 1)

    def add(self, code, inputs, outputs=None, options=None, **fields):
        """Its outputs are the graph's, until another operator is added."""
        number = getattr(schema.BuiltinOperator, code, schema.BuiltinOperator.CUSTOM)
        entry = table("OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127))
        entry.customCode = None if hasattr(schema.BuiltinOperator, code) else code
        self.graph.outputs = [self.tensor()] if outputs is None else outputs
        operator = table("Operator", inputs=inputs, outputs=self.graph.outputs)
        operator.opcodeIndex = len(self.model.operatorCodes)
        if options:
            union = "builtinOptions" + "2" * hasattr(schema.BuiltinOptions2, f"{options}Options")
            kinds = getattr(schema, f"B{union[1:]}")
            setattr(operator, f"{union}Type", getattr(kinds, f"{options}Options"))
            setattr(operator, union, table(f"{options}Options", **fields))
        self.model.operatorCodes.append(entry)
        self.graph.operators.append(operator)
        return next(iter(operator.outputs), None)

    def sign(self, name, **inputs):
        def named(indices):
            return [table("TensorMap", name=key, tensorIndex=x) for key, x in indices.items()]

        signature = table("SignatureDef", signatureKey=name, inputs=named(inputs))
        signature.outputs = named({f"out{x}": x for x in self.graph.outputs})
        signature.subgraphIndex = len(self.model.subgraphs) - 1
        self.model.signatureDefs.append(signature)

    def save(self, folder):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        (folder / "m.tflite").write_bytes(builder.Output())
        return folder / "m.tflite"
