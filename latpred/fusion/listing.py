"""A profile's rules in words."""

from dataclasses import dataclass
from math import floor

from latpred.fusion.rules import (
    BranchRule,
    FusionRule,
    LayoutRule,
    LeaderRule,
    PatternRule,
    RemovalRule,
    Rules,
)


@dataclass(frozen=True)
class Rule:
    """One detected rule, and what it rests on."""

    kind: str
    rule: str
    evidence: str
    confidence: float | None = None  # an estimate from 0 to 1, if the evidence is timing


def list_rules(rules: Rules) -> list[Rule]:
    """Each rule as a sentence, with its evidence."""
    listed = [_listed("fusion", _fusion(rule), rule) for rule in rules.fusions]
    listed += [_listed("fusion", f"{r.leader} + {r.kind}", r) for r in rules.leaders]
    for pattern in rules.patterns:
        layers = " ".join(layer.kind for layer in pattern.layers)
        outcome = "is one kernel" if pattern.collapses else "is not one kernel by itself"
        listed.append(_listed("pattern", f"{pattern.name} ({layers}) {outcome}", pattern))
    listed += [
        Rule("int8", f"{rule.op} is fused with the conversions around it", rule.evidence)
        for rule in rules.integers
    ]
    listed += [Rule("int8", f"not with {r.obstacle}", r.evidence) for r in rules.obstacles]
    inputs, consumers = rules.several_inputs, rules.several_consumers
    listed += [
        _listed("inputs", f"of several producers, a layer fuses with: {inputs.choice}", inputs),
        _listed(
            "consumers", f"of several consumers, a kernel fuses with: {consumers.choice}", consumers
        ),
    ]
    listed += [_listed("layout", _layout(rule), rule) for rule in rules.layouts]
    listed += [_listed("removal", f"{r.kind} is dropped", r) for r in rules.removals]
    if rules.undecided_probes:
        count = f"{rules.undecided_probes} of {rules.timed_probes} timing probes"
        listed.append(Rule("undecided", f"{count} were too close to call", "no rule rests on them"))
    return listed


def _listed(
    kind: str,
    text: str,
    rule: FusionRule | LeaderRule | PatternRule | BranchRule | LayoutRule | RemovalRule,
) -> Rule:
    if rule.confidence is None:
        return Rule(kind, text, rule.evidence)
    percent = min(floor(1000 * rule.confidence), 999) / 10  # timing is never certain
    return Rule(kind, text, f"{rule.evidence}; estimated confidence {percent}%", rule.confidence)


def _fusion(rule: FusionRule) -> str:
    text = f"{' + '.join(rule.chain)} + {rule.link}, in {rule.layout} layout"
    if rule.becomes != (*rule.chain, rule.link.kind):
        text += f"; then like {' + '.join(rule.becomes)}"
    return text


def _layout(rule: LayoutRule) -> str:
    subject = f"{rule.kind} given {rule.given} input"
    if rule.reads_blocked == rule.writes_blocked:
        return f"{subject} runs blocked: {rule.reads_blocked}"
    return f"{subject} reads blocked: {rule.reads_blocked}; writes blocked: {rule.writes_blocked}"
