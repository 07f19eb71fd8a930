"""The module of the user's network that a layer came from, as far as its file tells."""

import re
from collections.abc import Sequence
from functools import lru_cache

from latpred.graph.structure import Layer

_PARAMETER = re.compile(r"([\w.]+)\.(?:weight|bias)\w*")
_CLASS_AND_NAME = re.compile(r"(?:\w+\.)+[A-Z][^\W_]*(?:_(\w+))?")


def module_of(layer: Layer) -> str | None:
    """Such as PyTorch's `layer1.0.conv2`, or TensorFlow's `MobilenetV2/expanded_conv_5`."""
    if layer.scope:
        return layer.scope
    name = layer.name
    if ("/" in name or ";" in name) and (module := _from_name(name)):
        return module
    # An exporter's optimiser drops the scope of a layer that it fuses, but not its weights' names.
    for weight in layer.weights:
        if "." in weight.name and (found := _PARAMETER.fullmatch(weight.name)):
            return found[1]
    return None


def module_of_fused(main: Layer | None, layers: Sequence[Layer]) -> str | None:
    """That of a kernel's main layer, or else of the first of its layers that has one."""
    if main is not None and (module := module_of(main)):
        return module
    for layer in layers:
        if layer is not main and (module := module_of(layer)):
            return module
    return None


@lru_cache(maxsize=4096)  # exports of one family repeat their names
def _from_name(whole: str) -> str:
    # TFLite names a fused layer after all its parts, the last one first.
    name, is_fused, _ = whole.partition(";")
    *scopes, last = name.split("/")
    if "" in scopes:  # TorchScript's names begin with a slash, also inside a branch
        return _from_torchscript(scopes[scopes.index("") + 1 :])
    if is_fused and all(parts := [_CLASS_AND_NAME.fullmatch(x) for x in (*scopes, last)]):
        return ".".join(part[1] for part in parts[1:] if part and part[1])  # ai-edge-torch's
    return "/".join(scopes)


def _from_torchscript(scopes: list[str]) -> str:
    """A numbered child repeats its container's name, as in `/layer1/layer1.0/conv2/Conv`."""
    path: list[str] = []
    for scope in scopes:
        if path and scope.startswith(f"{path[-1]}."):
            path.pop()
        path.append(scope)
    return ".".join(path)
