"""A kernel: the layers that a runtime executes as one."""

from dataclasses import dataclass

from latpred.fusion.kernel_type import label_of
from latpred.graph.operators import macs_of
from latpred.graph.precision import USUAL_TYPES
from latpred.graph.structure import Layer, Tensor

TO_BLOCKED, TO_PLAIN = "ToBlocked", "ToPlain"


@dataclass(slots=True, eq=False)  # not frozen, which is several times slower to create
class Kernel:
    """A layout conversion has no layers; its one input is also its output."""

    kind: str
    followers: tuple[str, ...]  # the kinds of the steps fused in behind the first
    layers: tuple[Layer, ...]
    main: Layer | None  # the layer that gives the kernel its kind
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    reads_blocked: bool
    writes_blocked: bool
    precision: str = ""
    phase: str = ""  # of a training step

    @property
    def label(self) -> str:
        """Its name in a prediction."""
        return label_of(self.kind, self.precision, () if self.phase else self.followers)

    @property
    def source(self) -> Tensor:
        """Its first input. A kernel that draws random numbers has only an output."""
        return (self.inputs or self.outputs)[0]

    @property
    def macs(self) -> int:
        """Its main layer's multiply-adds. A conversion has one for each element."""
        return macs_of(self.main) if self.main else self.source.elements


def conversion(tensor: Tensor, to_blocked: bool) -> Kernel:
    """The kernel that changes a tensor's layout."""
    kind = TO_BLOCKED if to_blocked else TO_PLAIN
    precision = "" if tensor.dtype in USUAL_TYPES else tensor.dtype
    return Kernel(kind, (), (), None, (tensor,), (tensor,), not to_blocked, to_blocked, precision)
