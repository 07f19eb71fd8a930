"""Cuts a module with torch.fx. The parts share their weights with the whole."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import fx, nn

from latpred.agent.runtimes.torch.network import TorchLayer
from latpred.errors import ModelError, UsageError, quoting, suggest

_PROBES = (2, 3)  # batch sizes, which show what in a shape is the batch
_MOST_SUGGESTED = 300


@dataclass(frozen=True)
class TorchTensorSpec:
    """The shape and type of a tensor whose first dimension is the batch."""

    shape: tuple[int, ...]
    dtype: torch.dtype

    def at(self, batch: int) -> "TorchTensorSpec":
        """The same at another batch size."""
        return TorchTensorSpec((batch, *self.shape[1:]), self.dtype)

    @classmethod
    def of_sample(cls, shape: Sequence[int], dtype_name: str) -> "TorchTensorSpec":
        """The spec of a batch of one sample."""
        return cls((1, *shape), getattr(torch, dtype_name))

    @property
    def sample_shape(self) -> list[int]:
        return list(self.shape[1:])

    @property
    def dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def zeros(self, batch: int) -> torch.Tensor:
        """A tensor of zeros."""
        return torch.zeros(self.at(batch).shape, dtype=self.dtype)


def classes_of(module: nn.Module, spec: TorchTensorSpec) -> int:
    """The number of scores that a model gives for a sample."""
    try:
        with torch.no_grad():
            scores = module.eval()(spec.zeros(2))
    except Exception as error:  # the user's own code may raise anything
        raise ModelError(
            quoting(
                f"The model cannot take samples of shape {spec.sample_shape} and type "
                f"{spec.dtype_name}. Change the data or the model; a zoo model has options, "
                "as in zoo:lenet,resolution=32.",
                "PyTorch",
                error,
            )
        ) from error
    finally:
        module.train()
    if not isinstance(scores, torch.Tensor) or scores.dim() != 2 or len(scores) != 2:
        raise ModelError(
            "The model must give one score for each class. latpred trains classifiers."
        )
    return scores.shape[1]


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return isinstance(m, TorchLayer) or super().is_leaf_module(m, module_qualified_name)


class _Recorder(fx.Interpreter):
    def __init__(self, traced: fx.GraphModule, given: torch.Tensor) -> None:
        super().__init__(traced)
        self.seen: dict[fx.Node, Any] = {}
        with torch.no_grad():
            self.run(given)

    def run_node(self, n: fx.Node) -> Any:
        value = super().run_node(n)
        is_tensor = isinstance(value, torch.Tensor)
        self.seen[n] = TorchTensorSpec(tuple(value.shape), value.dtype) if is_tensor else value
        return value


class Traced:
    """A position is the number of nodes before a cut."""

    def __init__(self, module: nn.Module, spec: TorchTensorSpec) -> None:
        """Trace a model, and find where it can be cut."""
        try:
            self._whole = fx.GraphModule(module, _Tracer().trace(module.train()))
            self._seen = [_Recorder(self._whole.eval(), spec.zeros(n)).seen for n in _PROBES]
        except Exception as error:  # the user's own code may raise anything
            raise ModelError(
                quoting(
                    "torch.fx cannot trace the model, so it cannot be cut. Take control flow that "
                    "depends on the data out of `forward`, or choose fedavg, which needs no cut.",
                    "PyTorch",
                    error,
                )
            ) from error
        finally:
            module.train()
        nodes = list(self._whole.graph.nodes)
        self._inputs, self._output = [x for x in nodes if x.op == "placeholder"], nodes[-1]
        self._nodes = [x for x in nodes if x.op.startswith("call_")]
        self._place = {x: i for i, x in enumerate((*self._nodes, self._output))}
        self._survey()

    def _survey(self) -> None:
        """What is alive at each position, and why it cannot be cut."""
        last_use = {
            x: i
            for node, i in self._place.items()
            for x in (*node.all_input_nodes, *self._state(node))
        }
        learns = [any(x.requires_grad for x in self._state(node)) for node in self._nodes]
        touched, alive = set[fx.Node](), list[Any](self._inputs)
        self._alive, self._faults, self.depths = [self._inputs], ["nothing is before it"], [0]
        for index, node in enumerate(self._nodes):
            if self._state(node) or not touched.isdisjoint(node.all_input_nodes):
                touched.add(node)
            alive = [x for x in (*alive, *self._state(node), node) if last_use.get(x, -1) > index]
            self.depths.append(depth := self.depths[-1] + learns[index])
            nodes = [x for x in alive if isinstance(x, fx.Node)]
            faults = {
                "no weights are before it": not depth,
                "no weights are after it": depth == sum(learns),
                "layers on both sides share a weight": len(nodes) < len(alive),
                "raw samples would cross it": any(
                    self._is_tensor(x) and x not in touched for x in nodes
                ),
                "something without a batch would cross it": not all(map(self._can_cross, nodes)),
            }
            self._alive.append(nodes)
            self._faults.append(next((text for text, applies in faults.items() if applies), ""))

    def _state(self, node: fx.Node) -> list[torch.Tensor]:
        found = [x.target for x in node.all_input_nodes if x.op == "get_attr"]
        weights = [self._weights[x] for x in found if x in self._weights]
        if node.op == "call_module":
            weights += self._whole.get_submodule(str(node.target)).parameters()
        return weights

    @cached_property
    def _weights(self) -> dict[Any, torch.Tensor]:
        return dict(self._whole.named_parameters(remove_duplicate=False))

    def _is_tensor(self, node: fx.Node) -> bool:
        return isinstance(self._seen[0][node], TorchTensorSpec)

    def _can_cross(self, node: fx.Node) -> bool:
        """A tensor with the batch first; or sizes, which the other side can work out."""
        first, second = (seen[node] for seen in self._seen)
        if isinstance(first, TorchTensorSpec):
            return first.shape[:1] == _PROBES[:1] and first.at(_PROBES[1]) == second
        pairs = zip(first, second, strict=False) if isinstance(first, tuple) else [(first, second)]
        return all(
            isinstance(a, int | float | None) and (a == b or (a, b) == _PROBES) for a, b in pairs
        )

    @cached_property
    def _positions(self) -> dict[str, int]:
        """A submodule's name stands for the end of its last call."""
        ends = {
            str(path): index
            for index, node in enumerate(self._nodes, 1)
            for path, _ in node.meta.get("nn_module_stack", {}).values()
        }
        by_depth = sorted(ends, key=lambda path: path.count("."))
        return {x: ends[x] for x in by_depth} | {
            x.name: i for i, x in enumerate(self._nodes, 1) if x.name not in ends
        }

    @cached_property
    def cuts(self) -> dict[int, str]:
        """In running order, each with the name of the largest submodule that ends there."""
        names = {position: name for name, position in reversed(self._positions.items())}
        return {x: names[x] for x in sorted(names) if not self._faults[x]}

    def position_of(self, given: str) -> int:
        """The position of the cut after a layer.

        Raises:
            UsageError: There is no such layer, or no cut after it.
        """
        folded = {name.casefold(): x for name, x in self._positions.items()}
        position = self._positions.get(given) or folded.get(given.strip().casefold())
        hint = (
            suggest(given, list(self.cuts.values())[:_MOST_SUGGESTED])
            if self.cuts
            else "It has no cut."
        )
        if position is None:
            raise UsageError(f"The model has no layer '{given}' to cut after. {hint}")
        if fault := self._faults[position]:
            raise UsageError(f"The model cannot be cut after '{given}': {fault}. {hint}")
        return position

    def crossing(self, position: int) -> list[TorchTensorSpec]:
        """The shape and type of each tensor that crosses a cut."""
        return [self._seen[0][x] for x in self._tensors_at(position)]

    def _tensors_at(self, position: int) -> list[fx.Node]:
        return list(filter(self._is_tensor, self._alive[position]))

    def part(self, start: int = 0, end: int | None = None, shown: Container[int] = ()) -> nn.Module:
        """A module from the tensors that cross one cut to a tuple of those that cross another."""
        graph = fx.Graph()
        copies: dict[fx.Node, Any] = {x: graph.placeholder(x.name) for x in self._tensors_at(start)}
        batch = graph.call_method("size", (next(iter(copies.values())), 0))

        def copy_of(node: fx.Node) -> Any:
            if node not in copies and node.op == "get_attr":
                copies[node] = graph.node_copy(node)
            elif node not in copies:
                first, second = (seen[node] for seen in self._seen)
                if not isinstance(first, tuple):
                    return first if first == second else batch
                return tuple(a if a == b else batch for a, b in zip(first, second, strict=True))
            return copies[node]

        snapshots: list[fx.Node] = []
        for node in self._nodes[start:end]:
            copies[node] = graph.node_copy(node, copy_of)
            if self._place[node] + 1 in shown:  # before a later layer changes them in place
                crossing = self._tensors_at(self._place[node] + 1)
                snapshots += (graph.call_method("clone", (copies[x],)) for x in crossing)
        if not batch.users:
            graph.erase_node(batch)
        results = self._output.all_input_nodes if end is None else self._tensors_at(end)
        graph.output((*map(copy_of, results), *snapshots))
        return fx.GraphModule(self._whole, graph).train()
