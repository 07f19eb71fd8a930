"""A profile's rules in words."""

from dataclasses import dataclass

from latpred.fusion.rules import FusionRule, LayoutRule, Rules


@dataclass(frozen=True)
class Rule:
    """One detected rule, and what it rests on."""

    kind: str
    rule: str
    evidence: str


def list_rules(rules: Rules) -> list[Rule]:
    """Each rule as a sentence, with its evidence."""
    listed = [Rule("fusion", _fusion(rule), rule.evidence) for rule in rules.fusions]
    listed += [Rule("fusion", f"{r.leader} + {r.kind}", r.evidence) for r in rules.leaders]
    for pattern in rules.patterns:
        layers = " ".join(layer.kind for layer in pattern.layers)
        outcome = "is one kernel" if pattern.collapses else "is not one kernel by itself"
        listed.append(Rule("pattern", f"{pattern.name} ({layers}) {outcome}", pattern.evidence))
    listed += [
        Rule("int8", f"{rule.op} is fused with the conversions around it", rule.evidence)
        for rule in rules.integers
    ]
    listed += [Rule("int8", f"not with {r.obstacle}", r.evidence) for r in rules.obstacles]
    inputs, consumers = rules.several_inputs, rules.several_consumers
    listed += [
        Rule(
            "inputs", f"of several producers, a layer fuses with: {inputs.choice}", inputs.evidence
        ),
        Rule(
            "consumers",
            f"of several consumers, a kernel fuses with: {consumers.choice}",
            consumers.evidence,
        ),
    ]
    listed += [Rule("layout", _layout(rule), rule.evidence) for rule in rules.layouts]
    return listed + [Rule("removal", f"{r.kind} is dropped", r.evidence) for r in rules.removals]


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
