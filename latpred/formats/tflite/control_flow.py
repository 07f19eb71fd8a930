"""Reads the graphs inside TFLite's loops, branches and calls as the layers that would run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from latpred.graph.assembler import Assembler
from latpred.graph.operators import macs_of
from latpred.graph.structure import Tensor

_MOST_UNROLLED_LAYERS = 50_000


@dataclass(frozen=True)
class Caller:
    """One operator that runs other graphs."""

    name: str
    inputs: Sequence[Tensor]
    attrs: Mapping[str, Any]
    assembler: Assembler
    # Adds the layers of a graph, by its number, inputs and a label for their names.
    run: Callable[[int, Sequence[Tensor], str], list[Tensor]]


def bodies_of(attrs: Mapping[str, Any]) -> list[int]:
    """The numbers of the graphs that an operator's options name."""
    return [x for name, x in attrs.items() if name.endswith(("Subgraph", "SubgraphIndex"))]


def _truth(tensor: Tensor) -> bool | None:
    return None if tensor.value is None else bool(tensor.value.all())


def _call(caller: Caller) -> list[Tensor]:
    (body,) = bodies_of(caller.attrs)
    return caller.run(body, caller.inputs, "")


def _branch(caller: Caller) -> list[Tensor]:
    """Where data decides, the cheaper branch is taken, so that the figure is a lower bound."""
    condition, *given = caller.inputs
    sides = {True: caller.attrs["ThenSubgraphIndex"], False: caller.attrs["ElseSubgraphIndex"]}
    if (decided := _truth(condition)) is not None:
        return caller.run(sides[decided], given, "")
    tried = []
    for body in sides.values():
        with caller.assembler.aside() as part:
            tried.append((caller.run(body, given, ""), part))
    results, part = min(tried, key=lambda x: sum(map(macs_of, x[1].layers)))
    caller.assembler.include(part)
    caller.assembler.uncounted.append(f"data decides the branch of '{caller.name}' (IF)")
    return [_unknown(caller, tensor, condition) for tensor in results]


def _loop(caller: Caller) -> list[Tensor]:
    """It is unrolled while its condition is known. Otherwise one more round is counted."""
    assembler, state, rounds = caller.assembler, list(caller.inputs), 0
    while len(assembler.layers) + len(assembler.folded) + rounds < _MOST_UNROLLED_LAYERS:
        (going,) = caller.run(caller.attrs["CondSubgraphIndex"], state, f"{rounds}/")
        if _truth(going) is False:
            return state
        state = caller.run(caller.attrs["BodySubgraphIndex"], state, f"{rounds}/")
        rounds += 1
        if _truth(going) is None:
            assembler.uncounted.append(f"data decides the rounds of '{caller.name}' (WHILE)")
            return [_unknown(caller, tensor, going) for tensor in state]
    assembler.uncounted.append(f"only {rounds} rounds of '{caller.name}' (WHILE) are counted")
    return state


def _unknown(caller: Caller, tensor: Tensor, condition: Tensor) -> Tensor:
    """A small constant that comes out of an assumed path must decide nothing later."""
    if tensor.value is None or condition.constant:
        return tensor
    name = f"{caller.name}/{len(caller.assembler.layers)}/{tensor.name}"
    inputs = (condition, tensor, tensor)
    return caller.assembler.add_layer(name, "tflite:SELECT", inputs, [name], {})[0]


CALLERS: dict[str, Callable[[Caller], list[Tensor]]] = {
    **dict.fromkeys(("CALL", "STABLEHLO_COMPOSITE"), _call),
    **dict.fromkeys(("WHILE", "STABLEHLO_WHILE"), _loop),
    "IF": _branch,
}
