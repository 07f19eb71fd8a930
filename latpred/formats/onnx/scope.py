"""The names that hold in one reading of an ONNX graph, subgraph or function."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import onnx

from latpred.errors import ModelError
from latpred.graph.structure import Tensor

MAX_NESTING = 32
_LONGEST_INNER_NAME = 1000


def check_nesting(depth: int) -> None:
    """Refuse subgraphs and functions that are nested too deeply."""
    if depth > MAX_NESTING:
        raise ModelError(
            f"Its subgraphs and functions are nested past the limit of {MAX_NESTING}, or a "
            "function calls itself. Export it without functions."
        )


@dataclass(frozen=True)
class Scope:
    tensors: dict[str, Tensor | None] = field(default_factory=dict)
    path: str = ""  # comes before the names of what is made here
    site: str = ""  # the path without the numbers of loops' rounds, which share their weights
    keeps_names: bool = True  # False where the same nodes may be read several times
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)  # of the call
    depth: int = 0

    def full_name(self, name: str) -> str:
        """A name as it is known in the whole model."""
        if self.path and len(self.path) + len(name) > _LONGEST_INNER_NAME:
            raise ModelError(
                f"A name inside '{self.path[:60]}' is past the limit of {_LONGEST_INNER_NAME} "
                "characters. Shorten the names of its layers."
            )
        return self.path + name

    def tensor(self, name: str) -> Tensor:
        """The tensor that an output stands for."""
        tensor = self.tensors.get(name)
        if tensor is None:
            raise ModelError(f"No layer makes the output '{name}'. Export the model again.")
        return tensor

    def resolved(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """The node, with the call's attributes in place of references to them."""
        if not self.depth or not any(attribute.ref_attr_name for attribute in node.attribute):
            return node
        copy = onnx.NodeProto()
        copy.CopyFrom(node)
        del copy.attribute[:]
        for attribute in node.attribute:
            reference = attribute.ref_attr_name
            given = self.attributes.get(reference) if reference else attribute
            if reference and given and given.HasField("g"):
                raise ModelError("A function is given a subgraph. Export it without functions.")
            if given is not None:
                copy.attribute.append(given)
                copy.attribute[-1].name = attribute.name
        return copy
