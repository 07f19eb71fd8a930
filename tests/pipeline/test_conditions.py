"""When a pipeline believes that its surroundings have changed."""

import pytest

from latpred.pipeline.conditions import Belief


@pytest.mark.parametrize(
    ("samples", "believed"),
    [
        ((10,), 100),
        ((90, 85), 100),
        ((10, 100, 10), 100),
        ((10, 12), 11),
        ((40, 10), 100),
        ((3000, 2000), 2000),
        ((2, 5), 5),
        ((1, 5000), 100),
    ],
)
def test_a_belief_follows_only_what_two_readings_show(samples, believed):
    belief = Belief(100)
    changed = [belief.offer(sample) for sample in samples]
    assert (belief.value, any(changed)) == (believed, believed != 100)
