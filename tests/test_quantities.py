import pytest

from latpred.errors import UsageError
from latpred.quantities import parse_duration


@pytest.mark.parametrize(
    ("given", "seconds"),
    [("50ms", 0.05), (".5 MS", 5e-4), ("1m500ms", 60.5), ("2 mins", 120), (2.5, 2.5), (10**7, 1e7)],
)
def test_one_parser_reads_milliseconds_to_hours(given, seconds):
    assert parse_duration(given, "--time-limit") == pytest.approx(seconds)


def test_only_a_bare_number_takes_the_flags_own_unit():
    found = [parse_duration(x, "--deadline", bare_unit_s=1e-3) for x in (20, "20ms", "20s")]
    assert found == pytest.approx([0.02, 0.02, 20])


@pytest.mark.parametrize("given", ["0", "0ms", "-1", "1.2.3", ".", "ms", "1m30", True, None])
def test_anything_else_names_the_flag_and_the_remedy(given):
    with pytest.raises(UsageError, match=r"--timeout .*Give"):
        parse_duration(given, "--timeout")
