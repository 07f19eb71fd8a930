"""Finds the writes that tracing loses: those to a tensor whose storage is then read as another."""

from contextlib import suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from latpred.formats.torch.arguments import Call, tensors_in
from latpred.formats.torch.borrowing import is_compiled
from latpred.formats.torch.functions import ASSIGNMENTS, INDEXING, QUESTIONS, Function


def writes_through_view(module: Any, call: Call) -> bool:
    """Run the module to see whether it does, as in `y.chunk(2)[0].relu_()` before a use of `y`."""
    if any(map(is_compiled, module.modules())):
        return False
    watcher, result = _Watcher(), None
    with suppress(Exception), torch.no_grad(), watcher:  # its own code may refuse to be watched
        result = module(*call.args, **call.kwargs)
    return watcher.has_found or watcher.any_changed(tensors_in(result))


class _Watcher(TorchFunctionMode):
    """Tensors that share their storage also share `_version`, which counts the writes to it."""

    def __init__(self) -> None:
        self.has_found = False
        self._versions: Any = WeakTensorKeyDictionary()  # as the last call on each one left it
        self._indexed: Any = WeakTensorKeyDictionary()  # for `y[index]`, the `y`

    def any_changed(self, tensors: list[torch.Tensor]) -> bool:
        """Whether any was written to by a call that did not name it."""
        return any(self._versions[x] != x._version for x in tensors if x in self._versions)

    def __torch_function__(
        self, func: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in QUESTIONS:
            return func(*args, **kwargs or {})
        given = tensors_in((args, kwargs))
        if func in ASSIGNMENTS and given[-1] in self._indexed:  # it ends `y[index] += 1`
            self._note_sources(given[-1])
        self.has_found |= self.any_changed(given)
        result = func(*args, **kwargs or {})
        if func in INDEXING and result is not args[0]:
            self._indexed[result] = args[0]
        for x in (*given, *tensors_in(result)):
            self._note(x)
        if func in ASSIGNMENTS:  # tracing follows these back through any indexing
            self._note_sources(args[0])
        return result

    def _note(self, x: torch.Tensor) -> None:
        if not x.is_inference():  # such a tensor counts nothing
            self._versions[x] = x._version

    def _note_sources(self, x: torch.Tensor) -> None:
        while x in self._indexed:
            self._note(x := self._indexed[x])
