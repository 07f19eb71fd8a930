"""The module of the user's network that a layer came from, as far as its file tells."""

import re

from latpred.graph.structure import Layer

_PARAMETER = re.compile(r"([\w.]+)\.(?:weight|bias)\w*")
_CLASS_AND_NAME = re.compile(r"(?:\w+\.)+[A-Z][^\W_]*(?:_(\w+))?")


def module_of(layer: Layer) -> str | None:
    """Such as PyTorch's `layer1.0.conv2`, or TensorFlow's `MobilenetV2/expanded_conv_5`."""
    if layer.scope:
        return layer.scope
    # TFLite names a fused layer after all its parts, the last one first.
    name, is_fused, _ = layer.name.partition(";")
    *scopes, last = name.split("/")
    if "" in scopes:  # TorchScript's names begin with a slash, also inside a branch
        module = _from_torchscript(scopes[scopes.index("") + 1 :])
    elif is_fused and all(parts := [_CLASS_AND_NAME.fullmatch(x) for x in (*scopes, last)]):
        module = ".".join(part[1] for part in parts[1:] if part and part[1])  # ai-edge-torch's
    else:
        module = "/".join(scopes)
    # An exporter's optimiser drops the scope of a layer that it fuses, but not its weights' names.
    owners = (found[1] for x in layer.weights if (found := _PARAMETER.fullmatch(x.name)))
    return module or next(owners, None)


def _from_torchscript(scopes: list[str]) -> str:
    """A numbered child repeats its container's name, as in `/layer1/layer1.0/conv2/Conv`."""
    path: list[str] = []
    for scope in scopes:
        if path and scope.startswith(f"{path[-1]}."):
            path.pop()
        path.append(scope)
    return ".".join(path)
