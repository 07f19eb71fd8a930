"""Finds when each kind of step uses the runtime's blocked layout, with either kind of evidence."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from latpred.fusion.conditions import Facts, facts_of, learn_condition, learn_despite_error
from latpred.fusion.rules import Given, Layout, LayoutRule, PatternRule, RemovalRule, layout_name
from latpred.graph.operators import operator_of
from latpred.graph.traits import Category
from latpred.profiler.probes.chains import Start
from latpred.profiler.probes.graphs import ProbeBuilder, declared, has_two_inputs, suits

LAYOUTS: tuple[Layout, ...] = ("blocked", "plain")


@dataclass(frozen=True)
class LayoutCase:
    kind: str
    given: Given
    in_channels: int
    out_channels: int
    groups: int = 2

    def builder(self, side: int = 4) -> ProbeBuilder:
        """A builder for this case's probe."""
        return ProbeBuilder("image", self.in_channels, side, self.out_channels, self.groups)

    def facts(self) -> Facts:
        build = self.builder()
        return facts_of(build.finish(build.head(self.kind, "plain")).steps[0][-1])


@dataclass(frozen=True)
class SeenLayouts:
    reads_blocked: bool
    writes_blocked: bool
    decided: bool = True
    confidence: float | None = field(default=None, compare=False)  # None: seen for certain


# For each case, the layouts of its step, or None if they are unknown.
Observe = Callable[[Sequence[LayoutCase]], list[SeenLayouts | None]]


def channels_for(layout: Layout) -> int:
    """Aligned channels invite the blocked layout, and odd ones keep a kernel out of it."""
    return int(declared()["channels"]["aligned" if layout == "blocked" else "odd"])


def detect_layouts(
    observe: Observe,
    evidence: str,
    patterns: Sequence[PatternRule],
    removals: Sequence[RemovalRule],
    with_mixed: bool = True,
) -> tuple[LayoutRule, ...]:
    """Learn at which channel counts each step uses the blocked layout."""
    steps, removed = declared()["steps"], {rule.kind for rule in removals}
    kinds = [k for k in steps if _keeps_an_image(k) and suits(k, "image")]
    kinds = [k for k in kinds if k not in removed] + [p.name for p in patterns if p.collapses]
    seen: dict[tuple[str, Given], dict[LayoutCase, SeenLayouts]] = {
        (kind, given): {} for kind in kinds for given in LAYOUTS
    }
    seen |= {(kind, "mixed"): {} for kind in kinds if with_mixed and has_two_inputs(kind)}

    def look_at(cases: Sequence[LayoutCase]) -> None:
        for case, outcome in zip(cases, observe(cases), strict=True):
            if outcome is not None:
                seen[case.kind, case.given][case] = outcome

    look_at([LayoutCase(*key, n, n) for key in seen for n in map(channels_for, LAYOUTS)])
    # Other channel counts also stand in for a probe that stayed undecided.
    conditional = [
        key
        for key, outcomes in seen.items()
        if len(set(outcomes.values())) > 1 or not all(x.decided for x in outcomes.values())
    ]
    look_at([case for key in conditional for case in _further_cases(*key)])

    rules = [
        _rule_from(*key, outcomes, evidence)
        for key, outcomes in seen.items()
        if any(x.reads_blocked or x.writes_blocked for x in outcomes.values())
    ]
    return tuple(x for x in rules if x.reads_blocked.alternatives or x.writes_blocked.alternatives)


def _rule_from(
    kind: str, given: Given, outcomes: Mapping[LayoutCase, SeenLayouts], evidence: str
) -> LayoutRule:
    examples = [(case.facts(), seen) for case, seen in outcomes.items() if seen.decided]
    timed = [seen.confidence for _, seen in examples if seen.confidence is not None]
    learn = learn_despite_error if timed else learn_condition
    multiples = declared()["channels"]["multiples"]
    reads = learn([(facts, seen.reads_blocked) for facts, seen in examples], multiples)
    writes = learn([(facts, seen.writes_blocked) for facts, seen in examples], multiples)
    basis = f"{evidence} at {len(examples)} channel counts"
    if odd := sum(SeenLayouts(reads.holds(x), writes.holds(x)) != seen for x, seen in examples):
        basis += f", {odd} of them against it"
    confidence = min(*timed, 1 - odd / len(examples)) if timed else None
    return LayoutRule(kind, given, reads, writes, basis, confidence)


def _keeps_an_image(kind: str) -> bool:
    category = operator_of(declared()["steps"][kind]["op"]).category
    is_2d = kind not in ("Conv.1d", "Conv.3d")
    return is_2d and category not in (Category.MATRIX_PRODUCT, Category.VIEW)


def _further_cases(kind: str, given: Given) -> list[LayoutCase]:
    channels, free = declared()["channels"], declared()["steps"].get(kind, {}).get("free")
    if free is None:
        return [LayoutCase(kind, given, count, count) for count in channels["counts"]]
    grouped, aligned = free == "groups", channels["aligned"]
    return [
        LayoutCase(kind, given, inputs * groups, outputs * groups, groups)
        for groups in (channels["groups"] if grouped else [1])
        for n in channels["per_group" if grouped else "counts"]
        for inputs, outputs in ((n, aligned), (aligned, n), (n, n))
    ]


def chain_starts(rules: Sequence[LayoutRule]) -> list[Start]:
    """Each declared first step, in each layout that its probe can be made to run in."""
    by_context = {(rule.kind, rule.given): rule for rule in rules}

    def runs_in(kind: str, layout: Layout) -> bool:
        rule, count = by_context.get((kind, layout)), channels_for(layout)
        blocked = rule and rule.writes_blocked.holds(LayoutCase(kind, layout, count, count).facts())
        return layout_name(bool(blocked)) == layout

    return [
        Start(kind, form, layout, LAYOUTS if rules and form == "image" else ("plain",))
        for layout in LAYOUTS
        for form, kinds in declared()["heads"].items()
        for kind in kinds
        if runs_in(kind, layout)
    ]
