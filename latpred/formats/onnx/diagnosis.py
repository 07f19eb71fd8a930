"""Says how a node that could not be read departs from its operator's definition."""

import onnx
from onnx import AttributeProto

_KINDS = {
    AttributeProto.INT: "a whole number",
    AttributeProto.INTS: "a list of whole numbers",
    AttributeProto.FLOAT: "a number",
    AttributeProto.FLOATS: "a list of numbers",
    AttributeProto.STRING: "a text",
    AttributeProto.STRINGS: "a list of texts",
    AttributeProto.TENSOR: "a tensor",
    AttributeProto.GRAPH: "a subgraph",
}


def fault_of(node: onnx.NodeProto, schema: onnx.defs.OpSchema | None) -> str | None:
    """None if the node looks as it should, or its operator has no definition."""
    if schema is None:
        return None
    given = {attribute.name: attribute.type for attribute in node.attribute}
    for name, wanted in schema.attributes.items():
        if name not in given and wanted.required:
            return f"its attribute '{name}' is missing"
        kind = wanted.type.value  # type: ignore[attr-defined]
        if name in given and given[name] != kind:
            return f"its attribute '{name}' must be {_KINDS.get(kind, 'of another type')}"
    for what, count, least, most in (
        ("input", len(node.input), schema.min_input, schema.max_input),
        ("output", len(node.output), schema.min_output, schema.max_output),
    ):
        if not least <= count <= most:
            bound = f"at least {least}" if count < least else f"at most {most}"
            return f"it has {count} {what}(s), and must have {bound}"
    return None
