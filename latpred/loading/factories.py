"""A PyTorch module that the user names as `package.module:factory`."""

import importlib
import os
import re
import sys
from functools import reduce
from pathlib import Path
from typing import Any

from latpred.errors import ModelError, UsageError, quoting
from latpred.zoo.names import PREFIX

_NAME = r"[^\W\d]\w*(\.[^\W\d]\w*)*"


def require_torch(*more: str) -> None:
    """Raise a UsageError that names the extra, unless PyTorch can be imported."""
    try:
        for name in ("torch", *more):
            importlib.import_module(name)
    except ImportError as error:
        raise UsageError(
            f"This needs PyTorch ({error}). Run: pip install 'latpred[train]'"
        ) from None


def is_factory(name: object) -> bool:
    """Whether a model is given as `package.module:factory`."""
    if not isinstance(name, str) or name.lower().startswith(PREFIX):
        return False
    return bool(re.fullmatch(f"{_NAME}:{_NAME}", name[:1000])) and not os.path.exists(name)  # noqa: PTH110


def made_by(name: str) -> Any:
    """The module that a factory makes. Its package may be in the working folder."""
    require_torch()
    module_name, _, attribute = name.partition(":")
    sys.path.append(folder := str(Path.cwd()))
    try:
        found = reduce(getattr, attribute.split("."), importlib.import_module(module_name))
        kind = sys.modules["torch"].nn.Module
        module = found if isinstance(found, kind) else found()  # type: ignore[operator]
    except Exception as error:  # the user's own code may raise anything
        raise ModelError(
            quoting(
                f"{name}: It cannot be made. Name a function or class without arguments, in a "
                "module that Python can import from here.",
                "Python",
                error,
            )
        ) from error
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]
    if not isinstance(module, kind):
        raise ModelError(f"{name} gives a {type(module).__name__}. Return a torch.nn.Module.")
    return module
