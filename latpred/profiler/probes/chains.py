"""Explores which chains of steps fuse, with either kind of evidence.

Chains that take the same followers are merged, as when an automaton is learned. Without that,
steps that fold away, such as batch normalisation, would make the chains endless.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from latpred.fusion.rules import Follower, FusionRule, Layout
from latpred.profiler.probes.graphs import declared, links_for, suits


@dataclass(frozen=True)
class Start:
    """A first step, and the layout that its kernel was seen to have."""

    kind: str
    form: str
    layout: Layout
    other_layouts: tuple[Layout, ...]  # those that a second input can be given in


@dataclass(frozen=True)
class Chain:
    start: Start
    links: tuple[Follower, ...] = ()

    @property
    def kinds(self) -> tuple[str, ...]:
        return (self.start.kind, *(link.kind for link in self.links))

    def then(self, link: Follower) -> "Chain":
        """The chain with one more step."""
        return Chain(self.start, (*self.links, link))

    def options(self, key: str) -> list[Follower]:
        """The steps to try after this chain."""
        kinds = [kind for kind in declared()["chains"][key] if suits(kind, self.start.form)]
        links = links_for(kinds, self.start.other_layouts)
        return [link for link in links if key == "followers" or link.position == 0]


@dataclass(frozen=True)
class Finding:
    evidence: str
    confidence: float | None = None


# For each chain, what shows that its last step joins the rest, or None if it does not.
Judge = Callable[[Sequence[Chain]], list[Finding | None]]


def explore_chains(starts: Sequence[Start], judge: Judge) -> tuple[FusionRule, ...]:
    """Find the fusion rules, by lengthening each chain for as long as it fuses."""
    verdicts: dict[Chain, Finding | None] = {}

    def try_after(chains: Sequence[Chain], key: str) -> None:
        trials = [chain.then(link) for chain in chains for link in chain.options(key)]
        trials = [trial for trial in trials if trial not in verdicts]
        verdicts.update(zip(trials, judge(trials), strict=True))

    def habits(chain: Chain) -> tuple[Start, frozenset[Follower]]:
        links = chain.options("telltales")
        return chain.start, frozenset(link for link in links if verdicts.get(chain.then(link)))

    rules, known = [], {}
    frontier = [Chain(start) for start in starts]
    while frontier:
        try_after(frontier, "followers")
        known.update({habits(chain): chain for chain in frontier})
        grown = [
            (chain, longer, found)
            for chain in frontier
            for longer in map(chain.then, chain.options("followers"))
            if (found := verdicts[longer])
        ]
        open_ended = [x for _, x, _ in grown if len(x.kinds) < declared()["chains"]["longest"]]
        # Which input a kernel fed makes no difference to what it takes next.
        try_after([x for x in open_ended if x.links[-1].position == 0], "telltales")
        frontier = []
        for chain, longer, found in grown:
            twin = chain.then(Follower(longer.links[-1].kind, 0, longer.links[-1].other))
            if longer in open_ended and not verdicts.get(twin):
                try_after([twin := longer], "telltales")
            key = habits(twin)
            if key not in known:
                known[key] = twin
                frontier += [twin] if longer in open_ended else []
            step = chain.start.layout, chain.kinds, longer.links[-1], known[key].kinds
            rules.append(FusionRule(*step, found.evidence, found.confidence))
    return tuple(rules)
