"""Detects rules from the graphs that the runtime says it executed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, islice

from latpred.device.runner import ExecutedKernel
from latpred.fusion.rules import (
    BranchRule,
    Follower,
    LeaderRule,
    PatternRule,
    RemovalRule,
    Rules,
)
from latpred.graph.structure import Layer
from latpred.profiler.probes.chains import Chain, Finding, Start, explore_chains
from latpred.profiler.probes.graphs import Probe, ProbeBuilder, declared, pattern_layers
from latpred.profiler.probes.integer_evidence import Inspect, detect_integers, detect_obstacles
from latpred.profiler.probes.layouts import (
    LayoutCase,
    SeenLayouts,
    chain_starts,
    channels_for,
    detect_layouts,
)

_CHAINS_IN_A_GRAPH = 12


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
    """The rules that the runtime's executed graphs show."""
    return _Detector(inspect).detect()


class _Detector:
    def __init__(self, inspect: Inspect) -> None:
        self._inspect = inspect
        self._need_shortcuts: set[Start] = set()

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
            for key, form in (("leaders", "image"), ("token_leaders", "tokens"))
            for leader, kinds in declared()["chains"][key].items()
            for kind in kinds
            if (rule := self._leader(leader, kind, form))
        )
        several_inputs, several_consumers = self._several_inputs(), self._several_consumers()
        layouts = detect_layouts(
            lambda cases: list(map(self._layouts_of, cases)), "executed graphs", patterns, removals
        )
        fusions = explore_chains(chain_starts(layouts), self._judge)
        wide_patterns = tuple(
            self._pattern(name, form)
            for form, names in declared()["wide_patterns"].items()
            for name in names
        )
        integers = detect_integers(self._inspect)
        return Rules(
            fusions=fusions,
            layouts=layouts,
            patterns=patterns + wide_patterns,
            integers=integers,
            obstacles=detect_obstacles(self._inspect) if integers else (),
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

    def _pattern(self, name: str, form: str = "image") -> PatternRule:
        """Decompositions of one pattern share the first word of their names."""
        build = ProbeBuilder(form, channels_for("blocked"))
        seen = self._see(build.finish(build.head(name, "plain")))
        return PatternRule(name.split()[0], pattern_layers(name, form), seen.together(0), str(seen))

    def _leader(self, leader: str, kind: str, form: str) -> LeaderRule | None:
        build = ProbeBuilder(form, channels_for("blocked"))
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

    def _layouts_of(self, case: LayoutCase) -> SeenLayouts | None:
        build = case.builder()
        seen = self._see(build.finish(build.head(case.kind, case.given)))
        kernel = seen.kernel_of(seen.probe.steps[0][-1])
        return SeenLayouts(kernel.reads_blocked, kernel.writes_blocked) if kernel else None

    def _judge(self, chains: Sequence[Chain]) -> list[Finding | None]:
        verdicts: dict[Chain, Finding | None] = {}
        for start, grouped in groupby(chains, key=lambda chain: chain.start):
            alike = list(grouped)
            verdicts |= self._judge_alike(alike, start in self._need_shortcuts)
            # A runtime that adds in place must be sure that nothing else needs the other input.
            joins = [x for x in alike if x.links == (Follower("Add", 0, start.layout),)]
            if joins and not verdicts[joins[0]] and any(self._judge_alike(joins, True).values()):
                self._need_shortcuts.add(start)
                verdicts |= self._judge_alike([x for x in alike if x.links[-1].other], True)
        return [verdicts[chain] for chain in chains]

    def _judge_alike(self, chains: Sequence[Chain], shortcuts: bool) -> dict[Chain, Finding | None]:
        verdicts, waiting = [], iter(chains)
        while batch := list(islice(waiting, _CHAINS_IN_A_GRAPH)):
            verdicts += self._judge_together(batch, shortcuts)
        return dict(zip(chains, verdicts, strict=True))

    def _judge_together(self, chains: Sequence[Chain], shortcuts: bool) -> list[Finding | None]:
        """The chains share a graph but no tensor: loading a graph costs more than its layers."""
        start = chains[0].start
        build, ends = ProbeBuilder(start.form, channels_for(start.layout)), []
        for chain in chains:
            join = next((link for link in chain.links if link.other == start.layout), None)
            if shortcuts and join:
                x, shortcut = build.residual_head(start.kind, start.layout)
            else:
                x, shortcut = build.head(start.kind, start.layout), None
            for link in chain.links:
                x = build.follow(link, x, shortcut if link is join else None)
            ends.append(x)
        whole = self._see(build.finish(*ends))
        steps, verdicts = iter(whole.probe.steps), []
        for count in (len(chain.kinds) for chain in chains):
            seen = _Seen(Probe(whole.probe.graph, tuple(islice(steps, count))), whole.kernels)
            verdicts.append(Finding(str(seen)) if seen.together(*range(count)) else None)
        return verdicts


def _branch_rule(first: bool, last: bool, seen: _Seen) -> BranchRule:
    return BranchRule("first" if first else "last" if last else "none", str(seen))
