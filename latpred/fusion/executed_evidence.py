"""Detects rules from the graphs that the runtime says it executed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from latpred.device.runner import ExecutedKernel
from latpred.fusion.chains import Chain, Start, explore_chains
from latpred.fusion.conditions import Facts, facts_of, learn_condition
from latpred.fusion.probes import Probe, ProbeBuilder, declared, pattern_layers, suits
from latpred.fusion.rules import (
    BranchRule,
    Layout,
    LayoutRule,
    LeaderRule,
    PatternRule,
    RemovalRule,
    Rules,
    layout_name,
)
from latpred.graph.structure import Graph, Layer

# The kernels that the runtime made of a probe, or None if the probe could not be run.
Inspect = Callable[[Graph], Sequence[ExecutedKernel] | None]
_LAYOUTS: tuple[Layout, ...] = ("blocked", "plain")
_Sizes = tuple[int, int, int]  # input channels, output channels, groups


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
        self._channels = declared()["channels"]

    def _see(self, probe: Probe) -> _Seen:
        return _Seen(probe, self._inspect(probe.graph) or ())

    def _image(self) -> ProbeBuilder:
        return ProbeBuilder("image", self._channels["aligned"])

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
        skipped = {rule.kind for rule in removals} | {p.name for p in patterns if not p.collapses}
        steps = declared()["steps"]
        kinds = [k for k in steps if steps[k]["op"] not in ("Gemm", "MatMul") and suits(k, "image")]
        kinds = [kind for kind in (*kinds, *declared()["patterns"]) if kind not in skipped]
        tried = (self._layout(kind, given) for kind in kinds for given in _LAYOUTS)
        layouts = tuple(filter(None, tried))
        fusions = explore_chains(self._starts(), lambda chains: list(map(self._judge, chains)))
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

    def _layout(self, kind: str, given: Layout) -> LayoutRule | None:
        aligned, odd = self._channels["aligned"], self._channels["odd"]
        examples = self._layout_examples(kind, given, [(aligned, aligned, 2), (odd, odd, 2)])
        if not any(k.reads_blocked or k.writes_blocked for _, k in examples):
            return None
        if len({(k.reads_blocked, k.writes_blocked) for _, k in examples}) > 1:
            examples += self._layout_examples(kind, given, self._sizes_to_try(kind))
        multiples = self._channels["multiples"]
        return LayoutRule(
            kind,
            given,
            learn_condition([(facts, k.reads_blocked) for facts, k in examples], multiples),
            learn_condition([(facts, k.writes_blocked) for facts, k in examples], multiples),
            f"executed graphs at {len(examples)} channel counts",
        )

    def _sizes_to_try(self, kind: str) -> list[_Sizes]:
        free, aligned = declared()["steps"].get(kind, {}).get("free"), self._channels["aligned"]
        if free is None:
            return [(count, count, 1) for count in self._channels["counts"]]
        grouped = free == "groups"
        return [
            (inputs * groups, outputs * groups, groups)
            for groups in (self._channels["groups"] if grouped else [1])
            for n in self._channels["per_group" if grouped else "counts"]
            for inputs, outputs in ((n, aligned), (aligned, n), (n, n))
        ]

    def _layout_examples(
        self, kind: str, given: Layout, sizes: Sequence[_Sizes]
    ) -> list[tuple[Facts, ExecutedKernel]]:
        examples = []
        for inputs, outputs, groups in sizes:
            build = ProbeBuilder("image", inputs, out_channels=outputs, groups=groups)
            seen = self._see(build.finish(build.head(kind, given)))
            layer = seen.probe.steps[0][-1]
            if (kernel := seen.kernel_of(layer)) is not None:
                examples.append((facts_of(layer), kernel))
        return examples

    def _builder_for(self, form: str, layout: Layout) -> ProbeBuilder:
        """Aligned channels invite the blocked layout, and odd ones keep a kernel out of it."""
        return ProbeBuilder(form, self._channels["aligned" if layout == "blocked" else "odd"])

    def _starts(self) -> list[Start]:
        starts = []
        for layout in _LAYOUTS:
            for form, kinds in declared()["heads"].items():
                for kind in kinds if form == "image" or layout == "plain" else ():
                    build = self._builder_for(form, layout)
                    seen = self._see(build.finish(build.head(kind, layout)))
                    kernel = seen.kernel_of(seen.probe.steps[0][-1])
                    if kernel is not None and layout_name(kernel.writes_blocked) == layout:
                        others = _LAYOUTS if form == "image" else _LAYOUTS[1:]
                        starts.append(Start(kind, form, layout, others))
        return starts

    def _judge(self, chain: Chain) -> str | None:
        build = self._builder_for(chain.start.form, chain.start.layout)
        x = build.head(chain.start.kind, chain.start.layout)
        for link in chain.links:
            x = build.follow(link, x)
        seen = self._see(build.finish(x))
        return str(seen) if seen.together(*range(len(seen.probe.steps))) else None


def _branch_rule(first: bool, last: bool, seen: _Seen) -> BranchRule:
    return BranchRule("first" if first else "last" if last else "none", str(seen))
