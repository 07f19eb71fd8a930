"""Decides timing probes by a sequential test: those in doubt are loaded and timed again.

A session loads a probe's graphs afresh, and times them in rounds. Rounds average out a busy
machine. Only a new session averages out where the tensors happen to lie in memory.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import hypot, sqrt
from operator import mul
from statistics import NormalDist, median, quantiles

from latpred.graph.structure import Graph
from latpred.profiler.probes.graphs import declared

Rounds = Sequence[Sequence[float]]
# For each group of graphs, their milliseconds in each round of the session with this number. A
# round times the graphs in turn, so that they share its noise. If that failed, there are no rounds.
TimeGroups = Callable[[Sequence[Sequence[Graph]], int], Sequence[Rounds]]
# By how many microseconds a round passes a test, from the time of one copy in the group's first
# graph and what each other graph adds to that.
Margin = Callable[[float, Sequence[float]], float]

_SETTLED, _DECIDED = 0.999, 0.95  # the confidence that ends a test, and the least that counts
_MOST_SESSIONS = 6
_PLACEMENT_NOISE = 0.012  # the deviation of a graph's time between sessions
_LARGEST_SCORE = 3.5  # of one session, so that others can outvote an unlucky one
_MEDIAN_ERROR_PER_IQR = 0.93  # of normal samples, before dividing by the root of their number
_FIRST_SPARE_GRAPHS = 60


@dataclass(frozen=True)
class Verdict:
    score: float = 0.0  # the margin in standard errors
    base_us: float = 0.0
    added_us: Sequence[float] = ()  # none if the probe could not be timed

    @property
    def confidence(self) -> float:
        """An estimate of the chance that the margin has the sign of the score."""
        return NormalDist().cdf(abs(self.score))

    @property
    def decided(self) -> bool:
        return self.confidence >= _DECIDED

    @property
    def passed(self) -> bool:
        return self.score > 0 and self.decided

    @property
    def failed(self) -> bool:
        return self.score < 0 and self.decided


class SequentialTest:
    def __init__(self, time_groups: TimeGroups, spare_share: float) -> None:
        """For each graph that is timed once, `spare_share` of a graph may be timed again."""
        self._time_groups, self._spare_share = time_groups, spare_share
        self._spare_graphs = spare_share * _FIRST_SPARE_GRAPHS
        self.probes = self.undecided = 0

    def decide(self, groups: Sequence[Sequence[Graph]], margin: Margin) -> list[Verdict]:
        """Whether each group's margin is positive."""
        sessions = [[rounds] if rounds else [] for rounds in self._time_groups(groups, 0)]
        verdicts = [_verdict(timed, margin) for timed in sessions]
        self._spare_graphs += self._spare_share * len({x for group in groups for x in group})
        for number in range(1, _MOST_SESSIONS):
            doubtful = [
                index
                for index, verdict in enumerate(verdicts)
                if len(sessions[index]) == number and verdict.confidence < _SETTLED
            ]
            # A rule may come of those that lean towards passing, so they are paid for first.
            doubtful.sort(key=lambda index: abs(verdicts[index].score - 1))
            again = sorted(doubtful[: self._afford([groups[index] for index in doubtful])])
            timed = self._time_groups([groups[index] for index in again], number)
            for index, rounds in zip(again, timed, strict=True):
                sessions[index] += [rounds] if rounds else []
                verdicts[index] = _verdict(sessions[index], margin)
        self.probes += sum(bool(x.added_us) for x in verdicts)
        self.undecided += sum(bool(x.added_us) and not x.decided for x in verdicts)
        return verdicts

    def _afford(self, groups: Sequence[Sequence[Graph]]) -> int:
        """Pay for as many of the first groups as possible, and say how many."""
        paid: set[Graph] = set()
        for count, group in enumerate(groups):
            if (cost := len(set(group) - paid)) > self._spare_graphs:
                return count
            self._spare_graphs -= cost
            paid.update(group)
        return len(groups)


def _verdict(sessions: Sequence[Rounds], margin: Margin) -> Verdict:
    if not sessions:
        return Verdict()
    # A calm session has a smaller error, and weighs more than a busy one.
    scores, weights = zip(*(_score_and_weight(rounds, margin) for rounds in sessions), strict=True)
    score = sum(map(mul, scores, weights)) / hypot(*weights)
    copies = [_per_copy_us(times) for rounds in sessions for times in rounds]
    base_us, *added_us = map(median, zip(*copies, strict=True))
    return Verdict(score, base_us, added_us)


def _score_and_weight(rounds: Rounds, margin: Margin) -> tuple[float, float]:
    copies = list(map(_per_copy_us, rounds))
    low, middle, high = quantiles(margin(base, added) for base, *added in copies)
    longest_us = median(base + max(0, *added) for base, *added in copies)
    error = hypot(
        _MEDIAN_ERROR_PER_IQR * (high - low) / sqrt(len(rounds)), _PLACEMENT_NOISE * longest_us
    )
    if not error:  # a clock too coarse to see the probe
        return 0.0, 1.0
    return max(-_LARGEST_SCORE, min(middle / error, _LARGEST_SCORE)), 1 / error


def _per_copy_us(times_ms: Sequence[float]) -> list[float]:
    first, *others = (1000 * time / declared()["timing"]["repeats"] for time in times_ms)
    return [first, *(time - first for time in others)]
