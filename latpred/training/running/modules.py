"""The module to train, from whatever the user calls a model."""

from copy import deepcopy
from typing import Any

from torch import nn

from latpred.agent.runtimes.torch.network import TorchNetwork
from latpred.errors import ModelError
from latpred.formats.options import InputOptions
from latpred.formats.torch.program import torch_program
from latpred.graph.structure import Graph
from latpred.loading.factories import is_factory, made_by
from latpred.loading.models import load_model
from latpred.zoo.names import PREFIX


def module_of(model: Any, batch: int) -> tuple[str, nn.Module, Graph | None]:
    """A model's name, a module that latpred may change, and any graph that it was built from."""
    graph = None
    if isinstance(model, nn.Module):
        name, module = type(model).__name__, deepcopy(model).cpu()
    elif is_factory(model):
        name, module = model, made_by(model).cpu()
    elif isinstance(model, Graph) or (isinstance(model, str) and model.lower().startswith(PREFIX)):
        loaded = load_model(model, InputOptions(training_batch=batch))
        name, graph = loaded.name, loaded.graph
        if len(graph.inputs) != 1:
            raise ModelError(f"{name} has several inputs. Give a model with one.")
        module = TorchNetwork(torch_program(graph))
    else:
        raise ModelError(
            f"{model!s:.200} cannot be trained. Give a zoo name such as zoo:lenet, or "
            "package.module:factory for a function that makes your torch.nn.Module."
        )
    if not any(weight.requires_grad for weight in module.parameters()):
        raise ModelError(f"{name} has no weights to train. Give it some, or unfreeze them.")
    return name, module.train(), graph
