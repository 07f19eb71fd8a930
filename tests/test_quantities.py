import pytest

from latpred.errors import UsageError
from latpred.quantities import parse_duration, parse_percent, parse_size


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


def test_sizes_are_decimal_unless_they_say_otherwise():
    given = ("1gb", "1.5 GB", "512M", "2MiB", "64kb", 10**9, 2e9)
    found = [parse_size(x, "--max-memory") for x in given]
    assert found == [1e9, 1.5e9, 512e6, 2**21, 64e3, 1e9, 2e9]


def test_a_share_is_a_percentage_or_a_fraction():
    found = [parse_percent(x, "--max-slowdown") for x in ("10%", "+2.5 %", "0", "0.07", 0.1)]
    assert found == [10, 2.5, 0, 7, 10]


@pytest.mark.parametrize("parse", [parse_size, parse_percent])
@pytest.mark.parametrize("given", ["10", "0gb", "-5%", "1,5gb", "", "9" * 60, float("inf"), True])
def test_an_ambiguous_or_malformed_limit_is_refused(parse, given):
    with pytest.raises(UsageError, match=r"--limit cannot be .*Give"):
        parse(given, "--limit")
