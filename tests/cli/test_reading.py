import datetime
import decimal
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from latently.cli import reading_census
from latently.cli.reading import distinct_names, read_table
from latently.cli.reading_kinds import kind_of

NAN = np.nan
CLEAN = "site,mass,count\nnorth,1.5,3\nsouth,-2.25,40\neast,,5\n"
COLUMNS = {"site": ["north", "south", "east"], "mass": [1.5, -2.25, NAN], "count": [3, 40, 5]}


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read


def assert_holds(source, columns):
    """Compare names, values and kinds of type, whichever way pandas stores text."""

    def plain(frame):
        text = frame.select_dtypes(exclude=["number", "datetime", "datetimetz"])
        return frame.assign(**{name: text[name].astype("string") for name in text})

    pd.testing.assert_frame_equal(
        plain(source.frame), plain(pd.DataFrame(columns)), check_exact=True
    )


def column(*cells):
    return "x\ty\n" + "".join(f"{cell}\t{i}\n" for i, cell in enumerate(cells))


SAME_TABLE = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("-2.25", '"-2,25"'),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Survey, spring\n\n" + CLEAN,
    "padded title": "Survey,,\n" + CLEAN,
    "export details": "Exported,2024-01-31,\nRows,3,\n,,\n" + CLEAN,
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n,\n"),
    "spaces": CLEAN.replace(",", " ,\t").replace("\n", "\N{NO-BREAK SPACE}\n"),
    "quoted blank rows": CLEAN.replace("\n", '\n"","",""\n'),
    "old line ends": CLEAN.replace("\n", "\r"),
    "empty last columns": CLEAN.replace("\n", ",,\n"),
    "empty first column": "," + CLEAN.rstrip().replace("\n", "\n,"),
    "separator ends the header": CLEAN.replace("\n", ",\n", 1),
    "separator ends the rows": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "all quoted": '"' + CLEAN.rstrip().replace(",", '","').replace("\n", '"\n"') + '"',
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_the_form_of_a_file_does_not_change_its_table(read, form):
    assert_holds(read(SAME_TABLE[form]), COLUMNS)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "", "NA", "N/A", "n/a", "NaN", "null", "#N/A"], [1] + [NAN] * 7),
        (["1", "None", "-", "?"], [1, NAN, NAN, NAN]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["1e3", "+2", ".5", "-inf", "\N{MINUS SIGN}4"], [1000, 2, 0.5, -np.inf, -4]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["1,234", "1,234,567", "12,34,567"], [1234.0, 1234567, 1234567]),
        (["1,234", "2.5"], [1234, 2.5]),
        (["1.234", "1.234,5"], [1234, 1234.5]),
        (["1\N{NO-BREAK SPACE}234,5", "1'000"], [1234.5, 1000]),
        (["$1,200.50", "-$3"], [1200.5, -3]),
        (["12,5 %", "3 %"], [12.5, 3]),
        (["07.5", "08"], [7.5, 8]),
        (["red", "None", "-", "?", "NA"], ["red", "None", "-", "?", None]),
        (["caf\u00e9", "cafe\u0301"], ["caf\u00e9"] * 2),
        (["yes", "no"], ["yes", "no"]),
        (["true", "FALSE"], ["true", "FALSE"]),
        (["02134", "10001"], ["02134", "10001"]),
        (["2024_01", "0x10"], ["2024_01", "0x10"]),
        (["31.01.2024", "01.02.2024"], ["31.01.2024", "01.02.2024"]),
        (["20240131", "20240201"], np.array(["2024-01-31", "2024-02-01"], "datetime64[us]")),
        (["1,5", "2,5", "lost", "-"], ["1.5", "2.5", "lost", None]),
        (["", "NA"], [NAN, NAN]),
    ],
)
def test_column_types(read, cells, values):
    assert_holds(read(column(*cells)), {"x": values, "y": list(range(len(cells)))})


def test_the_last_row_of_a_long_file_has_a_say(read):
    frame = read(column(*["1"] * 30_000, "2,5")).frame
    assert frame["x"].sum() == 30_002.5


ODD_CELLS = [
    "",
    " ",
    "NA",
    "007",
    " 7",
    "+7",
    "-0",
    "1e3",
    "1.234",
    "1_0",
    "0x1",
    "inf",
    "Nan",
    "-",
]
ODD_CELLS += [
    "nan(1)",
    "? ",
    "True",
    "20240131",
    "9" * 20,
    "5,6",
    "$5",
    "1.",
    ".5",
    "5 km",
    "0.3e-307",
]


@pytest.mark.parametrize("usual", ["0.5", "0,5 "])
def test_a_glance_reads_a_column_as_a_full_count_does(read, monkeypatch, usual):
    def outcome(cell):
        try:
            source = read(column(*[usual] * 25, cell))
        except ValueError as error:
            return str(error)
        return source.typed["x"].to_pylist(), source.notes, source.decimal

    expected = list(map(outcome, ODD_CELLS))
    monkeypatch.setattr(reading_census.Census, "_at_a_glance", lambda census: None)
    assert list(map(outcome, ODD_CELLS)) == expected


def test_a_shape_is_of_the_kind_of_its_cell():
    rng = np.random.default_rng(0)
    for length in rng.integers(1, 9, 3000):
        cell = "".join(rng.choice(list("00123456789.,- e$"), length))
        assert kind_of(cell) == kind_of(re.sub("[2-9]", "1", cell))


def test_as_text_keeps_labels_and_raises_no_doubts(read):
    source = read(column("1.0", " 1,234 ", "-", "NA"), as_text=lambda name: name == "x")
    assert_holds(source, {"x": ["1.0", "1,234", "-", None], "y": [0, 1, 2, 3]})


@pytest.mark.parametrize(
    ("content", "options", "columns"),
    [
        ("v\n1\n\n2\n", {}, {"v": [1, 2]}),
        ('v\n1\n""\n2\n', {}, {"v": [1, NAN, 2]}),
        ("v\n1,5\n2\n", {"decimal": ","}, {"v": [1.5, 2]}),
        ("Speeds\n\nv\n1\n2\n3\n", {}, {"v": [1, 2, 3]}),
        ("a,b\n1,2\nNA,NA\n", {}, {"a": [1, NAN], "b": [2, NAN]}),
        ('a,b\n"1",x,5\n"2",y,6\n', {}, {"column1": [1, 2], "a": ["x", "y"], "b": [5, 6]}),
        ('a,b\n"1",5,\n"2",6,\n', {}, {"a": [1, 2], "b": [5, 6]}),
        ("a,1.5\nb,2\n", {}, {"column1": ["a", "b"], "column2": [1.5, 2]}),
        ("0,1\n5,7\n", {"header": True}, {"0": [5], "1": [7]}),
        ("a,b\nc,d\n", {"header": False}, {"column1": ["a", "c"], "column2": ["b", "d"]}),
        ("id,2019,2020\n1,5,6\n", {}, {"id": [1], "2019": [5], "2020": [6]}),
        (",a,a,A\n0,1,2,3\n", {}, {"column1": [0], "a": [1], "a_2": [2], "A": [3]}),
        ('"a"");--",$1\n1,2\n', {"header": True}, {'a");--': [1], "$1": [2]}),
        ('a,b\n"x\n\n,\ny",1\n', {}, {"a": ["x\n\n,\ny"], "b": [1]}),
        ('a,b\n5" disk,1\n,\nx,2\n', {}, {"a": ['5" disk', "x"], "b": [1, 2]}),
        ('a,b\n1, "x,y" \n2,z,,\n', {}, {"a": [1, 2], "b": ["x,y", "z"]}),
        ("a;b\n1,234;1\n", {"decimal": ","}, {"a": [1.234], "b": [1]}),
        ("a;b\n1,234;1\n", {"decimal": "."}, {"a": [1234.0], "b": [1]}),
        ("a;b\n1.234;0,5\n", {}, {"a": [1234.0], "b": [0.5]}),
        ("x,y\na,b\n1,2\n", {"skip_rows": 1}, {"a": [1], "b": [2]}),
        ("  a   b\n  1  20\n", {"separator": " "}, {"a": [1], "b": [20]}),
        ("a\tb\nx,y\t1\n", {"separator": "tab"}, {"a": ["x,y"], "b": [1]}),
        ("a\r\nKöln\r\n".encode("utf-16"), {"encoding": "utf-16"}, {"a": ["Köln"]}),
        ("a\nKöln\n".encode("cp1252"), {"encoding": "cp1252"}, {"a": ["Köln"]}),
    ],
)
def test_layouts_and_options(read, content, options, columns):
    assert_holds(read(content, **options), columns)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("a,b\n", {}, "no rows"),
        (column("1,234", "5"), {}, "column 'x' has '1,234'.*--decimal"),
        ("a;b\n1.234;1\n", {}, "column 'a' has '1.234'.*--decimal"),
        (column("1,5", "2.5"), {}, "mixed.*'2.5'.*'1,5'"),
        (column("1.5"), {"decimal": ","}, "'1.5'.*--decimal ','"),
        (column("(1.5)", "2"), {}, r"column 'x' has '\(1.5\)'"),
        (column("1.5 mm", "2 mm"), {}, "column 'x' has '1.5 mm'.*--categorical"),
        (column("5%", "0.1"), {}, "column 'x' mixes units"),
        ("T\n\na,b\n1,2\n\n3\n4,5\n6,7\n", {}, r"line 6 \(starting '3'\) has 1 cell but line 3"),
        ('a,b\n"x\ny",2\n3,4,5\n6,7\n8,9\n', {}, "line 4 .* has 3 cells"),
        ('a,b\n1,2\n3,"x\n4,5\n', {}, "line 3 has a quote"),
        ("v\n1,5\n2,5\n", {}, "line 1 .*--skip-rows 1.*--separator ';'"),
        ("name\nDoe, Jo\nRoe, Al\n", {}, "--skip-rows 1.*--separator ';'"),
        ("Title,\na,b\nc,d\n", {}, "line 1 may be a title.*--skip-rows 1"),
        ("Speeds\nv\n1\n2\n3\n", {}, "line 1 may be a title.*--skip-rows 1"),
        ("# by Jo, Al\n# 2024\na,b\n1,2\n3,4\n", {}, "line 2 .*--skip-rows"),
        ("a b\n1.5 2\n3 4\n", {}, "--separator ' '"),
        ("a b\n1 1.5 2\n2 3 4\n", {}, "--separator ' '"),
        ("a,b\n1,1,5\n2,2,6\n", {}, "line 1 .*add the name that it lacks"),
        ("land,2019,2020\nPeru,5,6\n", {}, "line 1 .*--header or --no-header"),
        ("yes,no\nno,no\nyes,yes\n", {}, "--header or --no-header"),
        ("a,b\nx,1\ny,2\nTotal,3\n", {}, "last row .'Total'"),
        ("a\nKöln\n".encode("cp1252"), {}, "not utf-8 text.*--encoding"),
        (CLEAN, {"encoding": "nonesuch"}, "--encoding 'nonesuch'"),
        (CLEAN, {"skip_rows": 9}, "--skip-rows 9"),
        (CLEAN, {"skip_rows": -1}, "--skip-rows"),
        (CLEAN, {"separator": "::"}, "--separator"),
        (CLEAN, {"decimal": "x"}, "--decimal"),
        (CLEAN, {"name": "table.parquet"}, "not a Parquet file"),
        (CLEAN, {"name": "table.xlsx"}, "save the table as CSV"),
    ],
)
def test_bad_input_gets_one_line_with_the_cause(read, content, options, message):
    with pytest.raises(ValueError, match=message) as caught:
        read(content, **options)
    assert "\n" not in str(caught.value)


def test_a_long_cell_is_not_taken_for_an_open_quote(read):
    assert len(read(column("a" * 200_000, "b")).frame["x"][0]) == 200_000


def test_an_open_quote_deep_in_a_file_swallows_no_rows(read):
    with pytest.raises(ValueError, match="line 5002 has a quote"):
        read(column(*["a"] * 5000, '"b', *["c"] * 5000))


@pytest.mark.parametrize("name", ["absent.csv", "absent.parquet", "."])
def test_a_missing_file_is_named(tmp_path, name):
    with pytest.raises(ValueError, match=tmp_path.name):
        read_table(tmp_path / name)


def test_a_name_is_not_a_pattern(read):
    read("a\n1\n", name="t1.csv")
    assert_holds(read("a\n2\n", name="t[1].csv"), {"a": [2]})


def test_notes_tell_what_was_skipped(read):
    assert read(CLEAN + ",,\n\n").notes == ()
    title, blanks = read("Survey\n" + CLEAN + ",,\nwest,1,1\n").notes
    assert "above line 2" in title
    assert "skipped: 1" in blanks
    assert "no header" in read("5\n6\n").notes[0]
    assert read(column("1", "None")).notes == ("column 'x' has 'None', which is read as missing",)


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("x\n1\n\n \n4\n\n", [1, NAN, NAN, 4]),
        ("x,y\n1,a\n,\n\n4,b\n,\n\n", [1, NAN, 4, NAN]),
        ("x\ty\r\n\t\r\n2\ta\r\n", [NAN, 2]),
        ('x;y;z\n1;"a\n;;\nb";c\n;\n3;d;e', [1, NAN, 3]),
    ],
)
def test_blank_rows_can_be_gaps(read, content, values):
    np.testing.assert_array_equal(read(content, blank_rows="missing").frame["x"], values)
    assert read(content).frame["x"].tolist() == [value for value in values if value == value]
    with pytest.raises(ValueError, match=r"line \d is blank.*--blank-rows"):
        read(content, blank_rows="refuse")


@pytest.mark.parametrize(
    "content",
    ["x,y\n{},a\n,\n,\n\n", "x\n{}\n\n\n", "x\n\n{}\n"],
)
def test_blank_rows_around_the_data_are_never_refused(read, content):
    assert read(content.format(7), blank_rows="refuse").frame["x"].tolist() == [7]


def test_a_double_spaced_column_has_no_gaps(read):
    source = read("\r\r\n".join("x1234567"), blank_rows="refuse")
    assert_holds(source, {"x": range(1, 8)})
    assert "skipped: 7" in source.notes[0]


def test_empty_lines_are_no_rows_of_a_wider_table(read):
    assert_holds(read(CLEAN.replace("\n", "\n\n"), blank_rows="refuse"), COLUMNS)


def test_as_numbers_overrules_codes_and_dates(read):
    source = read("x,y\n007,20240131\n", as_numbers=lambda name: True)
    assert_holds(source, {"x": [7], "y": [20240131]})


def test_parquet(tmp_path):
    noon = datetime.datetime(2024, 1, 31, 12, tzinfo=datetime.UTC)
    table = {
        "x": pa.array([1, 2], pa.int8()),
        "X": [1, None],
        "price": [decimal.Decimal("1.50"), None],
        "flag": [True, None],
        "label": [" a ", "NA"],
        "digits": ["1.5", "2"],
        "group": [7, 8],
        "day": [noon.date(), None],
        "moment": [noon, None],
    }
    pq.write_table(pa.table(table), tmp_path / "t[1].parquet")
    expected = {
        "x": [1, 2],
        "X": [1, NAN],
        "price": [1.5, NAN],
        "flag": ["true", None],
        "label": ["a", None],
        "digits": [1.5, 2],
        "group": ["7", "8"],
        "day": np.array(["2024-01-31", "NaT"], "datetime64[us]"),
        "moment": pd.to_datetime([noon, None]),
    }
    assert_holds(
        read_table(tmp_path / "t[1].parquet", as_text=lambda name: name == "group"), expected
    )


def test_a_suffix_never_takes_a_later_name():
    assert distinct_names(["a", "a", "a_2", "a"]) == ["a", "a_3", "a_2", "a_4"]
