import pytest

from latpred.errors import ModelError
from latpred.formats.options import InputOptions


def caches(length):
    return {"ids": ["batch", "tokens"]} | {f"past.{i}": ["batch", 4, length, 8] for i in range(61)}


def test_free_batch_sizes_take_one_line():
    notes = []
    InputOptions({"tokens": [4], "past": [0]}).shapes_of(caches("past"), notes)
    assert notes == ["Input 'ids' and 61 more have a free batch size, taken as 1. --shape sets it."]


@pytest.mark.parametrize(
    ("length", "wanted"),
    [
        ("past", "Add --shape tokens=N --shape past=N,"),
        ("past + 1", "--shape 'past + 1=N',"),
        ("", "--shape past.1=1,4,N,8, and likewise for 59 more"),
    ],
)
def test_a_request_for_many_shapes_is_short(length, wanted):
    with pytest.raises(ModelError) as error:
        InputOptions().shapes_of(caches(length), [])
    assert wanted in str(error.value) and len(str(error.value)) < 200
