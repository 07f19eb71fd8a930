"""The PyTorch functions that a recording knows, by what it does with a call to each."""

from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import torch
from torch.nn import functional

from latpred.formats.torch.layer_rules import LAYER_RULES
from latpred.formats.torch.tensor_rules import TENSOR_RULES

Function = Callable[..., Any]
_OWNERS = {"F": functional, "Tensor": torch.Tensor, "torch": torch}


def _named(names: str, suffix: str = "") -> Iterator[Any]:
    """A property reaches a `TorchFunctionMode` as its getter."""
    for name in names.split():
        owner, _, own = name.rpartition(".")
        for space in [_OWNERS[owner]] if owner else _OWNERS.values():
            found = getattr(space, own + suffix, None)
            if callable(found := found if callable(found) else getattr(found, "__get__", None)):
                yield found


def _opened(function: Any) -> Function:
    """A copy that runs its body, where the function would hand the whole call to the recorder."""
    names = function.__globals__ | {"has_torch_function": lambda _: False}
    return FunctionType(function.__code__, names, argdefs=function.__defaults__)


_ROWS = TENSOR_RULES | LAYER_RULES
_IN_PLACE_RULES = {f: rule for names, rule in _ROWS.items() for f in _named(names, "_")}
RULES = _IN_PLACE_RULES | {f: rule for names, rule in _ROWS.items() for f in _named(names)}
IN_PLACE = {
    *_IN_PLACE_RULES,
    *_named("__iadd__ __isub__ __imul__ __itruediv__ __setitem__ fill_ zero_ triu_ tril_"),
}
# Their result may share its storage with their first argument, so a write to one changes both.
VIEWS = set(
    _named(
        "__getitem__ view reshape flatten unflatten permute transpose squeeze unsqueeze expand "
        "expand_as split chunk unbind detach contiguous to type_as Tensor.float Tensor.long "
        "F.dropout F.dropout1d F.dropout2d"
    )
)
# The exporter may carry a write to their result over to their argument.
INDEXING = set(_named("__getitem__"))
ASSIGNMENTS = set(_named("__setitem__ copy_"))
# They are followed call by call.
COMPOSITES = {f: _opened(f) for f in _named("F.multi_head_attention_forward")}
# They need no values, so a stand-in answers for itself.
SIZES = set(_named("shape size numel"))
QUESTIONS = {
    *SIZES,
    *_named(
        "dim ndim __len__ Tensor.dtype device Tensor.layout requires_grad is_cuda "
        "is_cpu is_meta is_nested is_sparse is_quantized is_floating_point is_complex __hash__ "
        "_assert"
    ),
    torch._C._set_grad_enabled,
}
# Their result takes no more than a type and a shape from the last tensor among their arguments.
LIKES = set(
    _named("zeros_like ones_like full_like new_zeros new_ones new_full type_as expand_as to")
)
# They are run on constants, as a runtime would on loading. None is random, or writes unasked.
FOLDABLE = (RULES.keys() - IN_PLACE) | LIKES
FOLDABLE |= set(
    _named(
        "torch.tensor arange linspace zeros ones full eye meshgrid triu tril repeat t T "
        "mT data Tensor.bool Tensor.int where gather index_select cumsum outer narrow flip var std "
        "max min all any le ge __le__ __ge__ __and__ __or__ __rtruediv__ __rpow__ __floordiv__ "
        "floor_divide remainder __mod__ __rmod__ __rfloordiv__ item tolist __bool__ "
        "__int__ __float__ __index__"
    )
)
