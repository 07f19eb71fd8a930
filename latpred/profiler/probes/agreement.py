"""How far the kernels found from rules agree with those that the runtime executed."""

from collections.abc import Sequence

from latpred.device.runner import ExecutedKernel
from latpred.fusion.kernel import Kernel
from latpred.fusion.search import Grouping

# A kernel's layers, or else the tensor that it converts and whether to the blocked layout.
Identity = frozenset[str] | tuple[str, bool]


def identity_of(kernel: Kernel) -> Identity:
    """What tells a kernel from the others of its graph."""
    if kernel.layers:
        return frozenset(layer.name for layer in kernel.layers)
    return kernel.inputs[0].name, kernel.writes_blocked


def executed_identity(kernel: ExecutedKernel, eliminated: frozenset[str]) -> Identity:
    """An executed graph shows a dropped layer as part of its neighbour, so it is left out here."""
    if kernel.converts is not None:
        return kernel.converts, kernel.writes_blocked
    return frozenset(kernel.layers) - eliminated or frozenset(kernel.layers)


def compare(
    grouping: Grouping, executed: Sequence[ExecutedKernel]
) -> tuple[set[Identity], set[Identity]]:
    """The kernels that the rules find, and those that ran."""
    eliminated = frozenset(grouping.eliminated)
    return set(map(identity_of, grouping.kernels)), {
        executed_identity(k, eliminated) for k in executed
    }
