"""The zoo's names and options, and the graph that a name such as `zoo:resnet,depth=50` means."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from latpred.errors import ModelError, suggest
from latpred.graph.builder import GraphBuilder
from latpred.graph.precision import EIGHT_BIT
from latpred.graph.structure import Graph, Tensor
from latpred.lowering.integer_decomposition import decompose_integers
from latpred.lowering.quantising import quantised
from latpred.lowering.rewriting import as_original
from latpred.zoo import mobile_networks as mobile
from latpred.zoo import plain_networks as plain
from latpred.zoo.decoders import WEIGHT_BITS, DecoderConfig
from latpred.zoo.language_models import LANGUAGE_MODELS
from latpred.zoo.transformers import bert, vit

PREFIX = "zoo:"
Option = int | float | str

_COMMON: dict[str, Option] = {"width": 1.0, "resolution": 224, "classes": 1000, "batch": 1}
_COMMON["precision"] = "float32"
_CHOICES: dict[str, Collection[Option]] = {"depth": plain.RESNET_BLOCKS, "size": mobile.V3_BLOCKS}
_CHOICES["precision"] = ("float32", *EIGHT_BIT)
_LARGEST = {"width": 64, "resolution": 16384, "classes": 10**7, "batch": 65536}
_LARGEST |= {"tokens": 65536, "layers": 1000, "patch": 64}


@dataclass(frozen=True)
class Architecture:
    build: Callable[..., Tensor]
    own_options: Mapping[str, Option] = field(default_factory=dict)
    input_channels: int = 3  # none for a model of text, whose input is `tokens` indices

    @property
    def options(self) -> dict[str, Option]:
        options = {**_COMMON, **self.own_options}
        return {k: v for k, v in options.items() if k != "resolution" or self.input_channels}


ARCHITECTURES = {
    "alexnet": Architecture(plain.alexnet),
    "bert": Architecture(bert, {"tokens": 128, "classes": 2, "layers": 12}, input_channels=0),
    "lenet": Architecture(plain.lenet, {"resolution": 28, "classes": 10}, input_channels=1),
    "mobilenet_v1": Architecture(mobile.mobilenet_v1),
    "mobilenet_v2": Architecture(mobile.mobilenet_v2),
    "mobilenet_v3": Architecture(mobile.mobilenet_v3, {"size": "large"}),
    "mobilenet_v3_large": Architecture(partial(mobile.mobilenet_v3, size="large")),
    "mobilenet_v3_small": Architecture(partial(mobile.mobilenet_v3, size="small")),
    "resnet": Architecture(plain.resnet, {"depth": 18}),
    "resnet18": Architecture(partial(plain.resnet, depth=18)),
    "resnet34": Architecture(partial(plain.resnet, depth=34)),
    "resnet50": Architecture(partial(plain.resnet, depth=50)),
    "shufflenet_v2": Architecture(mobile.shufflenet_v2),
    "squeezenet": Architecture(plain.squeezenet),
    "vgg16": Architecture(plain.vgg16),
    "vit": Architecture(vit, {"layers": 12, "patch": 16}),
    "yolov2": Architecture(plain.yolov2, {"resolution": 416, "classes": 20}),
}


def zoo_options() -> dict[str, dict[str, Option]]:
    """Each name, with its options and their defaults."""
    options = {name: architecture.options for name, architecture in ARCHITECTURES.items()}
    for name, sizes in LANGUAGE_MODELS.items():
        options[name] = {"size": next(iter(sizes)), "precision": "float32"}
    return dict(sorted(options.items()))


def zoo_decoder(spec: str) -> tuple[DecoderConfig, str | None] | None:
    """A built-in language model and the precision in its name, or None for any other model."""
    name, given = _parse(spec)
    if (sizes := LANGUAGE_MODELS.get(name)) is None:
        return None
    config = sizes[str(given.get("size", next(iter(sizes))))]
    return config, str(given["precision"]) if "precision" in given else None


def _parse(spec: str) -> tuple[str, dict[str, Option]]:
    """The name, and the options that follow it."""
    name, *settings = (part.strip() for part in spec.lower().removeprefix(PREFIX).split(","))
    if (options := (known := zoo_options()).get(name)) is None:
        raise ModelError(f"The zoo has no model '{name}'. {suggest(name, known)}")
    choices = _CHOICES
    if name in LANGUAGE_MODELS:
        choices = {"size": LANGUAGE_MODELS[name], "precision": WEIGHT_BITS}
    given = {}
    for setting in filter(None, settings):
        key, _, text = (part.strip() for part in setting.partition("="))
        if key not in options:
            raise ModelError(f"{name} has no option '{key}'. {suggest(key, options)}")
        given[key] = _parse_option(key, text, type(options[key]), choices.get(key))
    return name, given


def build_zoo_model(spec: str) -> Graph:
    """One of `ARCHITECTURES`. Raises `ModelError` for an unknown name or setting."""
    name, given = _parse(spec)
    architecture = ARCHITECTURES[name]
    options: dict[str, Any] = architecture.options | given
    builder, batch, precision = GraphBuilder(spec), options.pop("batch"), options.pop("precision")
    if architecture.input_channels:
        x = builder.input((batch, architecture.input_channels, *[options.pop("resolution")] * 2))
    else:
        x = builder.input((batch, options.pop("tokens")), "int64")
    graph = builder.build(architecture.build(builder, x, **options))
    if precision == "float32":
        return graph
    return as_original(decompose_integers(quantised(graph, precision)))


def _parse_option(key: str, text: str, kind: type, allowed: Collection[Option] | None) -> Option:
    if allowed is not None:
        choices = {str(choice): choice for choice in allowed}
        if text not in choices:
            raise ModelError(f"{key} cannot be '{text}'. Choose from: {', '.join(choices)}.")
        return choices[text]
    try:
        number: float = kind(text)
    except ValueError:
        number = 0
    if not 0 < number <= _LARGEST[key]:
        wanted = "a whole number" if kind is int else "a number"
        raise ModelError(f"{key} cannot be '{text}'. Give {wanted} above 0, up to {_LARGEST[key]}.")
    return number
