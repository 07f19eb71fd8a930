"""Applies fusion rules to a graph: one pass, in which each step joins a kernel or starts one."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from latpred.fusion.kernel import Kernel, conversion
from latpred.fusion.kernel_type import label_of
from latpred.fusion.patterns import find_patterns
from latpred.fusion.phases import step_kernels
from latpred.fusion.rules import Given, Rules, layout_name
from latpred.graph.operators import kind_of
from latpred.graph.precision import USUAL_TYPES, element_type_of, precision_of
from latpred.graph.structure import Graph, Layer, Tensor
from latpred.lowering.integer_layers import with_integer_layers
from latpred.lowering.rewriting import origins_of
from latpred.lowering.unfusing import unfused


@dataclass(frozen=True)
class Grouping:
    """Every layer of the graph is in one kernel, or is eliminated."""

    graph: Graph
    kernels: tuple[Kernel, ...]  # in running order
    eliminated: tuple[str, ...]


# A layer or a pattern of them: its kind, its layers and its inputs.
_Step = tuple[str, tuple[Layer, ...], tuple[Tensor, ...]]
_Chain = tuple[str, ...]  # a kernel's state in the rules


def find_kernels(graph: Graph, rules: Rules, blocked: Sequence[Tensor] = ()) -> Grouping:
    """Group a graph's layers into the kernels that the runtime would execute.

    A piece of a network may be given some of its inputs `blocked`.
    """
    if rules.training:
        return Grouping(graph, tuple(step_kernels(graph)), origins_of(graph.folded))
    whole = with_integer_layers(unfused(graph), rules.index.abilities)
    kinds = {layer: kind_of(layer) for layer in whole.layers}
    lean, removed = _without(whole, kinds, rules.index.removable)
    kernels = _Search(lean, kinds, rules, blocked).run()
    if blocked or rules.layouts:
        kernels = _with_conversions(kernels, lean, blocked)
    return Grouping(graph, tuple(kernels), origins_of((*whole.folded, *removed)))


def _without(
    graph: Graph, kinds: dict[Layer, str], removable: set[str]
) -> tuple[Graph, list[Layer]]:
    """The graph with layers of these kinds bypassed. Rewired layers are added to `kinds`."""
    if removable.isdisjoint(kinds.values()):
        return graph, []
    stand_in: dict[Tensor | None, Tensor] = {}
    kept, removed = [], []
    exposed = set(graph.outputs)
    for layer in graph.layers:
        if kinds[layer] in removable and not any(
            graph.consumers[extra] or extra in exposed for extra in layer.outputs[1:]
        ):
            source = layer.activations[0]
            stand_in[layer.output] = stand_in.get(source, source)
            removed.append(layer)
        elif not stand_in.keys().isdisjoint(layer.inputs):
            kept.append(replace(layer, inputs=tuple(stand_in.get(t, t) for t in layer.inputs)))
            kinds[kept[-1]] = kind_of(kept[-1])
        else:
            kept.append(layer)
    if not removed:
        return graph, []
    outputs = tuple(stand_in.get(tensor, tensor) for tensor in graph.outputs)
    return replace(graph, layers=tuple(kept), outputs=outputs), removed


class _Search:
    def __init__(
        self, graph: Graph, kinds: dict[Layer, str], rules: Rules, blocked: Sequence[Tensor]
    ) -> None:
        self._graph, self._kinds, self._rules = graph, kinds, rules
        self._precisions = {x: found for x in graph.layers if (found := precision_of(x))}
        self._exposed, self._consumers = set(graph.outputs), graph.consumers
        self._fusions, self._followers = rules.index.fusions, rules.index.followers
        self._index, self._leaders = rules.index, rules.index.leaders
        self._blocked = set(blocked)
        self._maker: dict[Tensor, Kernel] = {}
        # In running order, which is that of their last steps. None for one that can take no more.
        self._chains: dict[Kernel, _Chain | None] = {}

    def run(self) -> list[Kernel]:
        # Patterns and fusions were probed in floating point, and say nothing of other layers.
        kinds, precisions, followers = self._kinds, self._precisions, self._followers
        labels = {x: label_of(kinds[x], found) for x, found in precisions.items()}
        useful = self._rules.index.useful_patterns
        matches = find_patterns(self._graph, kinds | labels if labels else kinds, useful)
        steps: list[_Step] = [
            (match.rule.name, match.layers, match.sources)
            if (match := matches.get(layer))
            else (kinds[layer], (layer,), layer.activations)
            for layer in self._graph.layers
            if layer not in matches or layer is matches[layer].layers[-1]
        ]
        leaders = self._find_leaders(steps, matches)
        absorbed = set(leaders.values())
        for kind, layers, inputs in steps:
            last = layers[-1]
            if last in leaders:
                leader = leaders[last]
                self._start(kind, (leader, *layers), leader.activations + inputs[1:])
            elif last in absorbed or (kind in followers and self._join(kind, layers, inputs)):
                continue
            elif last not in matches or matches[last].rule.collapses:
                self._start(kind, layers, inputs)
            else:
                for part in layers:
                    self._place(part)
        if not USUAL_TYPES.issuperset([tensor.dtype for tensor in self._consumers]):
            for kernel in self._chains:
                assert kernel.main is not None
                kernel.precision = element_type_of(kernel.main) or kernel.precision
        return list(self._chains)

    def _find_leaders(self, steps: list[_Step], matched: Container[Layer]) -> dict[Layer, Layer]:
        """By the last layer of the step that takes it in."""
        present = set(self._kinds.values())
        found, led = {}, {kind for leader, kind in self._leaders if leader in present}
        for kind, layers, inputs in steps if led else ():
            if kind not in led or not inputs:
                continue
            before = self._graph.producers.get(inputs[0])
            if (
                before is not None
                and (self._kinds[before], kind) in self._leaders
                and before not in matched
                and self._only_read_by(before.output, layers)
            ):
                found[layers[-1]] = before
        return found

    def _only_read_by(self, tensor: Tensor, layers: tuple[Layer, ...]) -> bool:
        for reader in self._consumers[tensor]:
            if reader not in layers:
                return False
        return tensor not in self._exposed

    def _given(self, inputs: tuple[Tensor, ...]) -> Given:
        if self._blocked.issuperset(inputs):
            return "blocked"
        if self._blocked.isdisjoint(inputs):
            return "plain"
        most = max(tensor.elements for tensor in inputs)
        mixed = any(tensor in self._blocked for tensor in inputs if tensor.elements == most)
        return "mixed" if mixed else "plain"

    def _place(self, layer: Layer) -> None:
        step = self._kinds[layer], (layer,), layer.activations
        if not (step[0] in self._followers and self._join(*step)):
            self._start(*step)

    def _start(self, kind: str, layers: tuple[Layer, ...], inputs: tuple[Tensor, ...]) -> None:
        main, reads, writes = layers[-1], False, False
        precision, outputs = self._precisions.get(main, ""), main.outputs
        if kind in self._index.may_block and not precision and len(outputs[0].shape) == 4:
            reads, writes = self._index.is_blocked(kind, self._given(inputs), main)
        kernel = Kernel(kind, (), layers, main, inputs, outputs, reads, writes, precision)
        chain = self._take_own_activation(kernel, (kind,))
        self._note(kernel, None if precision else chain)

    def _join(self, kind: str, layers: tuple[Layer, ...], inputs: tuple[Tensor, ...]) -> bool:
        if len(inputs) == 1:
            return self._join_at(kind, layers, inputs[0], 0, None)
        if len(inputs) != 2 or inputs[0] is inputs[1]:
            return False
        first = int(self._rules.several_inputs.choice == "last")
        return any(
            self._join_at(kind, layers, inputs[i], i, inputs[1 - i]) for i in (first, 1 - first)
        )

    def _join_at(
        self,
        kind: str,
        layers: tuple[Layer, ...],
        tensor: Tensor,
        position: int,
        other: Tensor | None,
    ) -> bool:
        kernel = self._maker.get(tensor)
        if kernel is None or (chain := self._chains[kernel]) is None:
            return False
        layout = layout_name(kernel.writes_blocked)
        other_layout = layout_name(other in self._blocked) if other else None
        becomes = self._fusions.get((layout, chain, kind, position, other_layout))
        if becomes is None or kernel.layers[-1].outputs != (tensor,):
            return False
        shared = not self._only_read_by(tensor, layers)
        if shared and (other or not self._is_chosen_consumer(tensor, layers)):
            return False
        kernel.followers += (kind,)
        kernel.layers += layers
        kernel.outputs = layers[-1].outputs
        if other:
            kernel.inputs += (other,)
        after = self._take_own_activation(kernel, becomes)
        if shared:  # it keeps its place, ahead of the other readers
            self._note(kernel, None)
            kernel.outputs += (tensor,)
        else:
            del self._chains[kernel]
            self._note(kernel, after)
        return True

    def _take_own_activation(self, kernel: Kernel, chain: _Chain) -> _Chain | None:
        """A layer of a TFLite file may have taken one in already."""
        if not (fused := kernel.layers[-1].attrs.get("activation")):
            return chain
        kernel.followers += (str(fused),)
        return self._fusions.get(("plain", chain, str(fused), 0, None))

    def _is_chosen_consumer(self, tensor: Tensor, layers: tuple[Layer, ...]) -> bool:
        choice = self._rules.several_consumers.choice
        return (
            choice != "none" and self._consumers[tensor][0 if choice == "first" else -1] in layers
        )

    def _note(self, kernel: Kernel, chain: _Chain | None) -> None:
        self._chains[kernel] = chain
        for tensor in kernel.outputs:
            self._maker[tensor] = kernel
            if kernel.writes_blocked:
                self._blocked.add(tensor)


def _with_conversions(
    kernels: list[Kernel], graph: Graph, given_blocked: Sequence[Tensor]
) -> list[Kernel]:
    """A tensor is converted once, before the first kernel that needs its other layout."""
    made_blocked = {t for kernel in kernels if kernel.writes_blocked for t in kernel.outputs}
    made_blocked.update(given_blocked)
    converted, found = set[Tensor](), list[Kernel]()
    for kernel in kernels:
        blocked = kernel.reads_blocked
        for tensor in kernel.inputs:
            if (tensor in made_blocked) != blocked and tensor not in converted:
                converted.add(tensor)
                found.append(conversion(tensor, blocked))
            # A further input, such as a residual, is combined with the output in its layout.
            blocked = kernel.writes_blocked
        found.append(kernel)
    made_blocked -= converted
    return found + [conversion(x, False) for x in dict.fromkeys(graph.outputs) if x in made_blocked]
