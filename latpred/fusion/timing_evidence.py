"""Detects rules from time alone, for a runtime that does not show what it executes.

The test is nn-Meter's (Zhang et al., 2021): A and B are fused if
t(A) + t(B) − t(AB) > 0.5 · min(t(A), t(B)). Here each t is what one more copy adds to a long
chain of tiny layers, so that neither the call nor the arithmetic hides the saving.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from latpred.fusion.chains import Chain, Start, explore_chains
from latpred.fusion.probes import ProbeBuilder, declared, has_two_inputs, pattern_layers
from latpred.fusion.rules import BranchRule, Link, PatternRule, RemovalRule, Rules
from latpred.graph.structure import Graph

# For each group of graphs, their milliseconds in each round. A round times a group's graphs back
# to back, so that they share its noise. A group that could not be timed has no rounds.
TimeGroups = Callable[[Sequence[Sequence[Graph]]], list[list[list[float]]]]

_FORK = Link("Relu and its input, added")


@dataclass(frozen=True)
class _Trial:
    """Whether `parts`, run in a row, save all but one of their kernels."""

    form: str
    parts: tuple[tuple[Link, ...], ...]
    whole: tuple[Link, ...]


def detect_from_timing(time_groups: TimeGroups) -> Rules:
    def judge(chains: Sequence[Chain]) -> list[str | None]:
        return _run_trials(time_groups, list(map(_trial_for, chains)))

    starts = [
        Start(kind, form, "plain", ("plain",))
        for form, kinds in declared()["heads"].items()
        for kind in kinds
    ]
    removals, patterns = _removals(time_groups), _patterns(time_groups)
    conv = (Link("Conv"),)
    (fork,) = _run_trials(time_groups, [_Trial("image", (conv, (_FORK,)), (*conv, _FORK))])
    return Rules(
        evidence="timing",
        fusions=explore_chains(starts, judge),
        patterns=patterns,
        removals=removals,
        several_inputs=BranchRule("first", "assumed: either choice takes the same time"),
        several_consumers=BranchRule("first" if fork else "none", fork or "no time was saved"),
    )


def _link(kind: str) -> Link:
    return Link(kind, 0, "plain" if has_two_inputs(kind) else None)


def _trial_for(chain: Chain) -> _Trial:
    links = (_link(chain.start.kind), *chain.links)
    return _Trial(chain.start.form, (links[:-1], (replace(links[-1], position=0),)), links)


def _patterns(time_groups: TimeGroups) -> tuple[PatternRule, ...]:
    layers = {name: pattern_layers(name) for name in declared()["patterns"]}
    trials = [
        _Trial("image", tuple((_link(layer.kind),) for layer in parts), (Link(name),))
        for name, parts in layers.items()
    ]
    return tuple(
        PatternRule(name, layers[name], evidence is not None, evidence or "no time was saved")
        for name, evidence in zip(layers, _run_trials(time_groups, trials), strict=True)
    )


def _removals(time_groups: TimeGroups) -> tuple[RemovalRule, ...]:
    """A step is gone if it adds under a quarter of what the cheapest real kernel does."""
    kinds, separator = declared()["chains"]["removable"], "Softmax"
    groups = [
        [_repeated("image", links, separator) for links in ((), (Link(kind),), (Link("Relu"),))]
        for kind in kinds
    ]
    rules = []
    for kind, rounds in zip(kinds, time_groups(groups), strict=True):
        if passed := _passing_times(rounds, lambda added: added[0] < 0.25 * added[1]):
            own, relu = passed
            rules.append(RemovalRule(kind, f"adds {own:.2f} µs, where a Relu adds {relu:.2f} µs"))
    return tuple(rules)


def _run_trials(time_groups: TimeGroups, trials: Sequence[_Trial]) -> list[str | None]:
    """A trial must pass between each of its form's separators."""
    separators = declared()["timing"]["separators"]
    evidence: list[str | None] = [""] * len(trials)
    for turn in range(max(map(len, separators.values()))):
        due = {
            index: separators[trial.form][turn]
            for index, trial in enumerate(trials)
            if evidence[index] is not None and turn < len(separators[trial.form])
        }
        groups = [
            [
                _repeated(trials[i].form, links, due[i])
                for links in ((), trials[i].whole, *trials[i].parts)
            ]
            for i in due
        ]
        for index, rounds in zip(due, time_groups(groups), strict=True):
            evidence[index] = _verdict(rounds)
    return evidence


def _verdict(rounds: Sequence[Sequence[float]]) -> str | None:
    def is_fused(added_us: Sequence[float]) -> bool:
        # With two parts this is the published test. More parts must come down to one kernel too.
        whole, *parts = added_us
        return min(parts) > 0 and whole < max(parts) + 0.5 * min(parts)

    passed = _passing_times(rounds, is_fused)
    if passed is None:
        return None
    whole, *parts = passed
    return f"{' + '.join(f'{part:.2f}' for part in parts)} µs apart, {whole:.2f} µs together"


def _passing_times(
    rounds: Sequence[Sequence[float]], test: Callable[[Sequence[float]], bool]
) -> list[float] | None:
    """The least times over all rounds, if they pass the test and so do most rounds alone."""
    if 2 * sum(test(_added_us(times)) for times in rounds) <= len(rounds):
        return None
    least = _added_us([min(times) for times in zip(*rounds, strict=True)])
    return least if test(least) else None


def _added_us(times_ms: Sequence[float]) -> list[float]:
    """What one copy adds to the empty baseline, which comes first."""
    repeats = declared()["timing"]["repeats"]
    return [(time - times_ms[0]) * 1000 / repeats for time in times_ms[1:]]


@lru_cache(maxsize=512)
def _repeated(form: str, links: tuple[Link, ...], separator: str) -> Graph:
    setup = declared()["timing"]
    build = ProbeBuilder(form, setup["channels"], setup["side"])
    other = build.source("blocked" if form == "image" else "plain")
    x = build.step(separator, other)
    for _ in range(setup["repeats"]):
        for link in links:
            if link is _FORK:
                x = build.step("Add", build.step("Relu", x), x)
            else:
                x = build.follow(link, x, other)
        x = build.step(separator, x)
    return build.finish(x).graph
