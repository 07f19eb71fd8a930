"""The operations of an OpenVINO IR, as its XML file states them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, NoReturn
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

from latpred.errors import ModelError, cause_of
from latpred.files import decode_text, read_within
from latpred.graph.assembler import MAX_LAYERS, check_shape, too_many_layers
from latpred.graph.structure import Shape

MAX_FILE_BYTES = 100_000_000
REMEDY = "Convert the model again with OpenVINO's `ovc`, or give it as an ONNX file."
FREE = -1
_MAX_DEPTH = 100
_MAX_ELEMENTS = 3_000_000
_OLDEST_VERSION = 10
_KINDS = {"f": "float", "fp": "float", "bf": "bfloat", "i": "int", "u": "uint"}

Source = tuple[str, int]  # an operation's name, and which of its outputs


@dataclass(frozen=True)
class Port:
    shape: Shape  # with FREE for what depends on the input
    dtype: str
    names: tuple[str, ...] = ()

    @property
    def is_fixed(self) -> bool:
        return FREE not in self.shape


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    type: str
    attrs: Mapping[str, str]
    sources: tuple[Source, ...]
    outputs: tuple[Port, ...]
    bodies: tuple["Body", ...] = ()

    def integers(self, key: str) -> list[int]:
        """An attribute as a list of integers."""
        return [int(number) for number in self.attrs.get(key, "").split(",") if number.strip()]

    def flag(self, key: str) -> bool:
        """An attribute as a truth value."""
        return self.word(key) in ("true", "1")

    def word(self, key: str) -> str:
        """An attribute as text."""
        return self.attrs.get(key, "").strip().lower()

    def declared_shape(self) -> list[int | str] | None:
        """That of a parameter or a constant. A free dimension is "", and an unknown rank None."""
        text = self.word("shape").strip("[]")
        sizes = [_size(size) for size in text.split(",") if size.strip(". ")]
        return None if text == "..." else ["" if size == FREE else size for size in sizes]


@dataclass(frozen=True)
class Edge:
    """From a port of an operation to a Parameter or a Result of its body."""

    port: int
    layer: str
    axis: int | None  # along which each round takes, or adds, a part
    part_size: int
    purpose: str  # set for a loop's counter and its condition, which have no port


@dataclass(frozen=True)
class Body:
    operations: list[Operation]
    inputs: list[Edge]
    outputs: list[Edge]
    back_edges: list[tuple[str, str]]  # from a Result to a Parameter of the next round


class _GuardedTree(TreeBuilder):
    """Refuses what makes a small file expensive, and what no IR has."""

    _depth = _count = 0

    def doctype(self, *_: object) -> NoReturn:
        raise ValueError("it has a DOCTYPE, which may define entities")

    def start(self, tag: Any, attrs: Any, /) -> Element:
        self._depth, self._count = self._depth + 1, self._count + 1
        if self._depth > _MAX_DEPTH or self._count > _MAX_ELEMENTS:
            raise ValueError(f"it nests over {_MAX_DEPTH} deep or has {_MAX_ELEMENTS} elements")
        return super().start(tag, attrs)

    def end(self, tag: str, /) -> Element:
        self._depth -= 1
        return super().end(tag)


def parse_ir(path: Path) -> Element:
    """The file's root, in which each layer has a name of its own."""
    parser = XMLParser(target=_GuardedTree())
    try:
        text = decode_text(read_within(path, MAX_FILE_BYTES)).lstrip()
        for start in range(0, len(text), 1 << 16):  # the parser stops only between pieces
            parser.feed(text[start : start + (1 << 16)])
        root: Element = parser.close()
    except (ParseError, ValueError) as error:
        cause = str(error) if isinstance(error, ParseError) else cause_of(error)
        raise ModelError(f"The XML file cannot be read ({cause}). {REMEDY}") from None
    layers = root.findall("layers/layer")
    if root.tag.lower() != "net" or not layers:
        raise ModelError(f"This XML file is not an OpenVINO IR, which has <layers>. {REMEDY}")
    if root.get("version") in [str(old) for old in range(_OLDEST_VERSION)]:
        raise ModelError(f"IR version {root.get('version')} predates OpenVINO 2020. {REMEDY}")
    layers = root.findall(".//layers/layer")  # with those in bodies
    if len(layers) > MAX_LAYERS:
        raise too_many_layers()
    uses = Counter(layer.get("name", "") for layer in layers)
    for number, layer in enumerate(layers):
        if not (name := layer.get("name", "")) or uses[name] > 1:
            layer.set("name", f"{name}#{number}")
    return root


def operations_of(root: Element) -> list[Operation]:
    """The operations of a network or a body, in running order."""
    layers = {layer.attrib["id"]: layer for layer in root.iterfind("layers/layer")}
    if len({x.get("name") for x in layers.values()}) != len(root.findall("layers/layer")):
        raise ValueError("two layers have one id")
    made = {
        (own, port.attrib["id"]): (layer.attrib["name"], index)
        for own, layer in layers.items()
        for index, port in enumerate(layer.iterfind("output/port"))
    }
    edges = {
        (edge.get("to-layer"), edge.get("to-port")): (edge.get("from-layer"), edge.get("from-port"))
        for edge in root.iterfind("edges/edge")
    }
    operations = {}
    for own, layer in layers.items():
        starts: list[Any] = [edges.get((own, x.get("id"))) for x in layer.iterfind("input/port")]
        if not all(start in made for start in starts):
            raise ValueError(f"an input of layer '{layer.get('name')}' is not connected")
        operations[layer.attrib["name"]] = _operation(layer, tuple(made[x] for x in starts))
    needs = {name: [source for source, _ in x.sources] for name, x in operations.items()}
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise ValueError(f"layer '{error.args[1][0]}' is in a cycle") from None
    places = {name: place for place, name in enumerate(operations)}
    is_sorted = all(places[source] < places[name] for name in needs for source in needs[name])
    return [operations[name] for name in (operations if is_sorted else order)]


def input_name(parameter: Operation) -> str:
    """What OpenVINO calls an input's tensor, which is how the runtime is fed."""
    names = parameter.outputs[0].names
    return parameter.name if parameter.name in names else min(names, default=parameter.name)


def with_bodies(operations: Iterable[Operation]) -> Iterator[Operation]:
    """The operations, and those in their bodies."""
    for operation in operations:
        yield operation
        for body in operation.bodies:
            yield from with_bodies(body.operations)


def dtype_of(name: str) -> str:
    """latpred's name for an element type."""
    if name.lower().startswith("bool"):
        return "bool"
    parts = re.fullmatch(r"(fp?|bf|i|u)(8|16|32|64)", name.lower())
    return _KINDS[parts[1]] + parts[2] if parts else "uint8" if name[-1:].isdigit() else "float32"


def _operation(layer: Element, sources: tuple[Source, ...]) -> Operation:
    data, name = layer.find("data"), layer.attrib["name"]
    outputs = tuple(map(_port, layer.iterfind("output/port")))
    for port in outputs:
        check_shape(tuple(1 if n == FREE else n for n in port.shape), f"Layer '{name}'")
    attrs = {} if data is None else dict(data.attrib)
    kinds = [kind for kind in ("", "then_", "else_") if layer.find(f"{kind}body") is not None]
    bodies = tuple(_body(layer, kind) for kind in kinds)
    return Operation(name, layer.attrib["type"], attrs, sources, outputs, bodies)


def _body(layer: Element, kind: str) -> Body:
    root = layer.findall(f"{kind}body")[0]
    names = {x.attrib["id"]: x.attrib["name"] for x in root.iterfind("layers/layer")}

    def links(side: str) -> list[Edge]:
        found = (
            Edge(
                int(x.attrib["external_port_id"]),
                names[x.attrib["internal_layer_id"]],
                int(x.attrib["axis"]) if "axis" in x.attrib else None,
                abs(int(x.get("part_size", 1))),
                x.get("purpose", ""),
            )
            for x in layer.iterfind(f"{kind}port_map/{side}")
        )
        return sorted(found, key=lambda link: link.port)

    back_edges = [
        (names[edge.attrib["from-layer"]], names[edge.attrib["to-layer"]])
        for edge in layer.iterfind("back_edges/edge")
    ]
    return Body(operations_of(root), links("input"), links("output"), back_edges)


def _port(port: Element) -> Port:
    shape = tuple(_size(size.text or "") for size in port.iterfind("dim"))
    names = [name.replace("\\,", ",") for name in re.split(r"(?<!\\),", port.get("names", ""))]
    return Port(shape, dtype_of(port.get("precision", "")), tuple(filter(None, names)))


def _size(text: str) -> int:
    return FREE if "?" in text or ".." in text else int(text)
