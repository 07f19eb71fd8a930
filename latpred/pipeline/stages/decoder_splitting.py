"""A language model, ready to be cut into stages that keep their caches."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from latpred.agent.protocol.pipeline import CacheSpec, CountedSpec, DecodingSpec
from latpred.errors import ClusterError, ModelError
from latpred.formats.options import InputOptions
from latpred.formats.stage_parts import Part
from latpred.graph.decoding import DecoderStep
from latpred.loading.decoders import token_step
from latpred.loading.models import Model
from latpred.pipeline.stages.splitting import Splitter, StagePart

if TYPE_CHECKING:
    from latpred.formats.onnx.decoder_slicing import DecoderFile

_RUNTIME = "onnxruntime"
_Kind = Literal["mask", "positions", "has_past", "sizes"]


class DecoderSplitter(Splitter):
    """A frame is a step: tokens go in, and the likeliest next one comes out as `step.logits`."""

    file: "DecoderFile"
    step: DecoderStep

    def __init__(self, model: Model, runtimes: Mapping[str, str], output: str | None) -> None:
        """The model is the step of its prompt."""
        if odd := next((host for host, name in runtimes.items() if name != _RUNTIME), None):
            raise ClusterError(
                f"The host '{odd}' has {runtimes[odd]}, and text is generated only on ONNX "
                f'Runtime. Give it runtime = "{_RUNTIME}" in the cluster file.'
            )
        token = token_step(model)  # whose layers the plan's units name
        assert model.graph.step is not None and token.graph.step is not None
        self.step, self.most_new_tokens = token.graph.step, model.graph.step.new_tokens
        super().__init__(token, runtimes, self.step.logits)
        self.inputs = [self.file.tensors[self.step.tokens]]

    def reads(self, runtime: str) -> bool:
        """Whether a runtime can load these stages."""
        return runtime == _RUNTIME

    def weight_files(self, part: Part) -> Mapping[str, Iterator[bytes]]:
        """The weights that a stage's file only names, each in pieces that are read on demand."""
        return self.file.weight_files(part)

    def _sliced(self, options: InputOptions) -> "DecoderFile":
        from latpred.formats.onnx.decoder_slicing import DecoderFile

        return DecoderFile(self._source, options, self.step)

    def _divided(self, numbers: Sequence[int], hosts: Sequence[str]) -> list[StagePart]:
        try:
            return [StagePart(hosts[x.stage], x, self._spec(x)) for x in self.file.parts(numbers)]
        except ModelError as error:
            raise ModelError(f"{self._model.name}: {error}") from error

    def _spec(self, part: Part) -> DecodingSpec:
        caches = []
        for cache in (x for x in self.step.caches if x.past in part.literals):
            tensor = self.file.tensors[cache.past]
            shape = list(tensor.shape)
            shape[cache.axis] = 0
            caches.append(
                CacheSpec(
                    past=cache.past, present=cache.present, empty_shape=shape, dtype=tensor.dtype
                )
            )
        pasts = {cache["past"] for cache in caches}
        counted = {name: self._counted(name) for name in part.literals if name not in pasts}
        return {"caches": caches, "counted": counted, "logits": self.step.logits}

    def _counted(self, name: str) -> CountedSpec:
        step, tensor = self.step, self.file.tensors[name]
        kinds: dict[str | None, _Kind] = {
            step.mask: "mask",
            step.positions: "positions",
            step.has_past: "has_past",
        }
        terms = [] if name in kinds else self.file.size_terms(name)
        kind = kinds.get(name, "sizes")
        return {"kind": kind, "shape": tensor.shape, "dtype": tensor.dtype, "terms": terms}
