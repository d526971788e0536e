import os
import stat

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from latently._core.files import check_destination
from latently.cli import writing
from latently.cli.reading import read_table
from latently.cli.writing import write_rows

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")


@pytest.fixture
def rewrite(tmp_path):
    def rewrite(content, added, name="out.csv", source_name="in.csv"):
        (tmp_path / source_name).write_bytes(content.encode())
        arrays = {key: np.asarray(values) for key, values in added.items()}
        write_rows(read_table(tmp_path / source_name), arrays, tmp_path / name)
        return tmp_path / name

    return rewrite


def text(path):
    return path.read_bytes().decode()


def test_cells_stay_as_written(rewrite):
    path = rewrite(
        ',zip,x,x\n0,02134,1.50, a \n1,10001,n/a,"b,""c"""\n',
        {"k": [1, 0], "p": [0.1 + 0.2, np.nan], "label": np.array(["u", None], dtype=object)},
    )
    assert text(path) == (
        ',zip,x,x,k,p,label\n0,02134,1.50, a ,1,0.30000000000000004,u\n1,10001,n/a,"b,""c""",0,,\n'
    )


@pytest.mark.parametrize(
    ("content", "source_name", "name", "expected"),
    [
        ("\ufeffa;b\n1.000,5;x\n", "in.csv", "out.csv", "\ufeffa;b;p\n1.000,5;x;-0,25\n"),
        ("a;b\n1,5;x\n", "in.csv", "out.TSV", "a\tb\tp\n1,5\tx\t-0,25\n"),
        ("a\tb\n1.5\tx\n", "in.tsv", "out.csv", "a,b,p\n1.5,x,-0.25\n"),
        ("a\tb\n1,5\tx\n", "in.tsv", "out.csv", "a;b;p\n1,5;x;-0,25\n"),
        ("Title\n\na,b,\n1,x,\n,,\n", "in.csv", "out.csv", "a,b,p\n1,x,-0.25\n"),
        ("7\n", "in.csv", "out.csv", "column1,p\n7,-0.25\n"),
    ],
)
def test_separator_and_decimal_mark(rewrite, content, source_name, name, expected):
    assert text(rewrite(content, {"p": [-0.25]}, name, source_name)) == expected


def test_a_clash_of_names_loses_nothing(rewrite):
    assert text(rewrite("k,k_2\n5,6\n", {"k": [7]})) == "k,k_2,k_3\n5,6,7\n"


def test_formulas_stay_text(rewrite):
    path = rewrite(
        "=a,b\n=1+1,-1\n @x,+2\n-1+2,-3e-2\n-4.5,4\n-,5\n", {"+c": ["-x", "y", "y", "y", "+A1"]}
    )
    assert text(path).splitlines() == [
        "'=a,b,'+c",
        "'=1+1,-1,'-x",
        "' @x,+2,y",
        "'-1+2,-3e-2,y",
        "-4.5,4,y",
        "-,5,'+A1",
    ]


def test_rows_keep_their_order_across_blocks(rewrite):
    rows = np.arange(300_000)
    frame = read_table(rewrite("i\n" + "\n".join(map(str, rows)), {"j": rows})).frame
    np.testing.assert_array_equal(frame, np.column_stack([rows, rows]))


def test_csv_to_parquet_has_numbers(rewrite):
    path = rewrite('a.b;"z""ip"\n1,5;02134\nNA;=x\n', {"a.b": [1, 2]}, "out.parquet")
    assert pq.read_table(path).to_pydict() == {
        "a.b": [1.5, None],
        'z"ip': ["02134", "=x"],
        "a.b_2": [1, 2],
    }


def test_a_long_parquet_file_compresses_what_repeats(rewrite, monkeypatch):
    monkeypatch.setattr(writing, "_GROUP_ROWS", 4000)
    rows = np.arange(10_000)
    added = {"noise": np.random.default_rng(0).normal(size=len(rows)), "half": rows % 2 / 2}
    file = pq.ParquetFile(rewrite("i\n" + "\n".join(map(str, rows)), added, "out.parquet"))
    assert file.read().equals(pa.table({"i": rows} | added))
    sizes = [file.metadata.row_group(1).column(i).total_compressed_size for i in (1, 2)]
    assert sizes[0] > 10 * sizes[1]


def test_parquet_keeps_its_types(tmp_path):
    table = pa.table({"a": pa.array([-1, None], pa.int8()), "b": [True, False], "c": [[1], []]})
    pq.write_table(table, tmp_path / "in.parquet")
    source = read_table(tmp_path / "in.parquet")
    write_rows(source, {}, tmp_path / "out.parquet")
    write_rows(source, {"p": np.array([0.5, 1])}, tmp_path / "out.csv")
    assert pq.read_table(tmp_path / "out.parquet").cast(table.schema).equals(table)
    assert pq.read_schema(tmp_path / "out.parquet").types[:2] == [pa.int8(), pa.bool_()]
    assert text(tmp_path / "out.csv") == "a,b,c,p\n-1,true,[1],0.5\n,false,[],1.0\n"


def test_bad_requests(rewrite):
    with pytest.raises(ValueError, match=r"must end in \.csv"):
        rewrite("a\n1\n", {}, "out.xlsx")
    with pytest.raises(ValueError, match=r"'p' has shape \(2,\)"):
        rewrite("a\n1\n", {"p": [1, 2]})
    with pytest.raises(ValueError, match="is the input file"):
        rewrite("a\n1\n", {}, "in.csv")


def test_a_failed_write_leaves_the_old_file_alone(rewrite, tmp_path, monkeypatch):
    def fill_the_disk(*_):
        raise OSError(28, "No space left on device")

    path = rewrite("a\n1\n", {})
    monkeypatch.setattr(writing, "joined", fill_the_disk)
    with pytest.raises(ValueError, match="No space left"):
        rewrite("b\n2\n", {})
    assert text(path) == "a\n1\n"
    assert {file.name for file in tmp_path.iterdir()} == {"in.csv", "out.csv"}


@posix_only
def test_permissions_are_ordinary_and_then_kept(rewrite, tmp_path):
    path = rewrite("a\n1\n", {})
    assert path.stat().st_mode == (tmp_path / "in.csv").stat().st_mode
    path.chmod(0o600)
    assert stat.S_IMODE(rewrite("a\n2\n", {}).stat().st_mode) == 0o600


@posix_only
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("in.csv", "is the input file"),
        ("soft.csv", "is the input file"),
        ("hard.csv", "is the input file"),
        ("absent/out.csv", "no folder"),
        (".", "is a folder"),
    ],
)
def test_unsafe_destinations(tmp_path, name, message):
    source = tmp_path / "in.csv"
    source.touch()
    (tmp_path / "soft.csv").symlink_to(source)
    (tmp_path / "hard.csv").hardlink_to(source)
    check_destination(tmp_path / "figure.png", source)
    with pytest.raises(ValueError, match=message):
        check_destination(tmp_path / name, source)


def test_parquet_takes_any_name(rewrite):
    names = ['a"; DROP TABLE cells; --', "b.c", "$1", "x, y"]
    path = rewrite("n\n1\n", dict.fromkeys(names, (1.5,)), "out.parquet")
    assert pq.read_schema(path).names == ["n", *names]
