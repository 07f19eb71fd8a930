"""Detects rules from time alone, for a runtime that does not show what it executes.

The test is nn-Meter's (Zhang et al., 2021): A and B are fused if
t(A) + t(B) − t(AB) > 0.5 · min(t(A), t(B)). Here each t is what one more copy adds to a long
chain of tiny layers, so that neither the call nor the arithmetic hides the saving.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from latpred.fusion.rules import (
    BranchRule,
    Follower,
    Layout,
    LayoutRule,
    PatternRule,
    RemovalRule,
    Rules,
)
from latpred.graph.structure import Graph
from latpred.lowering.conversion import survives_lowering
from latpred.profiler.probes.chains import Chain, Finding, explore_chains
from latpred.profiler.probes.graphs import ProbeBuilder, declared, has_two_inputs, pattern_layers
from latpred.profiler.probes.layouts import LAYOUTS, chain_starts, detect_layouts
from latpred.profiler.probes.sequential_test import SequentialTest, Verdict
from latpred.profiler.probes.timed_layouts import TimedLayouts
from latpred.profiler.probes.timed_leaders import beside_relu, detect_leaders
from latpred.profiles.target import Target

_FORK = Follower("Relu and its input, added")


@dataclass(frozen=True)
class _Trial:
    """Whether `parts`, run in a row as `whole`, save all but one of their kernels."""

    parts: tuple[tuple[Follower, ...], ...]
    whole: tuple[Follower, ...]
    form: str = "image"
    layout: Layout = "plain"
    channels: int = 0  # the layout's usual number, if none
    separator: str = ""  # likewise

    def graphs(self) -> list[Graph]:
        setup = declared()["timing"]
        usual = setup[self.layout]
        frame = self.channels or usual["channels"], self.separator or usual["separator"]
        return [
            _repeated(self.form, self.layout, links, *frame, setup["repeats"])
            for links in ((), self.whole, *self.parts)
        ]

    def survives_lowering(self) -> bool:
        return survives_lowering(_repeated(self.form, self.layout, self.whole, 6, "Softmax", 1))


def detect_from_timing(test: SequentialTest, target: Target) -> Rules:
    """The probes that matter most come first, in case time runs out."""

    confirmations = 1 if target.is_black_box else None  # its profile has no time to spare

    def is_worth_timing(trial: _Trial) -> bool:
        """What a converter rewrites never reaches the runtime."""
        return target.format != "tflite" or trial.survives_lowering()

    def run(trials: Sequence[_Trial]) -> list[Verdict]:
        if target.format == "tflite":
            trials = [replace(x, separator=declared()["timing"]["light_separator"]) for x in trials]
        found = _run_trials(test, list(filter(is_worth_timing, trials)), confirmations)
        return [found.get(trial, Verdict()) for trial in trials]

    leaders = detect_leaders(test)
    removals, patterns = _removals(test, is_worth_timing), _patterns(run)
    conv = (Follower("Conv"),)
    (fork,) = run([_Trial((conv, (_FORK,)), (*conv, _FORK))])
    layouts: tuple[LayoutRule, ...] = ()
    if not target.is_black_box:  # whose kernels are timed alone, conversions included
        observe = TimedLayouts(test).observe
        layouts = detect_layouts(observe, "timed conversions", patterns, removals, with_mixed=False)
    # Where kernels start within nanoseconds, a step of several hides its neighbour's start.
    apart = {rule.name for rule in patterns if target.is_black_box and not rule.collapses}

    def judge(chains: Sequence[Chain]) -> list[Finding | None]:
        tried = [chain for chain in chains if chain.links[-1].kind not in apart]
        verdicts = zip(tried, run(list(map(_trial_for, tried))), strict=True)
        found = {chain: Finding(*_grounds(x)) for chain, x in verdicts if x.passed}
        return [found.get(chain) for chain in chains]

    fusions = explore_chains(chain_starts(layouts), judge)
    return Rules(
        evidence="timing",
        fusions=fusions,
        layouts=layouts,
        patterns=patterns,
        leaders=leaders,
        removals=removals,
        several_inputs=BranchRule("first", "assumed: either choice takes the same time"),
        several_consumers=BranchRule("first" if fork.passed else "none", *_grounds(fork)),
        timed_probes=test.probes,
        undecided_probes=test.undecided,
    )


def _link(kind: str, layout: Layout = "plain") -> Follower:
    return Follower(kind, 0, layout if has_two_inputs(kind) else None)


def _trial_for(chain: Chain) -> _Trial:
    start = chain.start
    links = (_link(start.kind, start.layout), *chain.links)
    return _Trial((links[:-1], (replace(links[-1], position=0),)), links, start.form, start.layout)


def _patterns(run: Callable[[Sequence[_Trial]], list[Verdict]]) -> tuple[PatternRule, ...]:
    layers = {name: pattern_layers(name) for name in declared()["patterns"]}
    trials = [
        _Trial(tuple((_link(layer.kind),) for layer in parts), (Follower(name),))
        for name, parts in layers.items()
    ]
    return tuple(
        PatternRule(name, layers[name], verdict.passed, *_grounds(verdict))
        for name, verdict in zip(layers, run(trials), strict=True)
    )


def _removals(
    test: SequentialTest, is_worth_timing: Callable[[_Trial], bool]
) -> tuple[RemovalRule, ...]:
    """A step is gone if it adds under a quarter of what the cheapest real kernel does."""
    trials = {
        x: _Trial(((Follower("Relu"),),), (Follower(x),)) for x in declared()["chains"]["removable"]
    }
    kinds = [kind for kind, trial in trials.items() if is_worth_timing(trial)]
    groups = [trials[kind].graphs() for kind in kinds]
    verdicts = test.decide(groups, lambda _, added: 0.25 * added[1] - added[0])
    return tuple(
        RemovalRule(kind, beside_relu(verdict), verdict.confidence)
        for kind, verdict in zip(kinds, verdicts, strict=True)
        if verdict.passed
    )


def _run_trials(
    test: SequentialTest, trials: Sequence[_Trial], confirmations: int | None
) -> dict[_Trial, Verdict]:
    """A trial passes several tests in turn, and has the score of its weakest."""

    def decide(chosen: Sequence[_Trial]) -> list[Verdict]:
        return test.decide([trial.graphs() for trial in chosen], _saving_margin)

    def confirm(checks: Mapping[_Trial, _Trial], sign: int = 1) -> None:
        open_checks = {trial: check for trial, check in checks.items() if found[trial].passed}
        for trial, verdict in zip(open_checks, decide(list(open_checks.values())), strict=True):
            score = min(found[trial].score, sign * verdict.score)
            found[trial] = replace(found[trial], score=score)

    found = dict(zip(trials, decide(trials), strict=True))
    # Two parts that both leave the blocked layout save conversions, and do so in either order.
    blocked = [trial for trial in trials if trial.layout == "blocked"]
    confirm({x: replace(x, whole=x.parts[1] + x.parts[0]) for x in blocked}, sign=-1)
    # A size can favour one graph in every session, so a saving must show at others too.
    for layout in LAYOUTS:
        for channels in declared()["timing"][layout]["confirming_channels"][:confirmations]:
            confirm({x: replace(x, channels=channels) for x in trials if x.layout == layout})
    return found


def _saving_margin(_: float, added_us: Sequence[float]) -> float:
    """With two parts this is the published test. More parts must come down to one kernel too."""
    whole, *parts = added_us
    return min(*parts, max(parts) + 0.5 * min(parts) - whole)


def _grounds(verdict: Verdict) -> tuple[str, float | None]:
    """A trial's evidence and confidence."""
    if not verdict.added_us:
        return "not timed", None
    whole, *parts = verdict.added_us
    times = f"{' + '.join(f'{part:.2f}' for part in parts)} µs apart, {whole:.2f} µs together"
    if verdict.passed:
        return times, verdict.confidence
    if verdict.failed:
        return "no time was saved", verdict.confidence
    return f"too close to call: {times}", None


@lru_cache(maxsize=512)
def _repeated(
    form: str,
    layout: Layout,
    links: tuple[Follower, ...],
    channels: int,
    separator: str,
    repeats: int,
) -> Graph:
    build = ProbeBuilder(form, channels, side=1)
    others = {other: build.source(other) for other in (LAYOUTS if form == "image" else (layout,))}
    x = build.step(separator, others[layout])
    for _ in range(repeats):
        for link in links:
            if link is _FORK:
                x = build.step("Add", build.step("Relu", x), x)
            else:
                x = build.follow(link, x, others[link.other or layout])
        x = build.step(separator, x)
    return build.finish(x).graph
