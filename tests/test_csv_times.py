"""Numbers in CSV files, as people and spreadsheets write them."""

import pytest

from latpred.csv_times import TimesFormat, read_times

FORMAT = TimesFormat("layer", ["ms"], 100, 10_000, allows_zero=True)


@pytest.fixture
def read(tmp_path):
    def read_data(data):
        (tmp_path / "t.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_times(tmp_path / "t.csv", FORMAT)

    return read_data


def table(separator, *numbers):
    return f"layer{separator}ms\n" + "".join(f'x{separator}"{x}"\n' for x in numbers)


@pytest.mark.parametrize("separator", ",;\t")
def test_a_number_with_one_reading_needs_no_help(read, separator):
    spaced = [f"1{x}234{mark}5" for x in " \xa0\u2009\u202f'\u2019" for mark in ".,"]
    expected = dict.fromkeys(["1,234.5", "1.234,5", "1234,5 ms", "1,2345E+3", *spaced], 1234.5)
    expected |= dict.fromkeys(["1,234,567", "1.234.567", "12,34,567", "1 234 567"], 1234567)
    expected |= {"1,23,456.5": 123456.5, "0,234": 0.234, "1234,567": 1234.567, ",5": 0.5}
    expected |= {"1.2340": 1.234, "1 234": 1234, "+2.": 2, "1_000": 1000, "0.123 456": 0.123456}
    assert [ms for _, ms in read(table(separator, *expected))] == list(expected.values())


@pytest.mark.parametrize(
    ("separator", "numbers", "first_ms"),
    [
        (",", ["1,234", "2.5"], 1234),
        (",", ["1,234", "2,5"], 1.234),
        (",", ["1,234", "1,000,000"], 1234),
        (",", ["1.234", "987"], 1.234),
        (";", ["1,234", "987"], 1.234),
        (";", ["1,234", "2.5"], 1234),
        (";", ["1.234", "2,5"], 1234),
        (";", ["1.234", "0.500"], 1.234),
        ("\t", ["1.234", "2.345", "0"], 1.234),
    ],
)
def test_the_column_or_the_separator_settles_a_doubt(read, separator, numbers, first_ms):
    assert read(table(separator, *numbers))[0][1] == first_ms


@pytest.mark.parametrize(
    ("separator", "numbers"),
    [
        (",", ["1,234", "987"]),
        (",", ["1,234", "2.345"]),
        (",", ["1,234", "2.5", "3,5"]),
        (";", ["1.234", "987"]),
        ("\t", ["1,234", "2,345"]),
        ("\t", ["1.234", "987"]),
    ],
)
def test_a_doubt_that_stays_names_the_row_and_the_remedy(read, separator, numbers):
    with pytest.raises(ValueError, match=f"write 1234 or 1.2340 on line 2, .*'{numbers[0]}'"):
        read(table(separator, *numbers))


@pytest.mark.parametrize(
    "number", ["1,23,4", "1 2", "1.2.3", "1,234 567.5", "1,2.5", "", ".", "inf"]
)
def test_wrong_grouping_is_no_number(read, number):
    with pytest.raises(ValueError, match=r"line 2 is not a positive number|blank times.*line 2"):
        read(table(";", number))


@pytest.mark.parametrize("text", ["layer,ms\nb,2\na,1,234.5", "layer,ms,note\nb,2,\na,1,234.5,"])
def test_a_comma_without_quotation_marks_does_not_cut_a_number_short(read, text):
    with pytest.raises(ValueError, match=r"line 3 .* If 1,234\.5 is one number"):
        read(text)


def test_a_windows_spreadsheets_encoding_is_read_and_an_unknown_one_is_named(read):
    assert read("Durée\nlayer;ms;note\na;1,5;é".encode("cp1252")) == [("a", 1.5)]
    assert read("layer;ms\né;1,5".encode("cp1252")) == [("é", 1.5)]
    with pytest.raises(ValueError, match="save it as CSV UTF-8, because line 2"):
        read("layer;ms\n層、;1,5".encode("shift_jis"))


def test_a_last_row_that_adds_up_the_others_is_left_out(read):
    assert read("layer,ms\na,1\nb,2\nTotal:,3") == [("a", 1), ("b", 2)]
    assert read("layer,ms\na,1\nb,2\ntotal,4")[-1] == ("total", 4)


def test_the_cases_with_thousands(shared):
    rows = read_times(shared / "cases" / "thousands.csv", FORMAT)
    assert sum(ms for _, ms in rows) == 1241.5
