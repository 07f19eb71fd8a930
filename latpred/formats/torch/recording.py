"""Reads a module by running it on tensors that have no storage, and recording its calls.

It gives the graph of the file that the tracing exporter would write, or else nothing.
"""

import inspect
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any
from unittest.mock import patch

import torch
import torch.utils._pytree as pytree
from torch.overrides import TorchFunctionMode

from latpred.formats.options import InputOptions
from latpred.formats.torch.arguments import Call, possible_calls, tensors_in
from latpred.formats.torch.borrowing import borrowed, is_compiled, is_lazy
from latpred.formats.torch.functions import (
    COMPOSITES,
    FOLDABLE,
    IN_PLACE,
    INDEXING,
    LIKES,
    QUESTIONS,
    RULES,
    SIZES,
    VIEWS,
    Function,
)
from latpred.formats.torch.tape import Tape, UnsureError, WrongTypeError, require
from latpred.formats.torch.tensor_rules import DTYPES
from latpred.graph.assembler import MAX_VALUE_ELEMENTS
from latpred.graph.structure import Graph, Tensor

_TORCH_DTYPES = {name: dtype for dtype, name in DTYPES.items()}
_MODULE_CALL = torch.nn.Module.__call__.__code__
_CUSTOM_CALL = torch.autograd.Function.apply.__code__  # which may bring its own way to export
_OWN_NAME = re.compile(r"[^.]*(\.\d+)*$")  # a numbered child keeps its container's name
_WRITING_KEYWORDS = ("inplace", "training", "max_norm", "use_input_stats")
_SAMPLE_VALUES, _TINY = 64, 1e-18  # the product of two such weights may be a denormal
_ONE_AT_A_TIME = threading.RLock()


def record_module(module: Any, options: InputOptions) -> Graph | None:
    """The module's graph, or None if only an export can tell, or can say what is wrong."""
    if not isinstance(module, torch.nn.Module) or options.training_batch or options.values:
        return None
    paths = {part: path for path, part in module.named_modules()}
    if any(map(is_compiled, paths)) or is_lazy(module):
        return None
    try:
        with _ONE_AT_A_TIME, borrowed(module, trains=False), _as_if_exporting(), torch.no_grad():
            for call in possible_calls(module, options, _unfilled, first_layout_only=True):
                require(call.is_flat)
                try:
                    return _CallRecorder(paths).graph_of(module, call)
                except WrongTypeError:
                    continue
    except Exception:  # the module's own code may raise anything
        return None
    return None


def _defaults(module: Any, given: int) -> list[Any]:
    """Tracing passes them in order, which some modules refuse, and numbers as further inputs.

    That does for a switch, unless attention gets it.
    """
    parameters = list(inspect.signature(module.forward).parameters.values())[given:]
    for x in parameters:
        require(type(x.default) not in (int, float, *([bool] if "causal" in x.name else ())))
    return [x.default for x in parameters if x.default is not x.empty]


def _unfilled(shape: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.empty((), dtype=dtype, device=device).expand(tuple(shape))


@contextmanager
def _as_if_exporting() -> Iterator[None]:
    """Some modules ask, and then take another path. Other threads get the true answer."""
    thread = threading.get_ident()

    def here_or(ask: Callable[[], bool]) -> Callable[[], bool]:
        return lambda: threading.get_ident() == thread or ask()

    with ExitStack() as stack:
        for owner, name in ((torch._C, "_is_tracing"), (torch.onnx, "is_in_onnx_export")):
            stack.enter_context(patch.object(owner, name, here_or(getattr(owner, name))))
        yield


class _StandIn(torch.Tensor):
    """An activation, with a shape and a type but no storage."""

    recorded: Tensor | None  # None once it was changed through a view, which no layer shows
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, *args: Any, **kwargs: Any) -> Any:
        raise UnsureError  # compiled code has got past the recorder


class _CallRecorder(TorchFunctionMode):
    def __init__(self, paths: Mapping[Any, str]) -> None:
        self._paths, self._tape = paths, Tape()
        self._device = torch.device("cpu")
        self._names = {
            id(tensor): f"{path}.{name}" if path else name
            for part, path in paths.items()
            for name, tensor in (part._parameters | part._buffers).items()
        }
        self._constants: dict[torch.Tensor, Tensor] = {}
        self._scratch: set[torch.Tensor] = set()  # constants that this run made, and may change
        self._viewed: set[torch.Tensor] = set()  # constants that share their storage with another
        self._overwritten: dict[torch.Tensor, _StandIn] = {}  # constants that became activations
        self._indexed: set[Tensor] = set()
        self._aliases: dict[int, list[_StandIn]] = {}  # by id, all that would share one's storage
        self._places: dict[FrameType, tuple[str, str]] = {}
        self._failure: Exception | None = None

    def graph_of(self, module: Any, call: Call) -> Graph:
        self._device = call.args[0].device
        inputs = [
            self._stand_in(self._tape.assembler.add_input(name, tuple(x.shape), DTYPES[x.dtype]))
            for name, x in zip(call.names, call.args, strict=True)
        ]
        inputs += _defaults(module, len(inputs))
        try:
            with self:
                result = module(*inputs)
        finally:
            self._places.clear()
        if self._failure is not None:  # the module has caught it
            raise self._failure
        require(not self._has_tiny_weights())
        outputs = [_current(x) for x in pytree.tree_leaves(result) if x is not None]
        return self._tape.finish(type(module).__name__, outputs)

    def __torch_function__(
        self, func: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in QUESTIONS:
            self._tape.gave_sizes |= func in SIZES
            return func(*args, **kwargs)
        try:
            if func in COMPOSITES:
                with self:
                    return COMPOSITES[func](*args, **kwargs)
            require("out" not in kwargs and not torch.is_autocast_enabled("cpu"))
            if func in LIKES and isinstance(args[-1] if args[1:] else None, _StandIn):
                args = (*args[:-1], self._like(args[-1]))
            if not _has_stand_in((*args, *kwargs.values())):
                return self._fold(func, args, kwargs)
            if func in LIKES and func not in RULES:
                return self._fold(func, (self._like(args[0]), *args[1:]), kwargs)
            return self._record(func, args, kwargs)
        except Exception as error:
            self._failure = self._failure or error
            raise

    def _record(self, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        tape, rule = self._tape, RULES[func]
        tape.prefix, tape.scope = self._place(inspect.currentframe())
        given = self._read(args)
        named = {name: self._read(value) for name, value in kwargs.items()}
        if func in IN_PLACE or kwargs.get("inplace"):
            result = rule(tape, *given, **named)
            require(result.shape == given[0].shape and given[0] not in self._indexed)
            tape.overwritten.update((given[0], result))
            return self._overwrite(args[0], result)
        result = tape.once(rule, *given, **named)
        if func in INDEXING:
            self._indexed.add(result)
        is_several = isinstance(result, tuple)
        made = tuple(map(self._stand_in, result)) if is_several else (self._stand_in(result),)
        if func in VIEWS and type(source := args[0] if args else None) is _StandIn:
            self._note_aliases(source, [x for x in made if x.dtype == source.dtype])
        return made if is_several else made[0]

    def _note_aliases(self, source: _StandIn, views: Sequence[_StandIn]) -> None:
        aliases = self._aliases.setdefault(id(source), [source])
        aliases += views
        self._aliases.update(dict.fromkeys(map(id, views), aliases))

    def _overwrite(self, target: torch.Tensor, result: Tensor) -> _StandIn:
        if not isinstance(target, _StandIn):  # as in `zeros.masked_fill_(mask, 1)`
            require(target in self._scratch and target not in self._viewed)
            self._scratch.remove(target)
            made = self._overwritten[target] = self._stand_in(result)
            return made
        for alias in self._aliases.get(id(target), ()):
            alias.recorded = None
        target.recorded = result
        return target

    def _fold(self, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        """Run a call on constants, unless it could change one that is not this run's own."""
        given = tensors_in((args, kwargs))
        require(self._overwritten.keys().isdisjoint(given))
        if func in IN_PLACE:
            base = args[0] if args[0]._base is None else args[0]._base
            require(base in self._scratch and base not in self._constants)
            return func(*args, **kwargs)
        require(func in FOLDABLE and not any(map(kwargs.get, _WRITING_KEYWORDS)))
        result = func(*args, **kwargs)
        for made in tensors_in(result):
            shared = [x for x in given if x.untyped_storage() is made.untyped_storage()]
            self._viewed.update(x for x in shared if x is not made)
            if not shared:
                self._scratch.add(made)
        return result

    def _read(self, value: Any) -> Any:
        """An argument, with the graph's tensors in place of PyTorch's."""
        if type(value) is _StandIn:
            return _current(value)
        if isinstance(value, (tuple, list)):
            return (list if isinstance(value, list) else tuple)([self._read(x) for x in value])
        if not isinstance(value, torch.Tensor):
            return value
        if value in self._overwritten:
            return _current(self._overwritten[value])
        if (found := self._constants.get(value)) is None:
            found = self._constants[value] = self._constant(value)
        return found

    def _constant(self, real: torch.Tensor) -> Tensor:
        require(type(real) in (torch.Tensor, torch.nn.Parameter) and real.layout is torch.strided)
        # Single numbers and indices can decide how a layer runs.
        matters = real.numel() <= (1 if real.is_floating_point() else MAX_VALUE_ELEMENTS)
        value = real.numpy(force=True).copy() if matters and not real.is_meta else None
        name = self._names.get(id(real)) or self._tape.unique("constant")
        tensor = Tensor(name, tuple(real.shape), DTYPES[real.dtype], True, value)
        if id(real) in self._names:
            self._tape.stored.add(tensor)
        return tensor

    def _stand_in(self, tensor: Tensor) -> _StandIn:
        require(tensor.elements)
        made: _StandIn = torch.Tensor._make_wrapper_subclass(
            _StandIn, tensor.shape, dtype=_TORCH_DTYPES[tensor.dtype], device=self._device
        )
        made.recorded = tensor
        return made

    def _like(self, x: torch.Tensor) -> torch.Tensor:
        return _unfilled(x.shape, x.dtype, self._device)

    def _place(self, frame: FrameType | None) -> tuple[str, str]:
        """The running module's prefix for layer names, and its path. Hooks would be slower."""
        while frame is not None and frame.f_code is not _MODULE_CALL:
            require(frame.f_code is not _CUSTOM_CALL)
            frame = frame.f_back
        assert frame is not None
        if frame not in self._places:
            path = self._paths.get(frame.f_locals["self"])
            prefix, outer = ("", "") if path == "" else self._place(frame.f_back)
            if path and (own := _OWN_NAME.search(path)):
                prefix = self._tape.unique(f"{prefix}/{own[0]}")
            self._places[frame] = prefix, path or outer
        return self._places[frame]

    def _has_tiny_weights(self) -> bool:
        """By the first values of each. The export then shows whether to warn of denormals."""
        samples = [
            real.as_strided((min(tensor.elements, _SAMPLE_VALUES),), (1,))
            for real, tensor in self._constants.items()
            if isinstance(real, torch.nn.Parameter) and not real.is_meta
        ]
        sizes = torch.cat(samples or [torch.zeros(1)]).abs()
        return bool(((sizes > 0) & (sizes < _TINY)).any())


def _current(x: _StandIn) -> Tensor:
    if x.recorded is None:
        raise UnsureError
    return x.recorded


def _has_stand_in(value: Any) -> bool:
    if isinstance(value, (tuple, list)):
        return any(map(_has_stand_in, value))
    return type(value) is _StandIn
