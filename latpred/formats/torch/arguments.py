"""The arguments with which a PyTorch module runs, from shapes or from example inputs."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, islice, pairwise, product
from typing import Any

import torch
import torch.utils._pytree as pytree  # how torch.export flattens inputs; it has no public name

from latpred.errors import ModelError, quoting
from latpred.formats.options import InputOptions

_MOST_TYPINGS, _MOST_GROUPINGS = 40, 10
_GIVE_EXAMPLES = (
    "Check the shapes, or give example inputs in their place, as in "
    "shapes={'pair': [left, right], 'mask': torch.ones(1, 16, dtype=torch.bool)}."
)


@dataclass(frozen=True)
class Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    names: list[str]  # of its tensors, in the order in which exporters list them

    @property
    def is_flat(self) -> bool:
        return not self.kwargs and all(isinstance(x, torch.Tensor) for x in self.args)


@dataclass(frozen=True)
class _Layout:
    """Which of the user's names fill each argument: one name, or a list or a dict of them."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    def call(self, given: Mapping[str, Any]) -> Call:
        names = {
            id(leaf): ".".join([name, *(str(key).strip(".[]'") for key in path)])
            for name, value in given.items()
            for path, leaf in pytree.tree_leaves_with_path(value)
        }
        args, kwargs = pytree.tree_map(given.get, (tuple(self.args), dict(self.kwargs)))
        return Call(args, kwargs, [names[id(x)] for x in tensors_in((args, kwargs))])


def working_call(module: Any, options: InputOptions) -> Call:
    """The first call that the module accepts. Shapes leave the types and the nesting open."""
    failures = []
    try:
        for call in possible_calls(module, options, torch.ones):
            try:
                with torch.no_grad():
                    module(*call.args, **call.kwargs)
                return call
            except Exception as error:  # the module's own code may raise anything
                failures.append(error)
    except (RuntimeError, TypeError) as error:  # the inputs are too large to make
        failures.append(error)
    takes = f"{type(module).__name__}({', '.join(_parameters(module))})"
    remedy = f"{takes} does not run on these inputs. {_GIVE_EXAMPLES}"
    raise ModelError(quoting(remedy, "The module", first_sentence(failures[0]))) from failures[0]


def possible_calls(
    module: Any,
    options: InputOptions,
    make: Callable[..., torch.Tensor],
    first_layout_only: bool = False,
) -> Iterator[Call]:
    """The likeliest first. `make` takes a shape, a `dtype` and a `device`."""
    parameters = _parameters(module)
    shapes = {name: x for name, x in options.shapes.items() if name not in options.examples}
    if not options.shapes or any(min(x, default=1) < 0 for x in shapes.values()):
        raise ModelError(
            "A PyTorch module needs a shape or an example for each argument, as in "
            "shapes={'input': (1, 3, 224, 224)}."
        )
    numbers = {
        name: int(value) if float(value).is_integer() else value
        for name, value in options.values.items()
        if name in parameters and name not in options.shapes
    }
    weight = next((x for x in module.parameters() if x.is_floating_point()), torch.ones(()))
    by_keyword = [name for name in _keyword_only(module) if name in options.shapes]
    others = {name: needed for name, needed in parameters.items() if name not in by_keyword}
    in_order = [name for name in options.shapes if name not in by_keyword]
    layouts = list(_layouts(in_order, [*numbers, *by_keyword], others))
    typings = _typings(len(shapes), weight.dtype)
    for dtypes, layout in product(typings, layouts[: 1 if first_layout_only else None]):
        given = numbers | pytree.tree_map_only(
            torch.Tensor, lambda x: x.detach().clone(), dict(options.examples)
        )
        for (name, shape), dtype in zip(shapes.items(), dtypes, strict=True):
            given[name] = make(shape, dtype=dtype, device=weight.device)
        yield layout.call(given)


def tensors_in(value: Any) -> list[torch.Tensor]:
    """However deep they lie in lists, tuples and dicts."""
    return [x for x in pytree.tree_leaves(value) if isinstance(x, torch.Tensor)]


def first_sentence(error: BaseException) -> str:
    """PyTorch's errors go on for pages."""
    return str(error).strip().partition("\n")[0].partition(". ")[0]


def _parameters(module: Any) -> dict[str, bool]:
    """The named parameters of `forward`, and whether each is required. Sequential has one."""
    if isinstance(module, torch.jit.ScriptModule):
        method: Any = module.forward
        return {x.name: not x.has_default_value() for x in method.schema.arguments[1:]}
    return {
        x.name: x.default is x.empty
        for x in inspect.signature(module.forward).parameters.values()
        if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)
    }


def _keyword_only(module: Any) -> list[str]:
    if isinstance(module, torch.jit.ScriptModule):
        return []
    found = inspect.signature(module.forward).parameters.values()
    return [x.name for x in found if x.kind == x.KEYWORD_ONLY]


def _layouts(
    names: list[str], keyed: list[str], parameters: Mapping[str, bool]
) -> Iterator[_Layout]:
    """By keyword where the names are the module's own; else in order, grouped if too many."""
    keywords, by_name = {name: name for name in keyed}, {name: name for name in names}
    if set(names) == set(leading := list(parameters)[: len(names)]):
        yield _Layout(leading, keywords)
        return
    required = [name for name, needed in parameters.items() if needed and name not in keyed]
    if set(required) <= set(names) <= set(parameters):
        yield _Layout((), by_name | keywords)
        return
    plain = [_Layout(names, keywords), _Layout((), by_name | keywords)]
    if len(names) <= len(parameters) or not parameters:
        yield from plain
    counts = range(max(len(required), 1), max(len(parameters), 1) + 1)
    cuts = (cut for count in counts for cut in combinations(range(1, len(names)), count - 1))
    for cut in islice(cuts, _MOST_GROUPINGS):
        groups = [names[start:end] for start, end in pairwise((0, *cut, len(names)))]
        for pack in (list, lambda group: {name: name for name in group}):
            yield _Layout([pack(x) if x[1:] or not cut else x[0] for x in groups], keywords)
    if len(names) > len(parameters) > 0:  # for *args or **kwargs
        yield from plain


def _typings(count: int, real: torch.dtype) -> Iterator[tuple[torch.dtype, ...]]:
    """All floats, all indices, then ever more indices and masks among floats."""

    def mixed() -> Iterator[tuple[torch.dtype, ...]]:
        for others in range(1, count + 1):
            for dtypes in product((torch.int64, torch.bool), repeat=others):
                for places in combinations(range(count), others):
                    chosen = dict(zip(places, dtypes, strict=True))
                    yield tuple(chosen.get(place, real) for place in range(count))

    alike = [(dtype,) * count for dtype in (real, torch.float32, torch.int64)]
    return iter(dict.fromkeys([*alike, *islice(mixed(), _MOST_TYPINGS)]))
