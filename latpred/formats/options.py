"""What the user says about a model's inputs, where the file leaves them open."""

import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import index
from typing import Any

from latpred.errors import ModelError, UsageError, suggest
from latpred.graph.structure import Shape
from latpred.quantities import whole_number

Declared = Sequence[int | str] | None  # a free dimension is its name or "", an unknown rank None
_MOST_NAMED = 3  # inputs in one message
MOST_TOKENS = 2**24


def dimension_names(declared: Mapping[str, Declared]) -> tuple[str, ...]:
    """The names of the free dimensions, each once."""
    sizes = (size for shape in declared.values() for size in shape or ())
    return tuple(dict.fromkeys(size for size in sizes if size and isinstance(size, str)))


@dataclass(frozen=True)
class InputOptions:
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by input or dimension
    values: Mapping[str, float] = field(default_factory=dict)
    must_apply: bool = True  # False where a name may be meant for another of several models
    training_batch: int | None = None  # set for a training step instead of an inference
    signature: str | None = None  # of a TFLite file
    # Arguments of a PyTorch module that were given as they are. `shapes` has their names too.
    examples: Mapping[str, Any] = field(default_factory=dict, compare=False)
    prompt_tokens: int | None = None  # of a decoder. Its `Model.options` have both counts
    context_tokens: int | None = None
    precision: str | None = None  # of a model that is built from a config.json. Files ignore it
    needs_weights: bool = True  # False for a prediction, which spares a PyTorch module its export

    @property
    def token_flags(self) -> str:
        """Those that were given, for a message."""
        counts = {"--prompt-tokens": self.prompt_tokens, "--context-tokens": self.context_tokens}
        return " and ".join(flag for flag, count in counts.items() if count is not None)

    def check_names(self, inputs: Sequence[str], dimensions: Sequence[str] = ()) -> None:
        """Refuse a shape or a value for a name that the model lacks."""
        for given, known in ((self.shapes, [*inputs, *dimensions]), (self.values, inputs)):
            for name in given if self.must_apply else ():
                if name not in known:
                    raise ModelError(f"There is no input '{name}'. {suggest(name, known)}")

    def shapes_of(
        self, declared: Mapping[str, Declared], assumptions: list[str]
    ) -> dict[str, Shape]:
        """The shape to use for each input. An error names all that are missing at once."""
        self.check_names(list(declared), dimension_names(declared))
        chosen = {
            name: _checked(name, self.shapes[name], shape)
            for name, shape in declared.items()
            if name in self.shapes
        }
        by_name, missing = self._dimension_sizes(declared, chosen), {}
        batched = []
        for name, shape in declared.items():
            if name in chosen:
                continue
            sizes = [by_name.get(size, size) for size in (("", "") if shape is None else shape)]
            if isinstance(sizes[axis] if (axis := _batch_axis(shape)) < len(sizes) else 1, str):
                sizes[axis] = 1
                batched.append(name)
            if all(isinstance(size, int) for size in sizes):
                chosen[name] = tuple(map(int, sizes))
            else:
                missing[name] = sizes
        if missing:
            raise ModelError(_request_for(missing))
        if batched:
            others = f" and {len(batched) - 1} more have" if batched[1:] else " has"
            assumptions.append(
                f"Input '{batched[0]}'{others} a free batch size, taken as 1. --shape sets it."
            )
        return {name: chosen[name] for name in declared}

    def _dimension_sizes(
        self, declared: Mapping[str, Declared], chosen: Mapping[str, Shape]
    ) -> dict[int | str, int]:
        """Given by name, or else by another input's shape, if that is unambiguous."""
        implied: dict[int | str, set[int]] = {}
        for name, shape in chosen.items():
            for dimension, size in zip(declared[name] or (), shape, strict=False):
                if isinstance(dimension, str) and dimension.isidentifier():
                    implied.setdefault(dimension, set()).add(size)
        sizes = {name: min(found) for name, found in implied.items() if len(found) == 1}
        for name in dimension_names(declared):
            if name in self.shapes and name not in declared:
                if len(self.shapes[name]) != 1 or self.shapes[name][0] < 0:
                    raise ModelError(
                        f"'{name}' is one dimension, so it takes one size, as in "
                        f"--shape {shlex.quote(f'{name}=128')}."
                    )
                sizes[name] = int(self.shapes[name][0])
        return sizes


def _batch_axis(shape: Declared) -> int:
    """The first, unless another says so by its name, as in a recurrent network."""
    return next((i for i, size in enumerate(shape or ()) if "batch" in str(size).lower()), 0)


def _checked(name: str, given: Sequence[int], declared: Declared) -> Shape:
    chosen = tuple(int(size) for size in given)
    if min(chosen, default=1) < 0:
        raise ModelError(f"The shape of '{name}' cannot be negative, as {list(chosen)} is.")
    if declared is not None and (
        len(chosen) != len(declared)
        or any(
            isinstance(fixed, int) and fixed != n for fixed, n in zip(declared, chosen, strict=True)
        )
    ):
        raise ModelError(
            f"Input '{name}' is fixed at [{_shown(declared, '?')}], so it cannot be "
            f"{list(chosen)}. Export the model at that size, or with free dimensions."
        )
    return chosen


def _shown(sizes: Sequence[int | str], free: str) -> str:
    return ",".join(free if isinstance(size, str) else str(size) for size in sizes)


def _request_for(missing: Mapping[str, Sequence[int | str]]) -> str:
    def flags(settings: Mapping[str, str]) -> str:
        return " ".join(f"--shape {shlex.quote(f'{n}={text}')}" for n, text in settings.items())

    by_input = {name: _shown(sizes, "N") for name, sizes in missing.items()}
    free = (size for sizes in missing.values() for size in sizes if isinstance(size, str))
    by_name = dict.fromkeys(free, "N")
    if len(missing) <= _MOST_NAMED:
        request = f"The input has free dimensions. Add {flags(by_input)}, with a size for each N."
        if all(name.isidentifier() for name in by_name):
            request += f" Or give them by name: {flags(by_name)}."
        return request
    if "" in by_name or len(by_name) > len(missing):
        first = flags(dict(islice(by_input.items(), _MOST_NAMED)))
        wanted = f"{first}, and likewise for {len(missing) - _MOST_NAMED} more"
    else:
        wanted = flags(by_name)
    return f"{len(missing)} inputs have free dimensions. Add {wanted}, with a size for each N."


Shapes = Mapping[str, Any] | None  # a shape, one size, or for PyTorch an example input
Values = Mapping[str, float] | None


def input_options(
    shapes: Shapes,
    values: Values,
    signature: str | None = None,
    *,
    prompt_tokens: int | None = None,
    context_tokens: int | None = None,
    precision: str | None = None,
) -> InputOptions:
    """The user's shapes, values and token counts, checked."""
    for flag, count in (("--prompt-tokens", prompt_tokens), ("--context-tokens", context_tokens)):
        if count is not None:
            whole_number(count, flag, MOST_TOKENS)
    if prompt_tokens and context_tokens and prompt_tokens > context_tokens:
        raise UsageError(
            f"A prompt of {prompt_tokens} tokens does not fit in a context of {context_tokens}. "
            "The context includes the prompt, so raise --context-tokens or leave it out."
        )
    try:
        given = ({} if shapes is None else shapes).items()
        has_examples = any(_has_tensor(x) for _, x in given)
        examples = {name: x for name, x in given if has_examples and _is_example(x)}
        return InputOptions(
            {name: _sizes(_shape_of(x) if name in examples else x) for name, x in given},
            {name: float(value) for name, value in (values or {}).items()},
            signature=signature,
            examples=examples,
            prompt_tokens=prompt_tokens,
            context_tokens=context_tokens,
            precision=None if precision is None else str(precision).strip().lower(),
        )
    except (AttributeError, TypeError, ValueError):
        raise UsageError(
            "Give shapes and values by input name, as in shapes={'input': (1, 3, 224, 224)} "
            "and values={'sr': 16000}. For a PyTorch module, example tensors may replace a shape."
        ) from None


def _is_example(given: object) -> bool:
    return given is None or isinstance(given, int | float | str) or _has_tensor(given)


def _shape_of(example: Any) -> Any:
    """A number is an argument to a module, and the size of a dimension to a file."""
    return example if type(example) is int else getattr(example, "shape", ())


def _has_tensor(given: object) -> bool:
    """Whoever has a tensor has imported PyTorch already."""
    if (torch := sys.modules.get("torch")) is None:
        return False
    leaves = torch.utils._pytree.tree_leaves(given)
    return any(isinstance(leaf, torch.Tensor) for leaf in leaves)


def _sizes(shape: Sequence[int] | int) -> tuple[int, ...]:
    return tuple(map(index, shape if isinstance(shape, Iterable) else [shape]))
