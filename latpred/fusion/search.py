"""Applies fusion rules to a graph: one pass, in which each step joins a kernel or starts one."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from latpred.fusion.conditions import facts_of
from latpred.fusion.kernel import Kernel, conversion
from latpred.fusion.kernel_type import label_of
from latpred.fusion.patterns import find_patterns
from latpred.fusion.phases import step_kernels
from latpred.fusion.rules import Given, Rules, layout_name
from latpred.graph.operators import kind_of
from latpred.graph.precision import USUAL_TYPES, element_type_of, precision_of
from latpred.graph.structure import Graph, Layer, Tensor
from latpred.lowering.integer_layers import Abilities, with_integer_layers
from latpred.lowering.rewriting import origins_of
from latpred.lowering.unfusing import unfused


@dataclass(frozen=True)
class Grouping:
    """Every layer of the graph is in one kernel, or is eliminated."""

    graph: Graph
    kernels: tuple[Kernel, ...]  # in running order
    eliminated: tuple[str, ...]


@dataclass(slots=True)
class _Step:
    kind: str
    layers: tuple[Layer, ...]
    inputs: tuple[Tensor, ...]


@dataclass(slots=True, eq=False)
class _Growing:
    steps: list[_Step]
    chain: tuple[str, ...] | None  # its state in the rules; None once it can take no more
    reads_blocked: bool
    writes_blocked: bool
    last_position: int
    inputs: list[Tensor]
    shared_outputs: list[Tensor] = field(default_factory=list)


def find_kernels(graph: Graph, rules: Rules, blocked: Sequence[Tensor] = ()) -> Grouping:
    """Group a graph's layers into the kernels that the runtime would execute.

    A piece of a network may be given some of its inputs `blocked`.
    """
    if rules.training:
        return Grouping(graph, tuple(step_kernels(graph)), origins_of(graph.folded))
    removable = {rule.kind for rule in rules.removals}
    abilities = Abilities(
        {rule.op for rule in rules.integers},
        {rule.obstacle for rule in rules.obstacles},
        converts_weights=bool(rules.integers),
    )
    whole = with_integer_layers(unfused(graph), abilities)
    kinds = {layer: kind_of(layer) for layer in whole.layers}
    lean, removed = _without(whole, kinds, removable)
    kernels = tuple(_with_conversions(_Search(lean, kinds, rules).run(blocked), lean, blocked))
    return Grouping(graph, kernels, origins_of((*whole.folded, *removed)))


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
    def __init__(self, graph: Graph, kinds: dict[Layer, str], rules: Rules) -> None:
        self._graph, self._kinds, self._rules = graph, kinds, rules
        self._precisions = {x: found for x in graph.layers if (found := precision_of(x))}
        self._exposed = set(graph.outputs)
        self._fusions, self._followers = rules.index.fusions, rules.index.followers
        self._layouts, self._leaders = rules.index.layouts, rules.index.leaders
        self._maker: dict[Tensor, _Growing] = {}
        self._kernels: list[_Growing] = []
        self._position = 0

    def run(self, blocked: Sequence[Tensor]) -> list[Kernel]:
        self._maker |= dict.fromkeys(blocked, _Growing([], None, True, True, 0, []))
        # Patterns and fusions were probed in floating point, and say nothing of other layers.
        kinds = {x: label_of(self._kinds[x], found) for x, found in self._precisions.items()}
        useful = self._rules.index.useful_patterns
        matches = find_patterns(self._graph, self._kinds | kinds, useful)
        steps = [
            _Step(match.rule.name, match.layers, match.sources)
            if (match := matches.get(layer))
            else _Step(self._kinds[layer], (layer,), layer.activations)
            for layer in self._graph.layers
            if layer not in matches or layer is matches[layer].layers[-1]
        ]
        leaders = self._find_leaders(steps, matches)
        absorbed = set(leaders.values())
        for step in steps:
            last = step.layers[-1]
            if leader := leaders.get(last):
                inputs = leader.activations + step.inputs[1:]
                self._start(_Step(step.kind, (leader, *step.layers), inputs))
            elif last in absorbed or self._join(step):
                continue
            elif last not in matches or matches[last].rule.collapses:
                self._start(step)
            else:
                for part in step.layers:
                    self._place(part)
        self._kernels.sort(key=lambda kernel: kernel.last_position)
        precisions = self._precisions
        if not USUAL_TYPES.issuperset([tensor.dtype for tensor in self._graph.consumers]):
            types = {x: found for x in self._graph.layers if (found := element_type_of(x))}
            precisions = precisions | types
        return [_finish(kernel, precisions) for kernel in self._kernels]

    def _find_leaders(self, steps: list[_Step], matched: Container[Layer]) -> dict[Layer, Layer]:
        """By the last layer of the step that takes it in."""
        found, led = {}, {kind for _, kind in self._leaders}
        for step in steps:
            if step.kind not in led or not step.inputs:
                continue
            before = self._graph.producers.get(step.inputs[0])
            if (
                before is not None
                and (self._kinds[before], step.kind) in self._leaders
                and before not in matched
                and self._only_read_by(before.output, step.layers)
            ):
                found[step.layers[-1]] = before
        return found

    def _only_read_by(self, tensor: Tensor, layers: tuple[Layer, ...]) -> bool:
        readers = self._graph.consumers[tensor]
        return tensor not in self._exposed and all(map(layers.__contains__, readers))

    def _is_blocked(self, tensor: Tensor) -> bool:
        return tensor in self._maker and self._maker[tensor].writes_blocked

    def _given(self, inputs: tuple[Tensor, ...]) -> Given:
        if len(inputs) == 1:
            return layout_name(self._is_blocked(inputs[0]))
        if all(map(self._is_blocked, inputs)):
            return "blocked"
        if not any(map(self._is_blocked, inputs)):
            return "plain"
        most = max(tensor.elements for tensor in inputs)
        mixed = any(self._is_blocked(tensor) for tensor in inputs if tensor.elements == most)
        return "mixed" if mixed else "plain"

    def _place(self, layer: Layer) -> None:
        step = _Step(self._kinds[layer], (layer,), layer.activations)
        if not self._join(step):
            self._start(step)

    def _start(self, step: _Step) -> None:
        is_float = step.layers[-1] not in self._precisions
        rule = self._layouts.get((step.kind, self._given(step.inputs))) if is_float else None
        reads = writes = False
        if rule is not None and len(step.layers[-1].output.shape) == 4:
            facts = facts_of(step.layers[-1])
            reads, writes = rule.reads_blocked.holds(facts), rule.writes_blocked.holds(facts)
        chain = self._after_own_activation((step.kind,), step) if is_float else None
        self._kernels.append(_Growing([step], chain, reads, writes, 0, list(step.inputs)))
        self._note_outputs(self._kernels[-1])

    def _join(self, step: _Step) -> bool:
        count = len(step.inputs)
        if step.kind not in self._followers or count > 2 or len(set(step.inputs)) != count:
            return False
        if count == 1:
            return self._join_at(step, 0)
        positions = range(count)
        last_first = self._rules.several_inputs.choice == "last"
        return any(self._join_at(step, i) for i in (positions[::-1] if last_first else positions))

    def _join_at(self, step: _Step, position: int) -> bool:
        tensor, others = step.inputs[position], step.inputs[:position] + step.inputs[position + 1 :]
        kernel = self._maker.get(tensor)
        if (
            kernel is None
            or kernel.chain is None
            or kernel.steps[-1].layers[-1].outputs != (tensor,)
        ):
            return False
        layout = layout_name(kernel.writes_blocked)
        other = layout_name(self._is_blocked(others[0])) if others else None
        becomes = self._fusions.get((layout, kernel.chain, step.kind, position, other))
        if becomes is None:
            return False
        shared = not self._only_read_by(tensor, step.layers)
        if shared and (others or not self._is_chosen_consumer(tensor, step)):
            return False
        kernel.steps.append(step)
        kernel.inputs += others
        kernel.chain = None if shared else self._after_own_activation(becomes, step)
        if shared:
            kernel.shared_outputs.append(tensor)  # it keeps its place, ahead of the other readers
            self._maker.update(dict.fromkeys(step.layers[-1].outputs, kernel))
        else:
            self._note_outputs(kernel)
        return True

    def _after_own_activation(self, chain: tuple[str, ...], step: _Step) -> tuple[str, ...] | None:
        """A layer of a TFLite file may have taken one in already."""
        fused = step.layers[-1].attrs.get("activation")
        return self._fusions.get(("plain", chain, str(fused), 0, None)) if fused else chain

    def _is_chosen_consumer(self, tensor: Tensor, step: _Step) -> bool:
        choice = self._rules.several_consumers.choice
        chosen = self._graph.consumers[tensor][0 if choice == "first" else -1]
        return choice != "none" and chosen in step.layers

    def _note_outputs(self, kernel: _Growing) -> None:
        self._position += 1
        kernel.last_position = self._position
        for tensor in kernel.steps[-1].layers[-1].outputs:
            self._maker[tensor] = kernel


def _finish(kernel: _Growing, precisions: Mapping[Layer, str]) -> Kernel:
    first = kernel.steps[0]
    kinds: list[str] = []
    layers: list[Layer] = []
    for step in kernel.steps:
        layers += step.layers
        kinds.append(step.kind)
        if fused := step.layers[-1].attrs.get("activation"):
            kinds.append(str(fused))
    return Kernel(
        kind=first.kind,
        followers=tuple(kinds[1:]),
        layers=tuple(layers),
        main=first.layers[-1],
        inputs=tuple(kernel.inputs),
        outputs=(*kernel.steps[-1].layers[-1].outputs, *kernel.shared_outputs),
        reads_blocked=kernel.reads_blocked,
        writes_blocked=kernel.writes_blocked,
        precision=precisions.get(first.layers[-1], ""),
    )


def _with_conversions(
    kernels: list[Kernel], graph: Graph, given_blocked: Sequence[Tensor]
) -> Iterator[Kernel]:
    """A tensor is converted once, before the first kernel that needs its other layout."""
    made_blocked = {t for kernel in kernels if kernel.writes_blocked for t in kernel.outputs}
    made_blocked.update(given_blocked)
    converted: set[Tensor] = set()

    def lacks(tensor: Tensor, blocked: bool) -> bool:
        return (tensor in made_blocked) != blocked and tensor not in converted

    def convert(tensor: Tensor, blocked: bool) -> Kernel:
        converted.add(tensor)
        return conversion(tensor, blocked)

    for kernel in kernels:
        for index, tensor in enumerate(kernel.inputs):
            # A further input, such as a residual, is combined with the output in its layout.
            if lacks(tensor, blocked := kernel.writes_blocked if index else kernel.reads_blocked):
                yield convert(tensor, blocked)
        yield kernel
    yield from (convert(tensor, False) for tensor in graph.outputs if lacks(tensor, False))
