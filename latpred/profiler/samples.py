"""Turns traced networks into kernel times to learn from."""

from collections import defaultdict
from collections.abc import Sequence

from latpred.device.runner import Visit
from latpred.fusion.agreement import Identity, executed_identity, identity_of
from latpred.fusion.kernel import Kernel
from latpred.fusion.search import Grouping
from latpred.graph.operators import work_of


def kernel_times(
    grouping: Grouping, visits: Sequence[Visit], scales: Sequence[float]
) -> dict[Kernel, float]:
    """The least traced time of each kernel that the rules find, with each visit at its scale.

    Where the rules and the runtime disagree, the time goes to the nearest kernel, so that
    predictions still add up. A kernel that gets no time is left out.
    """
    eliminated = frozenset(grouping.eliminated)
    least: dict[Identity, float] = defaultdict(lambda: float("inf"))
    for visit, scale in zip(visits, scales, strict=True):
        for executed in visit.kernels:
            identity = executed_identity(executed, eliminated)
            least[identity] = min(least[identity], scale * min(executed.samples_ms))

    owners: dict[Identity, Kernel] = {}
    for kernel in reversed([kernel for kernel in grouping.kernels if kernel.layers]):
        owners.update({(tensor.name, True): kernel for tensor in kernel.inputs})
        owners.update({(tensor.name, False): kernel for tensor in kernel.outputs})
    owners.update({identity_of(kernel): kernel for kernel in grouping.kernels})
    layers = {x.name: (x, kernel) for kernel in grouping.kernels for x in kernel.layers}

    times: dict[Kernel, float] = defaultdict(float)
    for identity, ms in least.items():
        owner = owners.get(identity)
        if owner is None and isinstance(identity, frozenset):
            known = [layers[name] for name in sorted(identity) if name in layers]
            owner = max(known, key=lambda pair: work_of(pair[0]))[1] if known else None
        if owner is not None:
            times[owner] += ms
    return dict(times)
