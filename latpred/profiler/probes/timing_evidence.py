"""Detects rules from time alone, for a runtime that does not show what it executes.

The test is nn-Meter's (Zhang et al., 2021): A and B are fused if
t(A) + t(B) − t(AB) > 0.5 · min(t(A), t(B)). Here each t is what one more copy adds to a long
chain of tiny layers, so that neither the call nor the arithmetic hides the saving.
"""

from collections.abc import Callable, Sequence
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
from latpred.profiler.probes.chains import Chain, explore_chains
from latpred.profiler.probes.graphs import ProbeBuilder, declared, has_two_inputs, pattern_layers
from latpred.profiler.probes.layouts import LAYOUTS, chain_starts, detect_layouts
from latpred.profiler.probes.timed_layouts import TimedLayouts
from latpred.profiler.probes.timed_leaders import detect_leaders
from latpred.profiler.probes.timed_rounds import Rounds, TimeGroups, passing_times
from latpred.profiles.target import Target

_FORK = Follower("Relu and its input, added")
_NO_SAVING = "no time was saved"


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


def detect_from_timing(time_groups: TimeGroups, target: Target) -> Rules:
    """The probes that matter most come first, in case time runs out."""

    def is_worth_timing(trial: _Trial) -> bool:
        """What a converter rewrites never reaches the runtime."""
        return target.format != "tflite" or trial.survives_lowering()

    def run(trials: Sequence[_Trial]) -> list[str | None]:
        if target.format == "tflite":
            trials = [replace(x, separator=declared()["timing"]["light_separator"]) for x in trials]
        found = _run_trials(time_groups, list(filter(is_worth_timing, trials)))
        return [found.get(trial) for trial in trials]

    leaders = detect_leaders(time_groups)
    removals, patterns = _removals(time_groups, is_worth_timing), _patterns(run)
    conv = (Follower("Conv"),)
    (fork,) = run([_Trial((conv, (_FORK,)), (*conv, _FORK))])
    layouts: tuple[LayoutRule, ...] = ()
    if not target.is_black_box:  # whose kernels are timed alone, conversions included
        observe = TimedLayouts(time_groups).observe
        layouts = detect_layouts(observe, "timed conversions", patterns, removals, with_mixed=False)
    # Where kernels start within nanoseconds, a step of several hides its neighbour's start.
    apart = {rule.name for rule in patterns if target.is_black_box and not rule.collapses}

    def judge(chains: Sequence[Chain]) -> list[str | None]:
        tried = [chain for chain in chains if chain.links[-1].kind not in apart]
        found = dict(zip(tried, run(list(map(_trial_for, tried))), strict=True))
        return [found.get(chain) for chain in chains]

    return Rules(
        evidence="timing",
        fusions=explore_chains(chain_starts(layouts), judge),
        layouts=layouts,
        patterns=patterns,
        leaders=leaders,
        removals=removals,
        several_inputs=BranchRule("first", "assumed: either choice takes the same time"),
        several_consumers=BranchRule("first" if fork else "none", fork or _NO_SAVING),
    )


def _link(kind: str, layout: Layout = "plain") -> Follower:
    return Follower(kind, 0, layout if has_two_inputs(kind) else None)


def _trial_for(chain: Chain) -> _Trial:
    start = chain.start
    links = (_link(start.kind, start.layout), *chain.links)
    return _Trial((links[:-1], (replace(links[-1], position=0),)), links, start.form, start.layout)


def _patterns(run: Callable[[Sequence[_Trial]], list[str | None]]) -> tuple[PatternRule, ...]:
    layers = {name: pattern_layers(name) for name in declared()["patterns"]}
    trials = [
        _Trial(tuple((_link(layer.kind),) for layer in parts), (Follower(name),))
        for name, parts in layers.items()
    ]
    return tuple(
        PatternRule(name, layers[name], evidence is not None, evidence or _NO_SAVING)
        for name, evidence in zip(layers, run(trials), strict=True)
    )


def _removals(
    time_groups: TimeGroups, is_worth_timing: Callable[[_Trial], bool]
) -> tuple[RemovalRule, ...]:
    """A step is gone if it adds under a quarter of what the cheapest real kernel does."""
    trials = {
        x: _Trial(((Follower("Relu"),),), (Follower(x),)) for x in declared()["chains"]["removable"]
    }
    kinds = [kind for kind, trial in trials.items() if is_worth_timing(trial)]
    groups = [trials[kind].graphs() for kind in kinds]
    return tuple(
        RemovalRule(kind, f"adds {passed[0]:.2f} µs, where a Relu adds {passed[1]:.2f} µs")
        for kind, rounds in zip(kinds, time_groups(groups), strict=True)
        if (passed := passing_times(rounds, lambda added: added[0] < 0.25 * added[1]))
    )


def _run_trials(time_groups: TimeGroups, trials: Sequence[_Trial]) -> dict[_Trial, str | None]:
    def verdicts(chosen: Sequence[_Trial]) -> list[str | None]:
        return list(map(_verdict, time_groups([trial.graphs() for trial in chosen])))

    found = dict(zip(trials, verdicts(trials), strict=True))
    # Two parts that both leave the blocked layout save conversions, and do so in either order.
    suspects = [trial for trial in found if found[trial] and trial.layout == "blocked"]
    swapped = [replace(trial, whole=trial.parts[1] + trial.parts[0]) for trial in suspects]
    for trial, passed in zip(suspects, verdicts(swapped), strict=True):
        found[trial] = None if passed else found[trial]
    # Where its tensors happen to lie moves a graph's time too, so a saving must show at all sizes.
    for channels in declared()["timing"]["confirming_channels"]:
        suspects = [trial for trial in found if found[trial] and trial.layout == "plain"]
        again = verdicts([replace(trial, channels=channels) for trial in suspects])
        found.update(
            {trial: None for trial, passed in zip(suspects, again, strict=True) if not passed}
        )
    return found


def _verdict(rounds: Rounds) -> str | None:
    def is_fused(added_us: Sequence[float]) -> bool:
        # With two parts this is the published test. More parts must come down to one kernel too.
        whole, *parts = added_us
        return min(parts) > 0 and whole < max(parts) + 0.5 * min(parts)

    passed = passing_times(rounds, is_fused)
    if passed is None:
        return None
    whole, *parts = passed
    return f"{' + '.join(f'{part:.2f}' for part in parts)} µs apart, {whole:.2f} µs together"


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
