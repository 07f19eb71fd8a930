"""Where a prediction's time goes: by kernel type, and by module of the user's network."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

from latpred.profiles.prediction import KernelTime

_DEEPEST = 12
_DOMINANT_SHARE = 0.5
_FEWEST_REPEATS, _REPEATS_DIFFER_BY = 3, 0.1


def total_ms(kernels: Iterable[KernelTime]) -> float:
    return sum(kernel.latency_ms for kernel in kernels)


def kernel_label(kernel: KernelTime) -> str:
    return f"{kernel.type} (estimate)" if kernel.estimated else kernel.type


def kernels_by_type(kernels: Iterable[KernelTime]) -> list[tuple[str, list[KernelTime]]]:
    """The type with the most time comes first."""
    by_type = defaultdict(list)
    for kernel in kernels:
        by_type[kernel_label(kernel)].append(kernel)
    return sorted(by_type.items(), key=lambda item: -total_ms(item[1]))


def place_of(kernel: KernelTime) -> str:
    """What a user knows it by."""
    return kernel.module or next(iter(kernel.layers), "(the runtime's)")


def shape_text(kernel: KernelTime) -> str:
    """Of its first output."""
    return "".join("×".join(map(str, shape)) or "scalar" for shape in kernel.output_shapes[:1])


def count_text(count: float) -> str:
    """Such as 1.82G."""
    for suffix, size in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if (value := count / size) >= 0.9995:
            return f"{value:.{(value < 99.95) + (value < 9.995)}f}{suffix}"
    return f"{count:.0f}"


@dataclass(frozen=True)
class _Member:
    """A kernel, and the steps of its module's name that lie below a module of the tree."""

    steps: tuple[str, ...]
    separator: str
    kernel: KernelTime


@dataclass(frozen=True, eq=False)
class ModuleTime:
    """A module with all that is inside it. The whole model's has no name."""

    name: str
    members: Sequence[_Member]

    @cached_property
    def kernels(self) -> list[KernelTime]:
        return [member.kernel for member in self.members]

    @cached_property
    def latency_ms(self) -> float:
        return total_ms(self.kernels)

    @property
    def macs(self) -> int:
        return sum(kernel.macs for kernel in self.kernels)

    @cached_property
    def parts(self) -> list["ModuleTime"]:
        """In running order, and then what is in none of them. A leaf has no parts."""
        inner, own = defaultdict(list), []
        for member in self.members:
            if member.steps:
                name = self.name + member.separator * bool(self.name) + member.steps[0]
                inner[name].append(replace(member, steps=member.steps[1:]))
            else:
                own.append(member)
        found = [ModuleTime(name, members) for name, members in inner.items()]
        found = [x.parts[0] if len(x.parts) == 1 else x for x in found]
        if found and own:
            found.append(ModuleTime(f"{self.name} (itself)" if self.name else "(no module)", own))
        return found

    def with_repeats_merged(self) -> "ModuleTime":
        """Numbered parts that take the same time, such as a transformer's blocks, become `*`."""
        times_ms = defaultdict[str, float](float)
        for member in self.members:
            if member.steps and member.steps[0].isdigit():
                times_ms[member.steps[0]] += member.kernel.latency_ms
        if len(times_ms) < _FEWEST_REPEATS:
            return self
        usual_ms = median(times_ms.values())
        alike = {x for x, ms in times_ms.items() if abs(ms / usual_ms - 1) < _REPEATS_DIFFER_BY}
        if len(alike) < max(_FEWEST_REPEATS, 0.75 * len(times_ms)):
            return self
        members = [
            replace(x, steps=("*", *x.steps[1:])) if x.steps and x.steps[0] in times_ms else x
            for x in self.members
        ]
        return ModuleTime(self.name, members)


def module_tree(kernels: Sequence[KernelTime]) -> ModuleTime | None:
    """None if the file names too few modules to explain its time."""
    named = [kernel for kernel in kernels if kernel.module]
    if len({x.module for x in named}) < 2 or total_ms(named) < total_ms(kernels) / 2:
        return None
    return ModuleTime("", list(map(_member, kernels)))


def _member(kernel: KernelTime) -> _Member:
    module = kernel.module or ""
    separator = "/" if "/" in module else "."
    return _Member(tuple(filter(None, module.split(separator, _DEEPEST))), separator, kernel)


def is_dominant(module: ModuleTime, whole_ms: float) -> bool:
    """One that takes most of the time says little until it is opened."""
    return module.latency_ms > _DOMINANT_SHARE * whole_ms


def outline(tree: ModuleTime, merge_repeats: bool = False) -> list[ModuleTime]:
    """Modules that hold each kernel once, with the dominant ones opened."""

    def opened(module: ModuleTime) -> list[ModuleTime]:
        if not module.parts or not is_dominant(module, tree.latency_ms):
            return [module]
        parts = (module.with_repeats_merged() if merge_repeats else module).parts
        return [x for part in parts for x in opened(part)]

    return opened(tree)
