"""A built graph as a list of its builder's calls, from which layers are made when they are needed.

A search's candidates share runs of calls, and a prediction needs no layers for a run that it knows.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import count, pairwise
from typing import Any

from latpred.graph.assembler import MAX_LAYERS, too_many_layers
from latpred.graph.forms import Form
from latpred.graph.operators import MOVERS
from latpred.graph.segments import Bounds, Cuts
from latpred.graph.structure import Graph, Layer, Shape, Tensor

_MOST_VALUES, _LONGEST_SIGNATURE = 64, 2000
_CONSTANT_STEMS = ("weight", "constant")
# What made a tensor (None for an input or a further output), the place of its first layer's name,
# the tensor, and how many steps back its inputs are.
_Step = tuple[Form | Layer | None, int, Tensor, tuple[int, ...]]


class GraphRecipe:
    """It has a step for each tensor that a call returned, and only ever grows."""

    def __init__(self) -> None:
        """Start with no step."""
        self.names: list[str] = []  # of all its layers
        self.steps: list[_Step] = []
        # Three for each step, which are all of it but its names and its inputs' shapes: what it
        # does, its channels, and how far back its inputs are. A flat list is the quickest to hash.
        self._keys: list[Hashable] = []
        self.places: dict[Tensor, int] = {}  # of the steps that a form may read
        self._cuts = Cuts()
        self._after_movers: set[int] = set()
        self._is_divisible = True
        self._counts: dict[str, int] = {}
        # The constants that were made at once, and those of them that a layer has read.
        self._constant_names: set[str] = set()
        self._read_constants: set[Tensor] = set()
        self._counted_steps = 0

    def next_name(self, stem: str) -> str:
        """For what is made at once. It leaves numbers free for the constants of earlier forms."""
        counts = self._counts
        if is_constant := stem in _CONSTANT_STEMS:
            for maker, _, _, _ in self.steps[self._counted_steps :]:
                for layer in maker.layers if isinstance(maker, Form) else ():
                    counts["weight"] = counts.get("weight", 0) + len(layer.weights)
                    counts["constant"] = counts.get("constant", 0) + len(layer.literals)
            self._counted_steps = len(self.steps)
        counts[stem] = number = counts.get(stem, 0) + 1
        if is_constant:
            self._constant_names.add(f"{stem}{number}")
        return f"{stem}{number}"

    def add_form(self, form: Form, shape: Shape, *inputs: Tensor) -> Tensor:
        """Its inputs must be among `places`."""
        names, counts, places, steps = self.names, self._counts, self.places, self.steps
        place, (maker, _, latest, _) = len(steps), steps[-1]
        backs: tuple[int, ...] = (1,)
        if inputs != (latest,):
            backs = self._reach_back([places[x] for x in inputs])
        elif form.slide and (type(maker) is Form or place == 1 or _is_sure_end(maker)):
            self._cuts.sure.append(place)
        else:
            self._offer(form.layers[0].op)
        if (first := len(names)) >= MAX_LAYERS:
            raise too_many_layers()
        for stem in form.stems:
            counts[stem] = number = counts.get(stem, 0) + 1
            names.append(f"{stem}{number}")
        places[y := Tensor(names[-1] + ".out", shape)] = place
        steps.append((form, first, y, backs))
        self._keys += form.text, shape[1], backs
        if form.ends_in_mover:
            self._after_movers.add(place + 1)
        return y

    def add_layer(self, layer: Layer, is_open: bool) -> None:
        """One that is made already. Forms may read its outputs only if it `is_open`."""
        if len(self.names) >= MAX_LAYERS:
            raise too_many_layers()
        read = [self.places[x] for x in layer.activations if x in self.places]
        backs, known = self._reach_back(read), len(self._read_constants) + len(layer.weights)
        if backs == (1,):
            self._offer(layer.op)
        self._read_constants.update(layer.weights)
        self._is_divisible &= bool(self._cuts.sure) and len(self._read_constants) == known
        signature = _signature(layer) if self._is_divisible else ""
        self._is_divisible &= bool(signature)
        for y in layer.outputs:
            self._add_tensor(layer if y is layer.output else None, y, signature, backs, is_open)
        self.names.append(layer.name)
        if layer.op in MOVERS:
            self._after_movers.add(len(self.steps))

    def add_input(self, x: Tensor, is_open: bool) -> None:
        self._is_divisible &= not self.steps
        self._add_tensor(None, x, "", (), is_open)
        # An image's layout depends on whether it reaches a convolution, so that must come first.
        if len(x.shape) != 4 and len(self.steps) == 1:
            self._cuts.sure.append(1)

    def _offer(self, op: str) -> None:
        if self.steps[-1][0] is not None:
            self._cuts.offer(len(self.steps), op)

    def _add_tensor(
        self, maker: Layer | None, y: Tensor, text: str, backs: tuple[int, ...], is_open: bool
    ) -> None:
        if is_open and y.dtype == "float32" and y.elements and len(y.shape) > 1:
            self.places[y] = len(self.steps)
        else:
            self._is_divisible = False
        self.steps.append((maker, len(self.names), y, backs))
        self._keys += text, y.channels, backs

    def _reach_back(self, read: Sequence[int]) -> tuple[int, ...]:
        place = len(self.steps)
        self._cuts.reach_back(min(read, default=place))
        return tuple([place - source for source in read])

    def bounds(self, outputs: tuple[Tensor, ...]) -> Sequence[Bounds]:
        """The ways to cut it into segments, the finest first."""
        is_divisible = self._is_divisible and self.names and outputs == (self.steps[-1][2],)
        return self._cuts.bounds(len(self.steps)) if is_divisible else ()

    def keys(self, bounds: Sequence[int], owner: Hashable) -> list[Hashable]:
        """One for each segment. Segments with one key differ only in their names."""
        keys, steps, last, found = self._keys, self.steps, bounds[-1], list[Hashable]()
        for start, end in pairwise(bounds):
            after = None if end == last else end in self._after_movers and keys[3 * end]
            given = steps[start - 1][2].shape
            found.append((owner, start == 1, after, given, *keys[3 * start : 3 * end]))
        return found

    def looks_on(self, end: int) -> bool:
        """Whether a segment ends by moving data, whose cost depends on the layer after it."""
        return end in self._after_movers

    def names_of(self, start: int, end: int) -> list[str]:
        """Those of these steps' layers."""
        return self.names[
            self.steps[start][1] : self.steps[end][1] if end < len(self.steps) else None
        ]

    def piece(self, start: int, end: int, looks_on: bool) -> Graph:
        """The graph of these steps, and perhaps the next. Its constants have no names."""
        layers, outputs = self._layers(start, end + looks_on, str), (self.steps[end - 1][2],)
        following = layers[-1].outputs if looks_on else ()
        return Graph("", (self.steps[start - 1][2],), outputs + following, layers)

    def layers(self, end: int) -> tuple[Layer, ...]:
        """Those of the first steps."""
        free = {stem: self._free_names(stem) for stem in _CONSTANT_STEMS}
        return self._layers(0, end, lambda stem: next(free[stem]))

    def _free_names(self, stem: str) -> Iterator[str]:
        names = (f"{stem}{number}" for number in count(1))
        return (name for name in names if name not in self._constant_names)

    def _layers(self, start: int, end: int, name_for: Callable[[str], str]) -> tuple[Layer, ...]:
        steps, names, made = self.steps, self.names, list[Layer]()
        for place in range(start, end):
            maker, index, y, backs = steps[place]
            if not isinstance(maker, Form):
                made += [maker] if maker else []
                continue
            flowing = [steps[place - back][2] for back in backs]
            last = index + len(maker.layers) - 1
            for form in maker.layers:
                inputs = [flowing[back] for back in form.reads] if form.reads else flowing[:]
                for shape_of in form.weights:
                    shape = shape_of(form.attrs, inputs[0], y.shape[1])
                    inputs.append(Tensor(name_for("weight"), shape, "float32", True))
                for literal in form.literals:
                    inputs.append(literal.renamed(name_for("constant")))
                output = y if index == last else y.renamed(names[index] + ".out")
                made.append(Layer(names[index], form.op, tuple(inputs), (output,), form.attrs))
                flowing.append(output)
                index += 1
        return tuple(made)


def _is_sure_end(maker: Form | Layer | None) -> bool:
    """The runtime may fuse a layer that moves data, such as a `Pad`, into a convolution."""
    return isinstance(maker, Layer) and maker.op not in MOVERS


def _signature(layer: Layer) -> str:
    """All of a layer but its names. It is empty where a short text cannot hold that exactly."""
    text = f"{layer.op} {len(layer.outputs)} {layer.attrs}"
    for x in layer.inputs:
        if x is None:
            text += " -"
        elif x.value is None:
            text += f" {x.shape}{x.dtype}{x.constant}"
        elif x.elements <= _MOST_VALUES:
            text += f" {x.shape}{x.dtype}{x.value.tolist()}"
        else:
            return ""
    return "" if len(text) > _LONGEST_SIGNATURE or "array(" in text or "<" in text else text


class BuiltGraph(Graph):
    """It makes its layers when they are first read. A changed copy has no recipe and no bounds."""

    recipe: GraphRecipe
    bounds: Sequence[Bounds] = ()  # see `GraphRecipe.bounds`
    _steps: int

    @staticmethod
    def of(recipe: GraphRecipe, **fields: Any) -> "BuiltGraph":
        """The graph of the steps so far. `fields` are those of a `Graph`, but for its layers."""
        graph = object.__new__(BuiltGraph)
        bounds = () if fields["folded"] else recipe.bounds(fields["outputs"])
        vars(graph).update(fields, recipe=recipe, bounds=bounds, _steps=len(recipe.steps))
        return graph

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        return self.recipe.layers(self._steps)
