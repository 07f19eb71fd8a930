import pytest

from latpred.loading.models import load_model
from latpred.pipeline.stages.checking import Verification, failure_of, tolerance_of


@pytest.mark.parametrize(
    ("model", "encodings", "remedy"),
    [
        ("zoo:lenet", (), "the same precision."),
        ("zoo:lenet,precision=int8", (), "as reduce_range=True does."),
        ("zoo:lenet,precision=int8", ("int8",), "to look for another cause."),
    ],
)
def test_a_failed_check_ends_with_the_remedy_that_fits(model, encodings, remedy):
    tolerance = tolerance_of(load_model(model).graph)
    assert failure_of(Verification(8, 0.17, tolerance, False, None, encodings)).endswith(remedy)
