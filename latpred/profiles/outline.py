"""All that a profile says of a model's kernels before any of them is timed."""

from collections.abc import Sequence
from dataclasses import dataclass

from latpred.fusion.kernel import Kernel
from latpred.fusion.search import Grouping
from latpred.graph.modules import module_of_fused
from latpred.graph.operators import operator_of
from latpred.lowering.rewriting import origins_of
from latpred.predictors.cache_context import CacheContext
from latpred.predictors.features import Description
from latpred.predictors.memory import MemoryTerms, live_bytes
from latpred.predictors.odd_shapes import oddness_of
from latpred.profiles.prediction import KernelTime
from latpred.profiles.profile import Profile
from latpred.profiles.rows import KernelRows


@dataclass(frozen=True)
class Outline:
    grouping: Grouping
    described: Sequence[Description]
    network: CacheContext | None  # unless the descriptions include it
    rows: KernelRows
    memory: MemoryTerms | None = None  # if it is known already


def outline_of(
    grouping: Grouping,
    described: Sequence[Description],
    profile: Profile,
    network: CacheContext | None = None,
) -> Outline:
    """Kernels that share a description are looked at once."""
    model, kernels = profile.kernel_model, grouping.kernels
    distinct = dict(zip(described, kernels, strict=True))
    listed, alike = list(distinct), {}
    marks = zip(model.excess(listed).tolist(), model.is_rough(listed), strict=True)
    for (own, kernel), (excess, is_rough) in zip(distinct.items(), marks, strict=True):
        estimated, main = not model.knows(own.type), kernel.main
        # Format 1 predicts what it always did.
        is_judged = not (model.is_format_1 or kernel.phase or estimated)
        oddness = oddness_of(main, own) if main and is_judged else 1.0
        alike[own] = untimed(kernel, own, estimated, excess, is_rough, oddness)
    return Outline(grouping, described, network, rows_of(kernels, [alike[x] for x in described]))


def rows_of(kernels: Sequence[Kernel], alike: Sequence[KernelTime]) -> KernelRows:
    return KernelRows(
        alike,
        [origins_of(kernel.layers) for kernel in kernels],
        [module_of_fused(kernel.main, kernel.layers) for kernel in kernels],
        live_bytes(kernels),
    )


def untimed(
    kernel: Kernel,
    described: Description,
    estimated: bool,
    excess: float = 1.0,
    is_rough: bool = False,
    oddness: float = 1.0,
) -> KernelTime:
    """What it has in common with all kernels that are alike."""
    main, terms = kernel.main, described.terms
    return KernelTime(
        kernel.label,
        (),
        0.0,
        estimated,
        excess,
        int(terms.macs) if main else 0,
        tuple([tensor.shape for tensor in kernel.outputs]),
        is_rough,
        not estimated,
        main is not None and operator_of(main.op).depends_on_data,
        oddness,
        moved_bytes=int(terms.activation_bytes + terms.weight_bytes),
    )
