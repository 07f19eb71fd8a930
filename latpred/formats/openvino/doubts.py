"""What was assumed or guessed while an IR was read, in one line for each kind."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from latpred.graph.assembler import Assembler
from latpred.graph.structure import Shape


@dataclass
class Doubts:
    states: dict[str, Shape] = field(default_factory=dict)  # as each variable starts
    growing: list[str] = field(default_factory=list)  # variables, such as a KV cache
    guessed: list[str] = field(default_factory=list)  # these and the rest are layers
    capped: list[str] = field(default_factory=list)
    bodies: list[str] = field(default_factory=list)
    branches: list[str] = field(default_factory=list)

    def report(self, assembler: Assembler) -> None:
        if self.states:
            states = [f"'{name}' of {list(shape)}" for name, shape in self.states.items()]
            assembler.assumptions.append(
                "The model is stateful, and this is its first inference, from the initial state: "
                f"{_some(states)}."
            )
        if self.growing:
            assembler.uncounted.append(f"each inference adds to the state {_some(self.growing)}")
        if self.bodies:
            assembler.uncounted.append(f"the body of {_some(self.bodies)} cannot be unrolled")
            assembler.warnings.append(
                f"The body of layer {_some(self.bodies)} is not counted. Prefer the model's ONNX "
                "file."
            )
        if self.guessed:
            assembler.uncounted.append(f"data decides the size of {_some(self.guessed)}")
            assembler.warnings.append(
                f"The output shape of layer {_some(self.guessed)} depends on the data, so the "
                "shapes from there on are guessed."
            )
        if self.capped:
            assembler.warnings.append(
                f"Data decides the size of layer {_some(self.capped)}, which is taken at its cap."
            )
        if self.branches:
            assembler.warnings.append(
                f"Layer {_some(self.branches)} depends on the data, so its costlier branch is "
                "counted. --value sets an input that decides it."
            )


def _some(layers: Sequence[str]) -> str:
    return layers[0] + f" and {len(layers) - 1} more" * (len(layers) > 1)
