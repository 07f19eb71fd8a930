"""Reads an OpenVINO IR into ONNX's form.

An IR states every shape, so OpenVINO itself is needed only where the inputs leave them open.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import ElementTree

from latpred.errors import ModelError, cause_of
from latpred.formats.openvino.conversion import convert
from latpred.formats.openvino.graph import translate
from latpred.formats.openvino.weights import read_constants, weights_file
from latpred.formats.openvino.xml import REMEDY, Operation, input_name, operations_of, parse_ir
from latpred.formats.options import Declared, InputOptions
from latpred.graph.assembler import MALFORMED_MODEL_ERRORS, check_shape
from latpred.graph.structure import Graph, Shape
from latpred.scratch import ScratchFolder


def read_openvino_file(path: Path, options: InputOptions) -> Graph:
    """Read an IR, with the weights beside it if there are any."""
    with refusing_damage(f"The IR is damaged ({{}}). {REMEDY}"):
        return _read(path, options)


@contextmanager
def refusing_damage(message: str) -> Iterator[None]:
    """Turn the errors that a malformed or unreadable file causes into a ModelError."""
    try:
        yield
    except MALFORMED_MODEL_ERRORS as error:
        cause = cause_of(error)
        raise ModelError(message.format(cause[:200])) from error
    except OSError as error:
        raise ModelError(
            f"Cannot use {error.filename}: {error.strerror}. Check its rights and the free space."
        ) from error


def chosen_inputs(
    declared: Mapping[str, Declared], options: InputOptions
) -> tuple[dict[str, Shape], dict[str, float], list[str]]:
    """The inputs' shapes, their constant values, and the assumptions made."""
    values = {name: value for name, value in options.values.items() if name in declared}
    assumptions: list[str] = []
    shapes = options.shapes_of({**declared, **{x: declared[x] or [] for x in values}}, assumptions)
    for name, shape in shapes.items():
        check_shape(shape, f"Input '{name}'")
    return shapes, values, assumptions


def _read(path: Path, options: InputOptions) -> Graph:
    root, weights = parse_ir(path), weights_file(path)
    operations = operations_of(root)
    constants = read_constants(operations, weights)
    names = [operation.name for operation in operations]
    inputs = [operation for operation in operations if operation.type == "Parameter"]
    declared = {input_name(x): x.declared_shape() for x in inputs}
    shapes, values, notes = chosen_inputs(declared, options)
    lacks_weights = weights is None and bool(constants)
    missing = path.with_suffix(".bin").name
    states = [operation for operation in operations if operation.type == "ReadValue"]
    if not _are_stated(inputs, shapes) or not _are_fixed(operations if values else states):
        if lacks_weights:
            raise ModelError(
                f"The shapes of this IR are not fixed, and depend on constants in {missing}, "
                "which is missing. Put that file beside this one."
            )
        with ScratchFolder() as folder:
            given, fixed = Path(folder, "given.xml"), Path(folder, "fixed.xml")
            ElementTree(root).write(given, "utf-8", xml_declaration=True)
            convert([given, *filter(None, [weights])], fixed, shapes, values)
            operations = operations_of(parse_ir(fixed))
            constants = read_constants(operations, weights_file(fixed))
    elif lacks_weights:
        notes.append(f"{missing} is missing, so axes and orders are worked out from the shapes.")
    graph = translate(operations, constants, values, names, {x.name: input_name(x) for x in inputs})
    return replace(graph, name=path.stem, assumptions=(*notes, *graph.assumptions))


def _are_stated(inputs: Sequence[Operation], shapes: Mapping[str, Shape]) -> bool:
    """Not so either where someone edited an input's size, and left the other layers alone."""
    return all(
        x.declared_shape() == [*x.outputs[0].shape] == [*shapes[input_name(x)]] for x in inputs
    )


def _are_fixed(operations: Sequence[Operation]) -> bool:
    return all(port.is_fixed for operation in operations for port in operation.outputs)
