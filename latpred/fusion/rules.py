"""A platform's fusion rules, as data. Each carries the evidence that it rests on."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from latpred.fusion.conditions import Condition, channel_counts, facts_of
from latpred.graph.memo import Memo
from latpred.graph.structure import Layer
from latpred.lowering.integer_layers import Abilities, Obstacle

Layout = Literal["plain", "blocked"]
# "mixed": the largest input is blocked, and another is plain.
Given = Literal["plain", "blocked", "mixed"]
EvidenceKind = Literal["executed", "timing"]
# The estimated chance that a rule's least certain probe is right. Only timing leaves a doubt.
Confidence = Annotated[float, Field(ge=0, le=1)] | None


def layout_name(blocked: bool) -> Layout:
    """A layout as the rules name it."""
    return "blocked" if blocked else "plain"


@dataclass(frozen=True)
class Follower:
    """A step that follows a kernel. One with two inputs has a position and another input."""

    kind: str
    position: int = 0  # the input that the kernel feeds
    other: Layout | None = None  # the layout of the other input

    def __str__(self) -> str:
        if self.other is None:
            return self.kind
        return f"{self.kind} (as input {self.position + 1}, the other {self.other})"


@dataclass(frozen=True)
class FusionRule:
    """A kernel that is `chain` so far takes `link` in, and from there on acts like `becomes`."""

    layout: Layout
    chain: tuple[str, ...]
    link: Follower
    becomes: tuple[str, ...]
    evidence: str
    confidence: Confidence = None


@dataclass(frozen=True)
class LayoutRule:
    """When a kernel that starts with `kind` uses the blocked layout, `given` that of its inputs."""

    kind: str
    given: Given
    reads_blocked: Condition
    writes_blocked: Condition
    evidence: str
    confidence: Confidence = None


@dataclass(frozen=True)
class PatternLayer:
    kind: str
    inputs: tuple[int, ...]  # earlier layers of the pattern; -1, -2, ... are the pattern's inputs


@dataclass(frozen=True)
class PatternRule:
    """Several layers that are one step. Unless it `collapses`, it is one only inside a kernel."""

    name: str
    layers: tuple[PatternLayer, ...]
    collapses: bool
    evidence: str
    confidence: Confidence = None


@dataclass(frozen=True)
class LeaderRule:
    """A `leader` layer disappears into the `kind` of layer that reads it."""

    leader: str
    kind: str
    evidence: str
    confidence: Confidence = None


@dataclass(frozen=True)
class RemovalRule:
    kind: str
    evidence: str
    confidence: Confidence = None


@dataclass(frozen=True)
class BranchRule:
    """Which of several candidates is fused."""

    choice: Literal["none", "first", "last"]
    evidence: str
    confidence: Confidence = None


@dataclass(frozen=True)
class IntegerRule:
    """A quantised `op` and the conversions around it are one kernel, on integers."""

    op: str
    evidence: str


@dataclass(frozen=True)
class ObstacleRule:
    """With this `obstacle`, a quantised layer runs in floating point after all."""

    obstacle: Obstacle
    evidence: str


@dataclass(frozen=True)
class Rules:
    evidence: EvidenceKind = "executed"
    complete: bool = True  # False if time ran out before every probe had run
    fusions: tuple[FusionRule, ...] = ()
    layouts: tuple[LayoutRule, ...] = ()
    patterns: tuple[PatternRule, ...] = ()
    leaders: tuple[LeaderRule, ...] = ()
    removals: tuple[RemovalRule, ...] = ()
    several_inputs: BranchRule = BranchRule("first", "assumed")
    several_consumers: BranchRule = BranchRule("none", "assumed")
    integers: tuple[IntegerRule, ...] = ()
    obstacles: tuple[ObstacleRule, ...] = ()
    training: bool = False  # each layer then runs once in each phase of a step
    timed_probes: int = 0
    undecided_probes: int = 0  # of those, how many stayed too close to call

    @cached_property
    def index(self) -> "RuleIndex":
        followers = {rule.link.kind for rule in self.fusions}
        return RuleIndex(
            {
                (r.layout, r.chain, r.link.kind, r.link.position, r.link.other): r.becomes
                for r in self.fusions
            },
            followers,
            {(rule.kind, rule.given): rule for rule in self.layouts},
            {(rule.leader, rule.kind) for rule in self.leaders},
            [
                (x, frozenset(layer.kind for layer in x.layers))
                for x in self.patterns
                if x.collapses or x.name in followers
            ],
            {rule.kind for rule in self.removals},
            Abilities(
                {rule.op for rule in self.integers},
                {rule.obstacle for rule in self.obstacles},
                converts_weights=bool(self.integers),
            ),
            followers | {x.kind for rule in self.patterns for x in rule.layers},
            {rule.kind for rule in self.layouts},
        )


@dataclass(frozen=True)
class RuleIndex:
    """Rules as the search looks them up."""

    fusions: dict[tuple[Layout, tuple[str, ...], str, int, Layout | None], tuple[str, ...]]
    followers: set[str]
    layouts: dict[tuple[str, Given], LayoutRule]
    leaders: set[tuple[str, str]]
    useful_patterns: list[tuple[PatternRule, frozenset[str]]]  # each with the kinds of its layers
    removable: set[str]
    abilities: Abilities
    joining: set[str]  # the kinds that may become part of a kernel that began before them
    may_block: set[str]  # the kinds that have a layout rule
    _decided: Memo[Hashable, tuple[bool, bool]] = field(default_factory=lambda: Memo(4096))

    def is_blocked(self, kind: str, given: Given, layer: Layer) -> tuple[bool, bool]:
        """Whether a kernel that starts with this layer reads, and writes, the blocked layout."""
        if known := self._decided.get(key := (kind, given, channel_counts(layer))):
            return known
        if (rule := self.layouts.get((kind, given))) is None:
            return False, False
        facts = facts_of(layer)
        decision = rule.reads_blocked.holds(facts), rule.writes_blocked.holds(facts)
        return self._decided.keep(key, decision)
