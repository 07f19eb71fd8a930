"""ONNX's operators on sequences, optionals and subgraphs, which the ONNX reader looks into."""

from latpred.graph import macs, shapes
from latpred.graph.operators.families import BOOL, inferred, inspection
from latpred.graph.structure import Layer
from latpred.graph.traits import Category, Operator


def _count(layer: Layer) -> int:
    """Since opset 18, a plain tensor or a missing input may stand for an optional."""
    given = layer.optional(0)
    if given is None or given.container is None:
        return int(given is not None)
    return len(given.container.items)


def _has_element(layer: Layer) -> bool:
    given = layer.optional(0)
    is_sequence = bool(given and given.container and given.container.nesting[0] == "sequence")
    return is_sequence or _count(layer) > 0


ROWS: dict[str, Operator] = {
    **dict.fromkeys(
        (
            *("SequenceConstruct", "SplitToSequence", "ConcatFromSequence", "SequenceAt"),
            *("Optional", "OptionalGetElement"),
        ),
        inferred(Category.MOVEMENT, macs.per_output),
    ),
    **dict.fromkeys(
        ("If", "Loop", "Scan", "SequenceMap", "Constant"), inferred(Category.OTHER, macs.none)
    ),
    "SequenceInsert": inferred(Category.MOVEMENT, lambda x: x.input(1).elements),
    **dict.fromkeys(("SequenceEmpty", "SequenceErase"), inferred(Category.MOVEMENT, macs.none)),
    "SequenceLength": inspection(shapes.scalar, fold=lambda x, _: _count(x)),
    "OptionalHasElement": inspection(shapes.scalar, fold=lambda x, _: _has_element(x), dtypes=BOOL),
}
