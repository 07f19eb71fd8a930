"""A model, ready to be cut into the stages of any placement."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from latpred.agent.measure.random_data import fill_weight_pools, with_appended_weights
from latpred.agent.protocol.pipeline import DecodingSpec
from latpred.device.writing import written
from latpred.errors import ClusterError, MeasurementError, ModelError, suggest
from latpred.formats.options import InputOptions
from latpred.formats.stage_parts import Part, SlicedFile, divide, fed_inputs
from latpred.formats.table import FORMATS
from latpred.graph.decoding import DecoderStep
from latpred.graph.structure import Tensor
from latpred.loading.models import Model
from latpred.placement.stage_format import reads, stage_format
from latpred.placement.units import uncut_groups
from latpred.scratch import ScratchFolder


@dataclass(frozen=True)
class StagePart:
    host: str
    part: Part
    decoding: DecodingSpec | None = None


class Splitter:
    """`runtimes` has those of the hosts that get stages, as far as they are known."""

    step: DecoderStep | None = None  # of a language model, if each frame is to be one of its steps
    most_new_tokens = 1  # in a step, whose predicted time is that of one

    def __init__(
        self, model: Model, runtimes: Mapping[str, str], output: str | None = None
    ) -> None:
        """Open the model's file for cutting."""
        self._model = model
        self.warnings: list[str] = []
        self.format = stage_format(model, runtimes)
        self._written = model if model.format else model.in_format(self.format)
        self._folder = ScratchFolder()
        try:
            self.file = self._open()
        except (ModelError, MeasurementError) as error:
            self.close()
            raise ModelError(f"{model.name}: {error}") from error
        if output is not None and output not in self.file.outputs:
            self.close()
            hint = suggest(output, self.file.outputs)
            raise ClusterError(f"The model has no output '{output}'. {hint}")
        self.outputs = list(dict.fromkeys(self.file.outputs)) if output is None else [output]
        self.inputs: list[Tensor] = [self.file.tensors[x] for x in fed_inputs(self.file.graph)]

    def close(self) -> None:
        self._folder.cleanup()

    def reads(self, runtime: str) -> bool:
        """Whether a runtime can load these stages."""
        return reads(runtime, self.format)

    def stages(self, units: Iterable[Sequence[str]], hosts: Mapping[str, str]) -> list[StagePart]:
        """The stages of a placement, in running order."""
        graph = self._model.graph
        running = {layer.name for layer in graph.layers}
        groups = uncut_groups(graph, ([x for x in unit if x in running] for unit in units))
        placed = [[x.name for x in group if x.name in hosts] for group in groups]
        order, stage_of = list[str](), dict[str, int]()
        for host, stage in groupby(filter(None, placed), key=lambda names: hosts[names[-1]]):
            stage_of |= dict.fromkeys((name for names in stage for name in names), len(order))
            order.append(host)
        if moved := [name for name, stage in stage_of.items() if hosts[name] != order[stage]]:
            self.warnings.append(
                f"'{moved[0]}' cannot be cut from the layers around it, so it runs on "
                f"{order[stage_of[moved[0]]]}. Plan again for times that allow for that."
            )
        numbers = [
            max((stage_of.get(name, 0) for name in layer.stands_for), default=0)
            for layer in self._written.graph.layers
        ]
        return self._divided(numbers, order)

    def weight_files(self, part: Part) -> Mapping[str, Iterator[bytes]]:
        """The weights that a stage's file only names, each in pieces that are read on demand."""
        return {}

    def pieces(self, part: Part) -> list[bytes]:
        """A stage's file, in pieces that stages can share."""
        try:
            return self.file.write(part)
        except ModelError as error:
            raise ModelError(f"{self._model.name}: {error}") from error

    def whole(self) -> Path | bytes:
        """The model that the stages are cut from."""
        return self._source if isinstance(self._source, Path) else self._source.SerializeToString()

    def _divided(self, numbers: Sequence[int], hosts: Sequence[str]) -> list[StagePart]:
        return [StagePart(hosts[x.stage], x) for x in divide(self.file, numbers, self.outputs)]

    def _open(self) -> SlicedFile:
        model = self._written
        self._source = self._with_random_weights() if model.original is None else model.original
        inputs = model.graph.inputs
        values = {x.name: x.value.item(0) for x in inputs if x.value is not None and x.elements}
        shapes = {**model.options.shapes, **{x.name: x.shape for x in inputs if not x.container}}
        options = InputOptions(shapes, values, must_apply=False, signature=model.options.signature)
        file = self._sliced(options)
        if len(file.graph.layers) != len(model.graph.layers):
            raise ModelError("Its file has other layers than were planned. Plan for the file.")
        return file

    def _sliced(self, options: InputOptions) -> SlicedFile:
        slicer = FORMATS[self.format].slicer
        assert slicer is not None
        return slicer(self._source, options)

    def _with_random_weights(self) -> Path:
        self.warnings.append(
            f"{self._model.name} has no weights, so its stages get random ones. They take the "
            "right time, but their outputs mean nothing."
        )
        file, folder = written(self._written), Path(self._folder.name)
        fill_weight_pools(folder, file.pools)
        path = folder / f"model.{self.format}"
        path.write_bytes(with_appended_weights(file.data, file.appended))
        return path
