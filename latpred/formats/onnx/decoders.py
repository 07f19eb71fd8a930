"""Recognises an exported decoder by its cache, and reads it at any step."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import onnx

from latpred.errors import ModelError
from latpred.formats.model_folders import ExportSettings, Settings
from latpred.formats.onnx.inference import declared_shape
from latpred.formats.onnx.order import bodies_of
from latpred.formats.onnx.reader import read_onnx
from latpred.formats.options import Declared, InputOptions, dimension_names
from latpred.graph.decoding import ONE_RUN, Cache, DecoderStep, NoDecoderError
from latpred.graph.operators.contrib_attention import ROTARY_TABLE_INPUTS
from latpred.graph.structure import Graph

_WITH_PAST = (
    "Export it with `optimum-cli export onnx --task text-generation-with-past`, or with "
    "onnxruntime-genai's builder."
)
_NAME_PATTERNS = ("key_names", "value_names", "names")  # after `past_` and `present_`


@dataclass(frozen=True)
class OnnxDecoder:
    model: onnx.ModelProto
    name: str
    declared: Mapping[str, Declared]  # its inputs
    step: DecoderStep  # without tokens
    settings: ExportSettings

    @property
    def free_names(self) -> list[str]:
        """What --shape may name."""
        return [*self.declared, *dimension_names(self.declared)]

    def read(self, options: InputOptions, new_tokens: int, past_tokens: int) -> Graph:
        step = replace(self.step, new_tokens=new_tokens, past_tokens=past_tokens)
        shapes = {x.past: self._cache_shape(x, past_tokens) for x in step.caches}
        lengths = {
            step.tokens: new_tokens,
            step.positions: new_tokens,
            step.mask: step.context_tokens,
        }
        for name, length in lengths.items():
            if name is not None:
                shapes[name] = self._sequence_shape(name, length, step)
        values = {step.has_past: float(past_tokens > 0)} if step.has_past else {}
        given = replace(options, shapes={**options.shapes, **shapes})
        graph = read_onnx(self.model, self.name, replace(given, values={**given.values, **values}))
        for tensor, value in zip(graph.outputs, self.model.graph.output, strict=True):
            if tensor not in graph.inputs:
                tensor.name = value.name  # a merged model's have the names in its branch
        return replace(graph, step=step)

    def _sequence_shape(self, name: str, length: int, step: DecoderStep) -> list[int]:
        """Of one conversation. A mask may have a row for each new token."""
        sizes = list(self.declared[name] or ("", ""))
        wanted = [1] * len(sizes)
        wanted[1 if name == step.tokens else -1] = length
        if name == step.mask and len(sizes) > 2:
            wanted[-2] = step.new_tokens
        return [x if isinstance(x, int) else own for x, own in zip(sizes, wanted, strict=True)]

    def _cache_shape(self, cache: Cache, past_tokens: int) -> list[int]:
        sizes = list(self.declared[cache.past] or ())
        attention = self._readers.get(cache.past, onnx.NodeProto())
        slides = _integer(attention, "sliding_window_cache")  # it then has one size throughout
        sizes[cache.axis] = _integer(attention, "local_window_size") if slides else past_tokens
        if isinstance(sizes[-1], str):
            size = self.settings.head_size or self._head_size(attention, cache)
            sizes[-1] = size // 2 if _integer(attention, "kv_cache_bit_width") == 4 else size
        heads = self.settings.heads or 1
        return [x if isinstance(x, int) else heads if "head" in x else 1 for x in sizes]

    def _head_size(self, reader: onnx.NodeProto, cache: Cache) -> int:
        """The builder leaves it free. The next product has a row for each feature of each head."""
        # Shared heads may be repeated on their way to the attention.
        nodes = (reader, *reversed(self.model.graph.node))
        attention = next((node for node in nodes if _integer(node, "num_heads")), reader)
        heads = _integer(attention, "num_heads")
        if heads and (after := self._readers.get("".join(attention.output[:1]))):
            weights = self.model.graph.initializer
            rows = (x.dims[0] for x in weights if x.dims and x.name in after.input[1:2])
            if width := _integer(after, "K") or next(rows, 0):
                return width // heads
        raise ModelError(
            f"The head size of '{cache.past}' is not in the file. Put the model's "
            "genai_config.json or config.json beside it."
        )

    @cached_property
    def _readers(self) -> dict[str, onnx.NodeProto]:
        """The last node that reads each tensor. Any before it only ask for a cache's shape."""
        return {name: node for node in self.model.graph.node for name in node.input if name}


def find_decoder(model: onnx.ModelProto, name: str, settings: ExportSettings) -> OnnxDecoder:
    """Raises `NoDecoderError`, with the cause and the remedy, unless it is a decoder."""
    first = ("input_ids", "inputs_embeds")
    if not settings.inputs and not any(value.name in first for value in model.graph.input):
        raise NoDecoderError
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = (x for x in model.graph.input if x.name not in weights and isinstance(x.name, str))
    declared = {x.name: declared_shape(x.type) for x in inputs}
    outputs = [str(value.name) for value in model.graph.output]

    def role(usual: str) -> str | None:
        return next((x for x in (str(settings.inputs.get(usual)), usual) if x in declared), None)

    tokens = next(filter(None, map(role, first)), None)
    if tokens is None or len(declared[tokens] or "??") < 2:
        raise NoDecoderError
    if any("encoder" in own or "cross" in own for own in declared) or role("decoder_input_ids"):
        raise NoDecoderError(f"It is part of an encoder-decoder, not a decoder alone. {ONE_RUN}")
    pairs = {x: _present_of(x, settings.inputs, settings.outputs) for x in declared}
    caches = tuple(
        Cache(past, present, _growing_axis(past, declared[past]))
        for past, present in pairs.items()
        if present in outputs and present != past
    )
    logits = str(settings.outputs.get("logits", "logits"))
    if not caches:
        made = (declared_shape(x.type) for x in model.graph.output if x.name == logits)
        if len(next(made, ()) or ()) != 3:
            raise NoDecoderError
        raise NoDecoderError(
            "It has no key-value cache among its inputs, so it is no decoder, or one that reads "
            f"the whole text again for each token. {_WITH_PAST} {ONE_RUN}"
        )
    if isinstance(length := (declared[tokens] or ("", ""))[1], int):
        raise NoDecoderError(
            f"Its input '{tokens}' is fixed at {length} token(s), so it cannot both read a prompt "
            f"and add to it. Name decoder_model_merged.onnx if you have it. {ONE_RUN}"
        )
    limits = filter(None, (settings.most_tokens, _rotary_rows(model.graph)))
    step = DecoderStep(
        0,
        0,
        caches,
        tokens,
        logits if logits in outputs else outputs[0],
        role("attention_mask"),
        role("position_ids"),
        role("use_cache_branch"),
        min(limits, default=None),
    )
    return OnnxDecoder(model, name, declared, step, settings)


def _present_of(past: str, inputs: Settings, outputs: Settings) -> str:
    for key in _NAME_PATTERNS:
        before, mark, after = str(inputs.get(f"past_{key}")).partition("%d")
        layer = past.removeprefix(before).removesuffix(after)
        if mark and layer.isdigit() and past == before + layer + after:
            return str(outputs.get(f"present_{key}")).replace("%d", layer)
    return re.sub("past(_key_values)?", "present", past, count=1)


def _growing_axis(name: str, shape: Declared) -> int:
    sizes: Sequence[int | str] = shape or ()
    free = [axis for axis, x in enumerate(sizes) if axis and isinstance(x, str)]
    named = [axis for axis in free if re.search("seq|past|len", str(sizes[axis]))]
    if not named and len(sizes) - 2 not in free:
        raise NoDecoderError(
            f"Its state '{name}' has a fixed size, and only a cache that grows is understood. "
            f"{ONE_RUN}"
        )
    return named[0] if named else len(sizes) - 2


def _integer(node: onnx.NodeProto, name: str) -> int:
    return next((int(x.i) for x in node.attribute if x.name == name), 0)


def _rotary_rows(graph: onnx.GraphProto) -> int:
    """The positions that its tables of angles hold, or 0."""
    bodies = [graph, *(body for node in graph.node for body in bodies_of(node).values())]
    tables = {
        node.input[index]
        for body in bodies
        for node in body.node
        if (index := ROTARY_TABLE_INPUTS.get(node.op_type, len(node.input))) < len(node.input)
    }
    stored = (x for body in bodies for x in body.initializer if x.name in tables)
    return max((x.dims[0] for x in stored if len(x.dims) == 2), default=0)
