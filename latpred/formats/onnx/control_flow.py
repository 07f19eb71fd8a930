"""Inlines ONNX's functions, branches and loops. Where data steers one, a warning says how."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import onnx

from latpred.errors import ModelError
from latpred.formats.onnx.containers import result_of
from latpred.formats.onnx.inference import Opsets
from latpred.formats.onnx.order import bodies_of, captured_by
from latpred.formats.onnx.scope import Scope, check_nesting
from latpred.formats.onnx.values import attribute_of
from latpred.graph.assembler import MAX_LAYERS, Assembler, Doubt, too_many_layers
from latpred.graph.operators import macs_of
from latpred.graph.parameters import axis_in
from latpred.graph.structure import MalformedLayerError, Tensor

FLEX_ATTENTION = "ai.onnx.preview:FlexAttention"  # its row counts its subgraphs
_UNBOUNDED = 2**31 - 1  # exporters give a while loop this many rounds, or more
_MOST_ASSUMED_NODES = MAX_LAYERS // 10
_FunctionKey = tuple[str, str, str]


@dataclass(slots=True)
class Use:
    """A node, as it is read in one scope."""

    name: str
    own_name: str  # within its scope
    node: onnx.NodeProto
    inputs: Sequence[Tensor | None]  # then the outer tensors that its subgraphs use
    scope: Scope


class Reader(Protocol):
    def add_weights(self, graph: onnx.GraphProto, scope: Scope) -> None:
        """Add a graph's initializers to a scope."""

    def add_nodes(self, nodes: Sequence[onnx.NodeProto], scope: Scope) -> None:
        """Add the layers that nodes stand for."""

    def claim_name(self, own: str, scope: Scope) -> str:
        """Reserve a layer name that is unique in the model."""


class ControlFlow:
    def __init__(
        self, model: onnx.ModelProto, opsets: Opsets, assembler: Assembler, reader: Reader
    ) -> None:
        """Start on one model."""
        self._opsets, self._assembler, self._reader = opsets, assembler, reader
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._sizes: dict[_FunctionKey, int] = {}
        self._nodes_left = MAX_LAYERS
        self._spend(self._size(model.graph.node, 0) if self._functions else len(model.graph.node))

    def inline(self, op: str, use: Use, has_bodies: bool) -> Sequence[Tensor | None] | None:
        """The node's results, if it stands for other nodes."""
        first = len(self._assembler.layers)
        if self._functions and _key_of(use.node) in self._functions:
            results: Sequence[Tensor | None] = self._call(use)
        elif op == "If":
            results = self._branch(use)
        elif op == "Loop":
            results = self._loop(use)
        elif op == "Scan":
            results = self._scan(use)
        elif op == "SequenceMap":
            results = self._map(use)
        else:
            if has_bodies and op != FLEX_ATTENTION:
                self._warn(
                    use,
                    "subgraph",
                    "holds layers that are not counted",
                    "nothing counts the layers inside",
                )
            return None
        if has_bodies:
            self._assembler.add_block(first)
        self._assembler.add_constant(use.name, Tensor(use.name, (), constant=True), op)
        return results

    def _size(self, nodes: Sequence[onnx.NodeProto], depth: int) -> int:
        """How many nodes one pass through these reads."""
        check_nesting(depth)
        size = len(nodes)
        for node in nodes:
            size += sum(self._size(body.node, depth + 1) for body in bodies_of(node).values())
            if (key := _key_of(node)) in self._functions:
                if key not in self._sizes:
                    self._sizes[key] = self._size(self._functions[key].node, depth + 1)
                size += self._sizes[key]
        return size

    def _spend(self, nodes: int) -> None:
        self._nodes_left -= nodes
        if self._nodes_left < 0:
            raise too_many_layers()

    def _warn(self, use: Use, kind: str, what: str, uncounted: str = "") -> None:
        steering = [t.name for t in self._assembler.inputs if t.elements == 1 and not t.constant]
        flags = " ".join(f"--value {tensor}=N" for tensor in steering)
        name = f"{use.scope.site}{use.own_name}"
        subject = f"'{name}' ({use.node.op_type})"
        warning = f"{subject} {what}, so the true time may lie outside the interval."
        warning += f" If an input steers it, add {flags}." if flags else ""
        self._assembler.doubts.append(
            Doubt(kind, name, warning, uncounted and f"{uncounted} {subject}")
        )

    def _call(self, use: Use) -> list[Tensor | None]:
        function = self._functions[_key_of(use.node)]
        given = dict.fromkeys(function.input) | dict(zip(function.input, use.inputs, strict=False))
        attributes = {a.name: a for a in (*function.attribute_proto, *use.node.attribute)}
        scope = replace(_inside(use, given, ""), keeps_names=False, attributes=attributes)
        self._reader.add_nodes(function.node, scope)
        return [scope.tensors[name] for name in function.output]

    def _run(self, body: onnx.GraphProto, scope: Scope) -> list[Tensor]:
        self._reader.add_weights(body, scope)
        self._reader.add_nodes(body.node, scope)
        return [scope.tensor(value.name) for value in body.output]

    def _run_branch(self, use: Use, side: str) -> list[Tensor]:
        body = bodies_of(use.node)[f"{side}_branch"]
        return self._run(body, _inside(use, _captured(use, body), f"{side}/"))

    def _branch(self, use: Use) -> list[Tensor]:
        if (decided := _truth(use.inputs[0])) is not None:
            return self._run_branch(use, "then" if decided else "else")
        tried, errors = [], []
        for side in ("then", "else"):
            with self._assembler.aside() as part:
                try:
                    tried.append((side, self._run_branch(use, side), part))
                except ModelError as error:  # it may be meant for inputs of another shape
                    errors.append(error)
        if not tried or self._nodes_left < 0:
            raise errors[-1]
        side, results, part = max(tried, key=lambda x: sum(map(macs_of, x[2].layers)))
        self._assembler.include(part)
        why = "the only one that suits its inputs" if errors else "the one with more MACs"
        self._warn(use, "branch", f"depends on data. Its {side} branch is assumed, as {why}")
        return results

    def _run_round(self, use: Use, index: int, given: Sequence[Tensor], size: int) -> list[Tensor]:
        self._spend(size)
        body = bodies_of(use.node)["body"]
        if len(body.input) != len(given):
            raise MalformedLayerError(
                f"its body takes {len(body.input)} inputs, and is given {len(given)}"
            )
        bound = dict(zip((value.name for value in body.input), given, strict=True))
        scope = _inside(use, {**_captured(use, body), **bound}, "")
        return self._run(body, replace(scope, path=f"{scope.path}{index}/", keeps_names=False))

    def _round_size(self, use: Use, rounds: int) -> int:
        body = bodies_of(use.node)["body"]
        size = self._size(body.node, use.scope.depth + 1) + len(body.input) + len(body.output)
        if rounds * size > self._nodes_left:
            self._nodes_left = -1
            raise ModelError(
                f"The {rounds} rounds of '{use.name}' take the model past the limit of "
                f"{MAX_LAYERS} layers. Predict it with fewer rounds, and scale the result."
            )
        return size

    def _loop(self, use: Use) -> list[Tensor]:
        count, condition, *rest = use.inputs[: len(use.node.input)]
        state = [tensor for tensor in rest if tensor]
        scans: list[list[Tensor]] = [[] for _ in use.node.output[len(state) :]]
        count_is_open = count is not None and count.value is None
        limit = _UNBOUNDED if count is None or count.value is None else int(count.value.item())
        going = condition or _literal(use, "condition", True)
        size, rounds, assumed, is_cut_short = self._round_size(use, 0), 0, False, False
        while rounds < limit and _truth(going) is not False:
            if count_is_open or _truth(going) is None:
                assumed = True
                if is_cut_short := bool(rounds) and limit * size > _MOST_ASSUMED_NODES:
                    break
            elif rounds == 1 and (limit < _UNBOUNDED or condition is None):
                self._round_size(use, limit - 1)
            given = (_literal(use, f"{rounds}/round", rounds), going, *state)
            said, *results = self._run_round(use, rounds, given, size)
            going, state = said if condition else going, results[: len(state)]
            for pieces, piece in zip(scans, results[len(state) :], strict=False):
                pieces.append(piece)
            rounds += 1
        if assumed:
            what = f"depends on data. {rounds} round(s) of it are assumed"
            if is_cut_short:
                self._warn(use, "open loop", what, "data decides the rounds of")
            else:
                self._warn(use, "capped loop", what)
        axes = [0] * len(scans)
        if scans and not rounds:
            given = (_literal(use, "round", 0), going, *state)
            return [*state, *self._empty(use, lambda: self._run_round(use, 0, given, size), axes)]
        return [*state, *(self._stack(use, i, pieces, 0) for i, pieces in enumerate(scans))]

    def _scan(self, use: Use) -> list[Tensor]:
        attrs = {attribute.name: attribute_of(attribute) for attribute in use.node.attribute}
        if self._opsets.version() > 8:
            return self._scan_one(use, attrs, [t for t in use.inputs[: len(use.node.input)] if t])
        # In opset 8, the lengths come first, and every input begins with a batch.
        given, examples = [t for t in use.inputs[1 : len(use.node.input)] if t], []
        self._round_size(use, given[-1].shape[0] * given[-1].shape[1])
        for index in range(max(given[-1].shape[0], 1)):
            one = replace(use, own_name=f"{use.own_name}/example{index}")
            rows = self._slices(one, "example", 0, given, [0] * len(given))
            examples.append(self._scan_one(one, attrs, rows))
        return [self._stack(use, i, x, 0) for i, x in enumerate(zip(*examples, strict=True))]

    def _scan_one(self, use: Use, attrs: Mapping[str, Any], given: list[Tensor]) -> list[Tensor]:
        state, scanned = given[: -attrs["num_scan_inputs"]], given[-attrs["num_scan_inputs"] :]
        axes = attrs.get("scan_input_axes") or [0] * len(scanned)
        scans: list[list[Tensor]] = [[] for _ in use.node.output[len(state) :]]
        out_axes = attrs.get("scan_output_axes") or [0] * len(scans)
        rounds = scanned[0].shape[axis_in(axes[0], len(scanned[0].shape))]
        size = self._round_size(use, rounds)

        def run(index: int) -> list[Tensor]:
            slices = self._slices(use, str(index), index, scanned, axes)
            return self._run_round(use, index, [*state, *slices], size)

        if scans and not rounds:
            return [*state, *self._empty(use, lambda: run(0), out_axes)]
        for index in range(rounds):
            results = run(index)
            state = results[: len(state)]
            for pieces, piece in zip(scans, results[len(state) :], strict=False):
                pieces.append(piece)
        return [*state, *(self._stack(use, i, x, out_axes[i]) for i, x in enumerate(scans))]

    def _slices(
        self, use: Use, step: str, index: int, tensors: Sequence[Tensor], axes: Sequence[int]
    ) -> list[Tensor]:
        at = _literal(use, f"{step}/round", index)
        return [
            self._helper(use, f"{step}/input{i}", "Gather", [tensor, at], axis=axis)
            for i, (tensor, axis) in enumerate(zip(tensors, axes, strict=True))
        ]

    def _map(self, use: Use) -> list[Tensor]:
        given = [tensor for tensor in use.inputs[: len(use.node.input)] if tensor]
        if not given or given[0].container is None:
            raise MalformedLayerError("its first input is not a sequence")
        rounds = min(len(tensor.container.items) for tensor in given if tensor.container)
        size, results = self._round_size(use, rounds), []
        for index in range(rounds):
            at = _literal(use, f"{index}/round", index)
            items = [
                self._helper(use, f"{index}/input{i}", "SequenceAt", [t, at]) if t.container else t
                for i, t in enumerate(given)
            ]
            results.append(self._run_round(use, index, items, size))
        return [
            self._helper(use, f"output{i}", "SequenceConstruct", [made[i] for made in results])
            for i in range(len(bodies_of(use.node)["body"].output))
        ]

    def _empty(
        self, use: Use, run: Callable[[], list[Tensor]], axes: Sequence[int]
    ) -> list[Tensor]:
        """What no rounds give. One round, which is then dropped, shows its other sizes."""
        with self._assembler.aside():
            try:
                pieces = run()[-len(axes) :]
            except ModelError:  # the body may be meant for inputs that are not empty
                pieces = [Tensor("", ())] * len(axes)
        empty = []
        for index, (piece, axis) in enumerate(zip(pieces, axes, strict=True)):
            place = axis_in(axis, len(piece.shape) + 1) if piece.shape else 0
            shape = (*piece.shape[:place], 0, *piece.shape[place:])
            empty.append(Tensor(f"{use.name}/output{index}", shape, piece.dtype, True))
        return empty

    def _stack(self, use: Use, output: int, pieces: Sequence[Tensor], axis: int) -> Tensor:
        axes = _literal(use, f"axes{output}", [axis])
        raised = [
            self._helper(use, f"{index}/output{output}", "Unsqueeze", [piece, axes])
            for index, piece in enumerate(pieces)
        ]
        return self._helper(use, f"output{output}", "Concat", raised, axis=axis)

    def _helper(self, use: Use, own: str, op: str, inputs: list[Tensor], **attrs: int) -> Tensor:
        """A layer for the copying that the loop itself does."""
        name = self._reader.claim_name(own, replace(_inside(use, {}, ""), keeps_names=False))
        return self._assembler.add_layer(
            name, op, inputs, [name], attrs, lambda x: result_of(x)[:1]
        )[0]


def _key_of(node: onnx.NodeProto) -> _FunctionKey:
    return node.domain, node.op_type, node.overload


def _inside(use: Use, tensors: Mapping[str, Tensor | None], part: str) -> Scope:
    outer, step = use.scope, f"{use.own_name}/{part}"
    check_nesting(outer.depth + 1)
    path, site = outer.full_name(step), outer.site + step
    return replace(outer, tensors=dict(tensors), path=path, site=site, depth=outer.depth + 1)


def _captured(use: Use, body: onnx.GraphProto) -> dict[str, Tensor | None]:
    return {name: use.scope.tensors[name] for name in captured_by(body)}


def _truth(condition: Tensor | None) -> bool | None:
    """None if only the data can tell."""
    return None if condition is None or condition.value is None else bool(np.any(condition.value))


def _literal(use: Use, name: str, value: int | list[int]) -> Tensor:
    array = np.asarray(value, bool if isinstance(value, bool) else np.int64)
    return Tensor(f"{use.name}/{name}", array.shape, array.dtype.name, True, array)
