"""An error's cause is put in a user's words."""

import json
from typing import Annotated

import pytest
from pydantic import Field, TypeAdapter

from latpred.errors import cause_of, quoting, suggest
from latpred.files import read_within

SIZES = TypeAdapter(dict[str, Annotated[int, Field(gt=0)]])


@pytest.mark.parametrize(
    ("fail", "cause"),
    [
        (lambda path: list(zip([1], [], strict=True)), "plain words"),
        (lambda path: read_within(path, None), "plain words"),  # an operation fails in our code
        (lambda path: read_within(path, 0), "a is past the limit of 0 MB"),
        (lambda path: read_within(path.with_name("b"), 1), "No such file or directory"),
        (lambda path: {}["axis"], "'axis' is missing"),
        (lambda path: json.loads("[\n1"), "its JSON breaks off or goes wrong at line 2, column 2"),
        (lambda path: SIZES.validate_python({"a": []}), "'a' has the wrong kind of value"),
        (lambda path: SIZES.validate_python({"a": 0}), "'a' should be greater than 0"),
    ],
)
def test_only_our_own_words_are_quoted(tmp_path, fail, cause):
    (tmp_path / "a").write_text("x")
    with pytest.raises((ValueError, TypeError, KeyError, OSError)) as caught:
        fail(tmp_path / "a")
    assert cause_of(caught.value, "plain words") == cause


def test_a_long_quotation_follows_the_remedy_on_one_short_line():
    first, second = quoting("Do this.", "It", "a\n  b " * 1000).splitlines()
    assert first == "Do this." and second.startswith("It said: a b a") and len(second) < 600


def test_a_long_list_of_choices_is_cut_short():
    assert suggest("?", map(str, range(1000))).endswith("28, 29 and 970 more.")
