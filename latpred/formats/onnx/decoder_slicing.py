"""The stages of a language model: any number of tokens fits them, and their weights are outside."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from math import inf
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from latpred.errors import ModelError, some_of
from latpred.formats.onnx.inference import DTYPE_CODES
from latpred.formats.onnx.reader import read_onnx
from latpred.formats.onnx.scope import Scope
from latpred.formats.onnx.slicing import OWN_PIECE_BYTES, OnnxFile
from latpred.formats.options import InputOptions
from latpred.formats.stage_parts import Part, divide, fed_inputs
from latpred.graph.decoding import DecoderStep
from latpred.graph.structure import Tensor

_PIECE_BYTES = 1 << 20
_NEW, _PAST = 3, 5  # counts at which no axis is empty or broadcast
_ONE_HOST = "Keep the model on one host with --pin '*=HOST'"


class DecoderFile(OnnxFile):
    """A part's `literals` are what its host supplies: caches, and what follows from the counts."""

    _most_weight_bytes = inf

    def __init__(
        self, source: Path | onnx.ModelProto, options: InputOptions, step: DecoderStep
    ) -> None:
        """Open a model, as it is in one step."""
        super().__init__(source, options)
        self._options, self._step = options, step
        self._at_hand = [x for x in (step.mask, step.positions, step.has_past) if x]
        self._present_of = {cache.past: cache.present for cache in step.caches}
        known = {step.tokens, *self._at_hand, *self._present_of}
        others = [name for name in fed_inputs(self.graph) if name not in known]
        others += [x for x in (step.tokens, step.mask) if x and len(self.tensors[x].shape) != 2]
        if others:
            raise ModelError(
                f"It takes {some_of(others)}, which latpred cannot make from text. Export it with "
                "only tokens, a mask of one row, positions and the cache as inputs."
            )
        self._outside: dict[str, tuple[str, onnx.TensorProto]] = {}  # with each one's new file
        for index, weight in enumerate(self._model.graph.initializer):
            if is_external := weight.data_location == onnx.TensorProto.EXTERNAL:
                next(self._read(weight, 1), None)  # refuses a missing one before any worker starts
            is_large = self.tensors[weight.name].size_bytes >= OWN_PIECE_BYTES
            if is_large and (is_external or weight.HasField("raw_data")):
                self._outside[weight.name] = f"weight-{index}", weight
        self._repeat_what_counts_decide()

    def parts(self, stages: Sequence[int]) -> list[Part]:
        """For the stage of each layer."""
        step = self._step
        if step.has_past and len(set(stages)) > 1:
            raise ModelError(
                "It is a merged model, whose layers are all inside one branch, so it cannot be "
                "cut. Export it with `optimum-cli export onnx --task text-generation-with-past "
                "--no-post-process`, or with onnxruntime-genai's builder."
            )
        outputs = [step.logits, *self._present_of.values()]
        return [self._with_own_caches(x) for x in divide(self, stages, outputs, self._at_hand)]

    def size_terms(self, name: str) -> list[list[int]]:
        """For each size in a tensor, a constant and the factors of the new and the past tokens."""
        base, *others = (np.ravel(np.asarray(x[name].value)) for x in self._other_readings)
        per_new, per_past = (other - base for other in others)
        terms = np.stack([base - _NEW * per_new - _PAST * per_past, per_new, per_past], axis=1)
        here = terms @ (1, self._step.new_tokens, self._step.past_tokens)
        if not np.array_equal(here, np.ravel(np.asarray(self.tensors[name].value))):
            raise ModelError(f"'{name}' does not grow evenly with the tokens. {_ONE_HOST}.")
        return list(terms.tolist())

    def write(self, part: Part) -> list[bytes]:
        """One stage's file, which names the files of its weights."""
        return super().write(replace(part, inputs=(*part.inputs, *part.literals), literals=()))

    def weight_files(self, part: Part) -> dict[str, Iterator[bytes]]:
        """Each in pieces that are read on demand."""
        used = self._used_by(part)
        return {file: self._pieces(x) for name, (file, x) in self._outside.items() if name in used}

    def _pieces(self, weight: onnx.TensorProto) -> Iterator[bytes]:
        if weight.data_location == onnx.TensorProto.EXTERNAL:
            yield from self._read(weight, _PIECE_BYTES)
        else:
            data = weight.raw_data
            yield from (data[x : x + _PIECE_BYTES] for x in range(0, len(data), _PIECE_BYTES))

    def _stored(self, weight: onnx.TensorProto) -> onnx.TensorProto:
        if weight.name not in self._outside:
            return self._with_data(weight)
        stored = onnx.TensorProto(name=weight.name, dims=weight.dims, data_type=weight.data_type)
        stored.data_location = onnx.TensorProto.EXTERNAL
        stored.external_data.add(key="location", value=self._outside[weight.name][0])
        return stored

    def _declared(self, name: str, tensor: Tensor) -> onnx.ValueInfoProto:
        whole = self._model.graph
        ends: list[onnx.ValueInfoProto] = [*whole.input, *whole.output]
        if own := next((x for x in ends if x.name == name), None):
            return own
        shape = tensor.shape if name in self._sizes_read else [None] * len(tensor.shape)
        return helper.make_tensor_value_info(name, DTYPE_CODES[tensor.dtype], shape)

    def _repeat_what_counts_decide(self) -> None:
        """So that no mask or table of positions has to cross."""
        decided, self._sizes_read = set(self._at_hand), dict[str, int]()
        for index, step in enumerate(self.steps):
            varying = {name for name in step.reads if not self.tensors[name].constant}
            if varying and all(self.tensors[name].value is not None for name in step.writes):
                self._sizes_read |= dict.fromkeys(step.writes, index)
            elif varying <= decided:
                decided.update(step.writes)
                self.steps[index] = replace(step, is_repeated=True)

    def _with_own_caches(self, part: Part) -> Part:
        """It also reads the sizes of its own tensors itself, as the runtime's fusions expect."""
        pasts = [name for name in part.inputs if name in self._present_of]
        if apart := [name for name in pasts if self._present_of[name] not in part.outputs]:
            raise ModelError(f"The cache '{apart[0]}' would be in two stages. {_ONE_HOST}.")
        own = {*part.inputs, *(name for x in part.steps for name in self.steps[x].writes)}
        readers = {
            name: index
            for name, index in self._sizes_read.items()
            if name in part.literals and own.issuperset(self.steps[index].reads)
        }
        return replace(
            part,
            steps=tuple(sorted({*part.steps, *readers.values()})),
            inputs=tuple(name for name in part.inputs if name not in pasts),
            literals=(*(name for name in part.literals if name not in readers), *pasts),
        )

    @cached_property
    def _other_readings(self) -> list[dict[str, Tensor]]:
        counts = (_NEW, _PAST), (_NEW + 1, _PAST), (_NEW, _PAST + 1)
        return [self._read_at(*x) for x in counts]

    def _read_at(self, new: int, past: int) -> dict[str, Tensor]:
        step = self._step
        sizes = {step.tokens: (-1, new), step.positions: (-1, new), step.mask: (-1, past + new)}
        sizes |= {cache.past: (cache.axis, past) for cache in step.caches}
        shapes = {x.name: list(x.shape) for x in self.graph.inputs}
        for name in shapes.keys() & sizes.keys():
            axis, size = sizes[name]
            shapes[name][axis] = size
        read_onnx(self._model, "model", replace(self._options, shapes=shapes), scope := Scope())
        return {name: tensor for name, tensor in scope.tensors.items() if tensor}
