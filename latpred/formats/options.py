"""What the user says about a model's inputs, where the file leaves them open."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from latpred.errors import ModelError, suggest
from latpred.graph.structure import Shape

Declared = Sequence[int | None] | None  # None is a free dimension, or an unknown rank


@dataclass(frozen=True)
class InputOptions:
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    values: Mapping[str, float] = field(default_factory=dict)
    must_apply: bool = True  # False where a name may be meant for another of several models

    def check_names(self, inputs: Sequence[str]) -> None:
        for name in (*self.shapes, *self.values) if self.must_apply else ():
            if name not in inputs:
                raise ModelError(f"There is no input '{name}'. {suggest(name, inputs)}")

    def check_complete(self, declared: Mapping[str, Declared]) -> None:
        """Name every input that needs a shape, all at once."""
        needed = {
            name: ",".join(str(size or ("N" if axis else 1)) for axis, size in enumerate(sizes))
            for name, given in declared.items()
            if name not in self.shapes
            and None in (sizes := (1, None) if given is None else given)[1:]
        }
        if needed:
            flags = " ".join(
                f"--shape {shlex.quote(f'{n}={sizes}')}" for n, sizes in needed.items()
            )
            raise ModelError(f"The input has free dimensions. Add {flags}, with a size for each N.")

    def shape_of(self, name: str, declared: Declared, assumptions: list[str]) -> Shape:
        """The shape to use for an input."""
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
        declared = declared or ()
        if None in declared:
            assumptions.append(
                f"Input '{name}' has a free batch size, taken as 1. --shape sets it."
            )
        return tuple(1 if size is None else size for size in declared)
