"""Loads a path, a zoo name, a model in memory or a built graph."""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from latpred.errors import ModelError, cause_of
from latpred.formats.model_folders import (
    GENAI_CONFIG,
    ExportSettings,
    export_settings,
    folder_of,
    hub_config_in,
    is_hub_config,
    model_file_in,
)
from latpred.formats.nnmeter.reader import read_nnmeter
from latpred.formats.onnx.overridable import OverridableGraph
from latpred.formats.options import InputOptions
from latpred.formats.recognition import recognise
from latpred.formats.table import FORMATS, Format, Original
from latpred.graph.assembler import MALFORMED_MODEL_ERRORS
from latpred.graph.decoding import NoDecoderError
from latpred.graph.serial import graph_to_data
from latpred.graph.structure import Graph
from latpred.loading.built_decoders import BuiltDecoder
from latpred.loading.factories import is_factory, made_by
from latpred.loading.token_counts import with_token_counts
from latpred.lowering.conversion import lower
from latpred.lowering.training_form import training_form
from latpred.zoo.names import PREFIX, build_zoo_model, zoo_decoder

if TYPE_CHECKING:
    from onnx import ModelProto

_USE_TOKEN_FLAGS = (
    "With --shape, a language model is one plain run. For its tokens a second and its cache, give "
    "--prompt-tokens and --context-tokens in place of --shape."
)


class TorchModule(Protocol):
    def named_parameters(self) -> Any: ...


ModelLike: TypeAlias = (
    "TorchModule | str | os.PathLike[str] | Graph | ModelProto | Mapping[str, Any]"
)


@dataclass(frozen=True)
class Model:
    """A graph, and the original that a runtime should run. Without one, the graph is run."""

    name: str
    graph: Graph
    original: "Original | None" = None
    format: Format | None = None  # the original's; a graph without one suits any runtime
    options: InputOptions = field(default_factory=InputOptions)  # with which it was read
    # A decoder's graph for any counts of new and past tokens. See `loading.decoders`.
    steps: Callable[[int, int], Graph] | None = None
    folder: Path | None = None  # of a decoder's file, where its tokenizer would be

    def in_format(self, wanted: Format) -> "Model":
        """The model as a runtime that reads this format would get it."""
        try:
            graph = lower(self.graph, FORMATS[wanted].dialect)
        except MALFORMED_MODEL_ERRORS as error:
            raise ModelError(
                f"{self.name}: It cannot be lowered to {FORMATS[wanted].name} "
                f"({cause_of(error, 'a layer has no form there')}). Convert the file yourself, "
                "or choose its own runtime with --runtime."
            ) from error
        if graph is self.graph:
            return self
        if self.format is not None:
            note = (
                f"The {FORMATS[self.format].name} model was lowered to {FORMATS[wanted].name} as "
                "a converter would. Your converter's result may differ, so prefer its file."
            )
            graph = replace(graph, assumptions=(*graph.assumptions, note))
        return Model(self.name, graph)

    def for_runtime(self, runtime: str) -> "Model":
        """The model as that runtime sees it. If it cannot open the original, the graph is run."""
        if runtime == "onnxruntime" and isinstance(self.graph, OverridableGraph):
            return replace(self, graph=self.graph.with_weights_as_inputs())
        return self.runnable_on(runtime)

    def as_staged(self) -> "Model":
        """The model as the files of its stages have it."""
        if isinstance(self.graph, OverridableGraph):
            return replace(self, graph=self.graph.with_constant_weights())
        return self

    def cautions_after_run(self, runtime: str) -> tuple[str, ...]:
        """Its graph's, and those for which all weights have to be read."""
        from latpred.formats.onnx.reader import weight_cautions

        found = self.for_runtime(runtime).graph.cautions
        if self.format != "onnx" or self.original is None:
            return found
        # Other runtimes flush denormals, and take listed weights for constants.
        own = (*found, *weight_cautions(self.original)) if runtime == "onnxruntime" else ()
        return tuple(dict.fromkeys(own))

    def runnable_on(self, runtime: str) -> "Model":
        """The model, without its original if the runtime cannot open that."""
        if self.format is None:
            return self
        row = FORMATS[self.format]
        lacks_weights = row.needs_companions and not self.companion_files()
        lacks_weights |= isinstance(self.original, Path) and not row.holds_weights(self.original)
        if lacks_weights or row.only_runtime not in (None, runtime):
            return Model(self.name, self.graph)
        return self

    def companion_files(self) -> list[str]:
        """The files of external weights, relative to the model's folder."""
        if self.format is None or not isinstance(self.original, Path):
            return []
        return FORMATS[self.format].companion_files(self.original)

    def sha256(self) -> str:
        if isinstance(self.original, Path):
            with self.original.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        if self.original is not None:
            return hashlib.sha256(self.original.SerializeToString()).hexdigest()
        structure = graph_to_data(self.graph) | {"name": ""}
        return hashlib.sha256(json.dumps(structure, default=str).encode()).hexdigest()


def load_model(model: ModelLike, options: InputOptions | None = None) -> Model:
    """Read or build a model's graph.

    Raises:
        ModelError: It is no model, or cannot be read.
    """
    options = options or InputOptions()
    if (batch := options.training_batch) is None:
        loaded = _load(model, options)
        if options.signature is not None and loaded.format != "tflite":
            raise ModelError(f"{loaded.name}: Leave out --signature: only a TFLite file has one.")
        if loaded.steps is not None:
            return loaded
        if options.token_flags:
            if options.must_apply:
                raise NoDecoderError(f"{loaded.name}: {no_decoder_among(options)}")
            options = replace(options, prompt_tokens=None, context_tokens=None)
        return loaded if loaded.options is options else replace(loaded, options=options)
    loaded = _load(made_by(str(model)) if is_factory(model) else model, options)
    name = str(model) if is_factory(model) else loaded.name
    try:
        return Model(name, training_form(loaded.graph, batch))
    except (ModelError, *MALFORMED_MODEL_ERRORS) as error:
        cause = cause_of(error, "Check that PyTorch can train this model.")
        raise ModelError(f"{name}: Its training step cannot be worked out. {cause}") from error


def no_decoder_among(options: InputOptions) -> str:
    return (
        f"Leave out {options.token_flags}, or name a language model: an ONNX decoder with a "
        "key-value cache, its folder, or its config.json."
    )


def _load(model: ModelLike, options: InputOptions) -> Model:
    if isinstance(model, Graph):
        return _built(model, options)
    if isinstance(model, Mapping) and is_hub_config(model):
        return _from_config("model", model, options)
    if isinstance(model, Mapping):
        return Model("model", read_nnmeter(model, "model", options))
    if not isinstance(model, str | os.PathLike):
        return _in_memory(model, options)
    name = os.fspath(model)
    try:
        if name.lower().startswith(PREFIX):
            if (found := zoo_decoder(name)) is not None:
                config, precision = found
                return _built_decoder(
                    BuiltDecoder(name, config, options.precision or precision), options
                )
            return _built(build_zoo_model(name), options)
        path = Path(os.path.expanduser(name))  # noqa: PTH111  (pathlib raises on `~nobody`)
        folder = path.parent if path.name == GENAI_CONFIG else path
        return _from_file(name, model_file_in(folder) or path, options)
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from error


def _from_file(name: str, path: Path, options: InputOptions) -> Model:
    row = FORMATS[file_format := recognise(path)]
    if file_format == "onnx":
        from latpred.formats.onnx.reader import skim_onnx_file, with_denormals_noted

        model = _from_onnx(name, skimmed := skim_onnx_file(path), path, options)
        graph = with_denormals_noted(model.graph, skimmed)
        return model if graph is model.graph else replace(model, graph=graph)
    if file_format == "nn-meter" and (config := hub_config_in(path)) is not None:  # both are JSON
        return replace(_from_config(name, config, options), folder=folder_of(path))
    graph = row.read(path, options)
    return Model(name, graph, path, file_format) if row.is_runnable else Model(name, graph)


def _from_onnx(name: str, proto: "ModelProto", path: Path | None, options: InputOptions) -> Model:
    """A decoder at its prompt, unless the user gives its shapes. Any other model as it is."""
    from latpred.formats.onnx.decoders import find_decoder
    from latpred.formats.onnx.reader import read_onnx

    own_name, folder = path.stem if path else name, folder_of(path) if path else None
    try:
        settings = export_settings(folder) if folder else ExportSettings()
        decoder, why_not = find_decoder(proto, own_name, settings), ""
    except NoDecoderError as error:
        if options.token_flags and options.must_apply:
            raise NoDecoderError(str(error) or no_decoder_among(options)) from None
        decoder, why_not = None, "" if options.shapes else str(error)
    is_shaped = decoder and not options.shapes.keys().isdisjoint(decoder.free_names)
    if decoder is None or options.training_batch or (is_shaped and not options.token_flags):
        hint = [_USE_TOKEN_FLAGS] if decoder and not options.training_batch else []
        try:
            graph = read_onnx(proto, own_name, options)
        except ModelError as error:
            if why_not or hint:
                raise ModelError(" ".join([why_not, str(error), *hint]).strip()) from error
            raise
        if hint:
            graph = replace(graph, assumptions=(*graph.assumptions, *hint))
        return Model(name, graph, path or proto, "onnx", options)
    model = _at_prompt(name, partial(decoder.read, options), decoder.step.most_tokens, options)
    return replace(model, original=path or proto, format="onnx", folder=folder)


def _from_config(name: str, settings: Mapping[str, Any], options: InputOptions) -> Model:
    from latpred.zoo.families import decoder_config

    return _built_decoder(BuiltDecoder(name, decoder_config(settings), options.precision), options)


def _built_decoder(decoder: BuiltDecoder, options: InputOptions) -> Model:
    """A language model without a file, at its prompt."""
    if options.training_batch:
        raise ModelError("A language model is built for inference only. Leave out --training.")
    model = _at_prompt(decoder.name, decoder, decoder.config.most_tokens, options)
    options.check_names([tensor.name for tensor in model.graph.inputs])
    notes = (*model.graph.assumptions, decoder.note)
    return replace(model, graph=replace(model.graph, assumptions=notes))


def _at_prompt(
    name: str, steps: Callable[[int, int], Graph], most_tokens: int | None, options: InputOptions
) -> Model:
    options, notes = with_token_counts(options, most_tokens)
    graph = steps(options.prompt_tokens or 1, 0)
    sizes = {tensor.name: tensor.shape for tensor in graph.inputs}
    for own, shape in options.shapes.items():
        if own in graph.dimension_names or tuple(shape) != sizes.get(own, tuple(shape)):
            raise ModelError(
                f"Leave out --shape for '{own}': the token counts set a decoder's shapes, for one "
                "conversation."
            )
    graph = replace(graph, assumptions=(*graph.assumptions, *notes))
    return Model(name, graph, options=options, steps=steps)


def _built(graph: Graph, options: InputOptions) -> Model:
    options.check_names([tensor.name for tensor in graph.inputs])
    for tensor in graph.inputs:
        if tensor.name in options.values or (
            tuple(options.shapes.get(tensor.name, tensor.shape)) != tensor.shape
        ):
            raise ModelError(
                f"The input of a built model is fixed at {list(tensor.shape)}. "
                "For a zoo model, use its options, as in zoo:resnet18,resolution=160,batch=2."
            )
    return Model(graph.name, graph, options=options)


def is_torch(model: object) -> bool:
    """Whoever has a module or an exported program has imported PyTorch already."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module | torch.export.ExportedProgram)


def _in_memory(model: object, options: InputOptions) -> Model:
    from onnx import ModelProto

    from latpred.formats.onnx.reader import read_onnx, with_denormals_noted

    if is_torch(model):
        from latpred.formats.torch.export import export_module
        from latpred.formats.torch.recording import record_module

        name = type(model).__name__
        if not options.needs_weights and (recorded := record_module(model, options)):
            return Model(name, recorded, None, "onnx")
        exported = export_module(model, options)
        # Its shapes are fixed by now, unless it came as a program with free dimensions.
        shapes = {} if hasattr(model, "forward") else options.shapes
        values = {} if options.training_batch else options.values
        rest = InputOptions(shapes, values, must_apply=False)
        graph = with_denormals_noted(read_onnx(exported, name, rest), exported)
        return Model(name, graph, exported, "onnx")
    if not isinstance(model, ModelProto):
        raise ModelError(
            f"A {type(model).__name__} is not a model. Pass a path, a zoo name, "
            "an onnx.ModelProto, a torch.nn.Module or ExportedProgram, or the result of "
            "GraphBuilder.build()."
        )
    return _from_onnx(str(model.graph.name) or "model", model, None, options)
