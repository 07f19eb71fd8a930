"""Detects rules from the graphs that the runtime says it executed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from latpred.device.runner import ExecutedKernel
from latpred.fusion.chains import Chain, explore_chains
from latpred.fusion.layouts import LayoutCase, chain_starts, channels_for, detect_layouts
from latpred.fusion.probes import Probe, ProbeBuilder, declared, pattern_layers
from latpred.fusion.rules import (
    BranchRule,
    LeaderRule,
    PatternRule,
    RemovalRule,
    Rules,
)
from latpred.graph.structure import Graph, Layer

# The kernels that the runtime made of a probe, or None if the probe could not be run.
Inspect = Callable[[Graph], Sequence[ExecutedKernel] | None]


@dataclass(frozen=True)
class _Seen:
    probe: Probe
    kernels: Sequence[ExecutedKernel]

    def kernel_of(self, layer: Layer) -> ExecutedKernel | None:
        return next((kernel for kernel in self.kernels if layer.name in kernel.layers), None)

    def together(self, *steps: int) -> bool:
        kernels = {self.kernel_of(layer) for step in steps for layer in self.probe.steps[step]}
        return len(kernels) == 1 and None not in kernels

    def __str__(self) -> str:
        """The executed kernels that hold the steps under test."""
        ops = {layer.name: layer.op for layer in self.probe.graph.layers}
        tested = {layer.name for step in self.probe.steps for layer in step}
        groups = [kernel.layers for kernel in self.kernels if tested.intersection(kernel.layers)]
        return "executed as " + " ".join(f"[{' '.join(ops[n] for n in g)}]" for g in groups)


def detect_from_executed_graphs(inspect: Inspect) -> Rules:
    return _Detector(inspect).detect()


class _Detector:
    def __init__(self, inspect: Inspect) -> None:
        self._inspect = inspect

    def _see(self, probe: Probe) -> _Seen:
        return _Seen(probe, self._inspect(probe.graph) or ())

    def _image(self) -> ProbeBuilder:
        return ProbeBuilder("image", channels_for("blocked"))

    def detect(self) -> Rules:
        """The probes that matter most come first, in case time runs out."""
        removals = tuple(filter(None, map(self._removal, declared()["chains"]["removable"])))
        patterns = tuple(map(self._pattern, declared()["patterns"]))
        leaders = tuple(
            rule
            for leader, kinds in declared()["chains"]["leaders"].items()
            for kind in kinds
            if (rule := self._leader(leader, kind))
        )
        several_inputs, several_consumers = self._several_inputs(), self._several_consumers()
        layouts = detect_layouts(
            lambda cases: list(map(self._layouts_of, cases)), "executed graphs", patterns, removals
        )
        fusions = explore_chains(
            chain_starts(layouts), lambda chains: list(map(self._judge, chains))
        )
        return Rules(
            fusions=fusions,
            layouts=layouts,
            patterns=patterns,
            leaders=leaders,
            removals=removals,
            several_inputs=several_inputs,
            several_consumers=several_consumers,
        )

    def _removal(self, kind: str) -> RemovalRule | None:
        build = self._image()
        x = build.head("Softmax", "plain")
        seen = self._see(build.finish(build.step("Softmax", build.step(kind, x))))
        if seen.together(0, 1) or seen.together(1, 2):
            return RemovalRule(kind, "no kernel of its own between two Softmax layers")
        return None

    def _pattern(self, name: str) -> PatternRule:
        build = self._image()
        seen = self._see(build.finish(build.head(name, "plain")))
        return PatternRule(name, pattern_layers(name), seen.together(0), str(seen))

    def _leader(self, leader: str, kind: str) -> LeaderRule | None:
        build = self._image()
        seen = self._see(build.finish(build.step(kind, build.head(leader, "plain"))))
        return LeaderRule(leader, kind, str(seen)) if seen.together(0, 1) else None

    def _several_inputs(self) -> BranchRule:
        build = self._image()
        left, right = build.head("Conv", "blocked"), build.head("Conv", "blocked")
        seen = self._see(build.finish(build.step("Add", left, right)))
        return _branch_rule(seen.together(0, 2), seen.together(1, 2), seen)

    def _several_consumers(self) -> BranchRule:
        build = self._image()
        x = build.head("Conv", "blocked")
        seen = self._see(build.finish(build.step("Relu", x), build.step("Clip", x)))
        return _branch_rule(seen.together(0, 1), seen.together(0, 2), seen)

    def _layouts_of(self, case: LayoutCase) -> tuple[bool, bool] | None:
        build = case.builder()
        seen = self._see(build.finish(build.head(case.kind, case.given)))
        kernel = seen.kernel_of(seen.probe.steps[0][-1])
        return (kernel.reads_blocked, kernel.writes_blocked) if kernel else None

    def _judge(self, chain: Chain) -> str | None:
        build = ProbeBuilder(chain.start.form, channels_for(chain.start.layout))
        x = build.head(chain.start.kind, chain.start.layout)
        for link in chain.links:
            x = build.follow(link, x)
        seen = self._see(build.finish(x))
        return str(seen) if seen.together(*range(len(seen.probe.steps))) else None


def _branch_rule(first: bool, last: bool, seen: _Seen) -> BranchRule:
    return BranchRule("first" if first else "last" if last else "none", str(seen))
