"""Running a user's module without changing it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch


def is_lazy(module: Any) -> bool:
    """Whether it would become another module on its first run."""
    return any(
        torch.nn.parameter.is_lazy(x)
        for part in module.modules()
        for x in (*part._parameters.values(), *part._buffers.values())
    )


def is_compiled(part: Any) -> bool:
    """Whether this module's calls are made out of Python's sight. Its children do not count."""
    is_wrapped = "_orig_mod" in part._modules or part._compiled_call_impl is not None
    return is_wrapped or isinstance(part, torch.jit.ScriptModule)


@contextmanager
def borrowed(module: Any, trains: bool) -> Iterator[None]:
    """Whatever running it does to its modes and attributes is undone."""
    modes = {part: part.training for part in module.modules()}
    states = {part: vars(part).copy() for part in modes}
    try:
        for part, state in states.items():
            vars(part).update({k: x.copy() for k, x in state.items() if type(x) in (list, dict)})
        _set_mode(module, trains)
        yield
    finally:
        _set_mode(module, modes[module])  # its own `train` may do more, such as merge weights
        for part, state in states.items():
            vars(part).clear()
            vars(part).update(state)
            if part.training != modes[part]:  # a scripted module keeps it elsewhere
                part.training = modes[part]


def _set_mode(module: Any, trains: bool) -> None:
    with suppress(NotImplementedError):  # the module of an exported program has one mode
        module.train(trains)
