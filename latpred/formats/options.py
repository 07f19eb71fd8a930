"""What the user says about a model's inputs, where the file leaves them open."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from latpred.errors import ModelError, suggest
from latpred.graph.structure import Shape


@dataclass(frozen=True)
class InputOptions:
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    values: Mapping[str, float] = field(default_factory=dict)

    def check_names(self, inputs: Sequence[str]) -> None:
        for name in (*self.shapes, *self.values):
            if name not in inputs:
                raise ModelError(f"The model has no input '{name}'. {suggest(name, inputs)}")

    def shape_of(
        self, name: str, declared: Sequence[int | None] | None, assumptions: list[str]
    ) -> Shape:
        """The shape to use for an input. In `declared`, None is a free dimension or rank."""
        shown = ",".join(str(size or "?") for size in declared) if declared is not None else "?"
        if name in self.shapes:
            chosen = tuple(int(size) for size in self.shapes[name])
            if min(chosen, default=1) < 1:
                raise ModelError(f"The shape of '{name}' must be positive, not {list(chosen)}.")
            if declared is not None and (
                len(chosen) != len(declared)
                or any(fixed not in (None, n) for fixed, n in zip(declared, chosen, strict=True))
            ):
                raise ModelError(
                    f"Input '{name}' is fixed at [{shown}], so it cannot be {list(chosen)}. "
                    "Export the model at that size, or with free dimensions."
                )
            return chosen
        if declared is None or None in declared[1:]:
            example = ",".join(
                str(size or ("N" if axis else 1)) for axis, size in enumerate(declared or (1, None))
            )
            raise ModelError(
                f"Input '{name}' has free dimensions: [{shown}]. "
                f"Add --shape {shlex.quote(f'{name}={example}')}, with a size for each N."
            )
        if None in declared:
            assumptions.append(
                f"Input '{name}' has a free batch size, taken as 1. --shape sets it."
            )
        return tuple(1 if size is None else size for size in declared)
