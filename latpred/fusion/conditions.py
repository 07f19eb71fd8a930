"""Conditions on a layer's channel counts, and how the simplest one is learned from examples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from math import gcd
from operator import and_
from typing import Literal, get_args

from pydantic import PositiveInt

from latpred.graph.structure import Layer

Fact = Literal["in_channels", "out_channels", "in_per_group", "out_per_group"]
Facts = Mapping[Fact, int]
Relation = Literal["multiple of", "at least", "below"]
_MOST_TESTS = 3
_TESTS_PER_ERROR = 1.5  # an example that needs two comparisons of its own is more likely wrong


def channel_counts(layer: Layer) -> tuple[int, int, int]:
    """Of its inputs, its output and its groups. Several inputs have what all are multiples of."""
    inputs = 0
    for tensor in layer.activations:
        inputs = gcd(inputs, tensor.channels)
    groups = layer.attrs.get("group", 1) if layer.op == "Conv" else 1
    return inputs, layer.outputs[0].channels, groups


def facts_of(layer: Layer) -> Facts:
    """What a condition may ask of it, all of which follows from its `channel_counts`."""
    inputs, outputs, groups = channel_counts(layer)
    return {
        "in_channels": inputs,
        "out_channels": outputs,
        "in_per_group": inputs // groups,
        "out_per_group": outputs // groups,
    }


@dataclass(frozen=True)
class ChannelTest:
    fact: Fact
    relation: Relation
    number: PositiveInt

    def holds(self, facts: Facts) -> bool:
        """Whether a layer with these channel counts meets it."""
        value = facts[self.fact]
        if self.relation == "multiple of":
            return value % self.number == 0
        return (value < self.number) == (self.relation == "below")

    def __str__(self) -> str:
        return f"{self.fact} {self.relation} {self.number}"


@dataclass(frozen=True)
class Condition:
    """Holds if all the comparisons of any one alternative do."""

    alternatives: tuple[tuple[ChannelTest, ...], ...] = ()

    def holds(self, facts: Facts) -> bool:
        """Whether a layer with these channel counts meets it."""
        for tests in self.alternatives:  # nested generators would be slower
            for test in tests:
                if not test.holds(facts):
                    break
            else:
                return True
        return False

    def __str__(self) -> str:
        texts = [" and ".join(map(str, tests)) or "always" for tests in self.alternatives]
        return ", or ".join(texts) or "never"


def learn_condition(examples: Sequence[tuple[Facts, bool]], numbers: Sequence[int]) -> Condition:
    """Cover the true examples greedily, with the shortest alternatives that admit no false one."""
    if all(outcome for _, outcome in examples):
        return Condition(((),))
    # Sets of examples are bit masks. Of comparisons that agree everywhere, the first is kept.
    admits: dict[int, ChannelTest] = {}
    for fact in get_args(Fact):
        for relation in get_args(Relation):
            for number in numbers:
                test = ChannelTest(fact, relation, number)
                admits.setdefault(_mask([test.holds(facts) for facts, _ in examples]), test)
    uncovered = _mask([outcome for _, outcome in examples])
    forbidden = _mask([not outcome for _, outcome in examples])
    safe = []
    for length in range(1, _MOST_TESTS + 1):
        for masks in combinations(admits, length):
            common = reduce(and_, masks)
            if common and not common & forbidden:
                safe.append((common, tuple(admits[mask] for mask in masks)))
    alternatives = []
    while safe:
        common, tests = max(safe, key=lambda option: (option[0] & uncovered).bit_count())
        if not common & uncovered:
            break
        alternatives.append(tests)
        uncovered &= ~common
    return Condition(tuple(alternatives))


def learn_despite_error(
    examples: Sequence[tuple[Facts, bool]], numbers: Sequence[int]
) -> Condition:
    """One example is taken for wrong if the others have a clearly simpler condition without it."""

    def cost(condition: Condition) -> float:
        errors = sum(condition.holds(facts) != outcome for facts, outcome in examples)
        return sum(map(len, condition.alternatives)) + _TESTS_PER_ERROR * errors

    exact = learn_condition(examples, numbers)
    if cost(exact) <= _TESTS_PER_ERROR:
        return exact
    others = ([*examples[:i], *examples[i + 1 :]] for i in range(len(examples)))
    return min(exact, *(learn_condition(kept, numbers) for kept in others), key=cost)


def _mask(flags: Sequence[bool]) -> int:
    return sum(flag << index for index, flag in enumerate(flags))
