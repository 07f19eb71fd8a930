"""All that a profile says of a model's kernels before any of them is timed."""

from collections.abc import Sequence
from dataclasses import dataclass

from latpred.fusion.kernel import Kernel
from latpred.fusion.search import Grouping
from latpred.graph.memo import Memo
from latpred.graph.modules import module_of_fused
from latpred.graph.operators import operator_of
from latpred.lowering.rewriting import origins_of
from latpred.predictors.cache_context import CacheContext
from latpred.predictors.features import MOST_DESCRIPTIONS, Description
from latpred.predictors.kernel_model import Traced
from latpred.predictors.memory import MemoryTerms, live_bytes
from latpred.predictors.odd_shapes import oddness_of
from latpred.profiles.prediction import KernelTime
from latpred.profiles.profile import Profile
from latpred.profiles.rows import KernelRows, kernel_time

# By a profile's identity, and then by description.
_ALIKE: Memo[str, Memo[Description, KernelTime]] = Memo(8)


@dataclass(slots=True)
class Outline:
    """One that was joined from parts has an empty `grouping`, and has its `memory` instead."""

    grouping: Grouping
    kernels: Sequence[Kernel | None]  # at least the doubtful ones, which get a second look
    described: Sequence[Description]
    network: CacheContext | None  # unless the descriptions include it
    rows: KernelRows
    memory: MemoryTerms | None = None
    traced: Traced | None = None  # if it was timed together with other graphs


def outline_of(
    grouping: Grouping,
    described: Sequence[Description],
    profile: Profile,
    network: CacheContext | None = None,
) -> Outline:
    kernels = grouping.kernels
    rows = rows_of(kernels, alike_of(kernels, described, profile))
    return Outline(grouping, kernels, described, network, rows)


def alike_of(
    kernels: Sequence[Kernel], described: Sequence[Description], profile: Profile
) -> list[KernelTime]:
    """The `untimed` row of each. Kernels that share a description are looked at once."""
    model, alike = profile.kernel_model, []
    known = _ALIKE.get(profile.identity) or _ALIKE.keep(profile.identity, Memo(MOST_DESCRIPTIONS))
    # How well the measured device's predictor fits says little of a device that it stands for.
    tells_roughness = profile.record.fit is None
    for own, kernel in zip(described, kernels, strict=True):
        if (row := known.get(own)) is None:
            is_known, is_rough, excess = model.standing(own)
            # Format 1 predicts what it always did.
            is_judged = is_known and not (model.is_format_1 or kernel.phase)
            oddness = oddness_of(kernel.main, own) if kernel.main and is_judged else 1.0
            row = untimed(kernel, own, not is_known, excess, is_rough and tells_roughness, oddness)
            known.keep(own, row)
        alike.append(row)
    return alike


def rows_of(kernels: Sequence[Kernel], alike: Sequence[KernelTime]) -> KernelRows:
    places = [
        (origins_of(x.layers), module_of_fused(x.main, x.layers), live)
        for x, live in zip(kernels, live_bytes(kernels), strict=True)
    ]
    return KernelRows(alike, places)


def untimed(
    kernel: Kernel,
    described: Description,
    estimated: bool,
    excess: float = 1.0,
    is_rough: bool = False,
    oddness: float = 1.0,
) -> KernelTime:
    """What it has in common with all kernels that are alike."""
    main = kernel.main
    return kernel_time(
        kernel.label,
        (),
        0.0,
        estimated,
        excess,
        described.macs if main else 0,
        tuple([tensor.shape for tensor in kernel.outputs]),
        is_rough,
        not estimated,
        main is not None and operator_of(main.op).depends_on_data,
        oddness,
        False,
        None,
        described.moved_bytes,
        0,
    )
