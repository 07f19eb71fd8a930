"""What a prediction does not know: how far that widens its interval, and what it says of it."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from latpred.errors import some_of
from latpred.fusion.search import Grouping
from latpred.graph.operators import operator_of
from latpred.graph.precision import EIGHT_BIT, ORDINARY_TYPES
from latpred.graph.structure import Graph
from latpred.loading.models import Model
from latpred.lowering.rewriting import origins_of
from latpred.predictors.decoder_kernels import has_own_predictor
from latpred.predictors.features import Description
from latpred.predictors.statistic import Interval
from latpred.profiles.prediction import SAFE_EXCESS, KernelTime
from latpred.profiles.profile import Profile
from latpred.profiles.target import Target
from latpred.zoo.names import PREFIX

_ESTIMATE_FACTOR = 5.0  # how far off an estimate from MACs and bytes is at least, either way
_DATA_FACTOR = 3.0  # for a kernel whose time depends on its data
_EXCESS_POWER = 0.1  # beyond the profiled sizes, a kernel is uncertain by 26% for each tenfold
_NOTABLE_ODD_SHARE, _NOTABLE_EXCESS_SHARE, _NOTABLE_ROUGH_SHARE = 0.01, 0.05, 0.2
_MOST_NAMED, _LONGEST_CAUSE = 8, 1000
UNMEASURED_DECODER_FACTOR = 2.0
UNMEASURED_DECODER = "This profile has not measured the kernels of language models"


def uncertainty_of(kernel: KernelTime) -> float:
    """A factor either way, beyond the profile's usual error."""
    if kernel.estimated:
        return _ESTIMATE_FACTOR * kernel.oddness
    beyond = (kernel.excess / SAFE_EXCESS) ** _EXCESS_POWER if kernel.excess > SAFE_EXCESS else 1.0
    return float(
        beyond * (max(kernel.oddness, _DATA_FACTOR) if kernel.depends_on_data else kernel.oddness)
    )


def bounds_ms_of(
    kernels: Sequence[KernelTime], times_ms: Sequence[float], profile: Profile
) -> tuple[list[float], list[float]] | None:
    """The least and the most that each may take, given these times. None if those are the times."""
    unsure = [
        (index, x)
        for index, x in enumerate(kernels)
        if x.estimated or x.depends_on_data or x.excess > SAFE_EXCESS or x.oddness != 1.0
    ]
    if not unsure:
        return None
    lows, highs = list(times_ms), list(times_ms)
    for index, x in unsure:
        lows[index], highs[index] = _bounds_ms(x, times_ms[index], profile)
    return lows, highs


def _bounds_ms(kernel: KernelTime, ms: float, profile: Profile) -> Interval:
    """A kernel that was not measured may run in the device's slowest code."""
    factor = uncertainty_of(kernel)
    if kernel.by_roofline:  # whose one factor covers the whole model
        return ms, ms
    if kernel.estimated:
        return ms / factor, max(ms * _ESTIMATE_FACTOR, kernel.macs * profile.slowest_ms_per_mac)
    return ms / factor, ms * factor


def uncounted_work(graph: Graph, grouping: Grouping, kernels: Iterable[KernelTime]) -> list[str]:
    """Why a prediction is only a lower bound, if it is."""
    unknown = [x for x in grouping.kernels if x.main and not operator_of(x.main.op).is_counted]
    if not unknown:
        return list(graph.uncounted)
    timed = {kernel.layers for kernel in kernels if kernel.is_measured}
    ops = [kernel.kind for kernel in unknown if origins_of(kernel.layers) not in timed]
    return [*graph.uncounted, *([f"the work of {_listed(ops)} cannot be counted"] if ops else ())]


def lower_bound_warnings(causes: Sequence[str]) -> list[str]:
    text = f"The true time may be far longer than this lower bound, because {_listed(causes, 3)}."
    return [text] if causes else []


def kernel_warnings(
    kernels: Sequence[KernelTime],
    times_ms: Sequence[float],
    model: Model,
    profile: Profile,
    can_measure: bool,
) -> list[str]:
    """The worst first. The last ends in the command that measures all of these kernels."""
    doubtful = [x.lasting(ms) for x, ms in zip(kernels, times_ms, strict=True) if x.is_doubtful]
    if not doubtful:
        return []
    total_ms, found = sum(times_ms), []

    def share(some: Sequence[KernelTime]) -> float:
        return sum(kernel.latency_ms for kernel in some) / total_ms

    def names(some: Sequence[KernelTime]) -> str:
        worst_first = sorted(some, key=lambda x: -_bounds_ms(x, x.latency_ms, profile)[1])
        return _listed(x.type for x in worst_first)

    if unknown := [kernel for kernel in doubtful if kernel.estimated]:
        found.append(
            f"The profile has no predictor for {names(unknown)}. Their time, "
            f"{share(unknown):.1%} of the total, is an estimate, and the interval is wider."
        )
    odd = [x for x in doubtful if x.oddness > 1 and not x.estimated]
    if share(odd) >= _NOTABLE_ODD_SHARE:
        found.append(
            f"Kernels of {names(odd)} have unusual shapes, such as very short rows or a very wide "
            f"window. Their time, {share(odd):.0%} of the total, may be far off, and the interval "
            "is wider."
        )
    if share(large := [x for x in doubtful if x.excess > SAFE_EXCESS]) >= _NOTABLE_EXCESS_SHARE:
        found.append(
            f"Kernels of {names(large)} are up to {max(x.excess for x in large):.0f} times larger "
            f"than any that was profiled. Their time, {share(large):.0%} of the total, is "
            "extrapolated, and the interval is wider."
        )
    if not found and share(rough := [x for x in doubtful if x.is_rough]) >= _NOTABLE_ROUGH_SHARE:
        found.append(
            f"The profile knows {names(rough)} only roughly, which is {share(rough):.0%} of the "
            "total, so the interval is wider."
        )
    if found and can_measure and profile.is_own and not profile.record.target.trains:
        found[-1] += f" Measure them with: {_measuring_command(model, profile.record.target)}"
    return found


def lacks_decoder_kernels(
    grouping: Grouping, described: Sequence[Description], times_ms: Sequence[float]
) -> bool:
    """Whether much of a language model's time rests on the kernels of other networks."""
    if (step := grouping.graph.step) is None:
        return False
    borrowed_ms = sum(
        ms
        for kernel, own, ms in zip(grouping.kernels, described, times_ms, strict=False)
        if own.type.form != step.phase and has_own_predictor(kernel, step)
    )
    return borrowed_ms >= _NOTABLE_ROUGH_SHARE * sum(times_ms)


def unmeasured_decoder_warning(profile: Profile) -> str:
    target = replace(profile.record.target, runtime="onnxruntime")
    return (
        f"{UNMEASURED_DECODER}, whose weights are far larger than the caches. The times are a "
        "rough estimate, and the interval is wider. On your own device, measure them with: "
        f"{target.profile_command}"
    )


def type_warnings(graph: Graph, profile: Profile, by_kernel: bool) -> list[str]:
    """Kernels name their own types. But without 8-bit ones, even their grouping is in doubt."""
    used = {tensor.dtype for layer in graph.layers for tensor in layer.outputs}
    unknown = set() if by_kernel else used - ORDINARY_TYPES
    if (eight_bit := used & {*EIGHT_BIT}) and not profile.kernel_model.knows_8_bits:
        unknown |= eight_bit
    text = (
        f"The model computes in {_listed(sorted(unknown))}, which was not profiled. "
        "Its true time may lie outside the interval."
    )
    return [text] if unknown else []


def _listed(names: Iterable[str], most: int = _MOST_NAMED) -> str:
    return some_of(list(dict.fromkeys(names)), most, _LONGEST_CAUSE)


def _measuring_command(model: Model, target: Target) -> str:
    options, name = model.options, model.name
    if not (isinstance(model.original, Path) or name.startswith(PREFIX) or name.endswith(".json")):
        keywords = {key: x for key, x in vars(target).items() if key != "device"}
        given = "".join(f", {key}={x!r}" for key, x in keywords.items())
        given += ", shapes=..." * bool(options.shapes) + ", values=..." * bool(options.values)
        return f"latpred.profile({target.device!r}{given}, models=[model], missing=True)"
    words = ["--missing", "--for", f"./{name}" if name.startswith("-") else name]
    for key, sizes in options.shapes.items():
        words += ["--shape", f"{key}={','.join(map(str, sizes))}"]
    for key, value in options.values.items():
        words += ["--value", f"{key}={value:.17g}"]
    words += ["--signature", options.signature] if options.signature else []
    runtime = "" if "--runtime" in target.profile_command else f" --runtime {target.runtime}"
    return f"{target.profile_command}{runtime} {shlex.join(words)}"
