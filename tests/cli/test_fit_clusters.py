import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose

import latently as lt


@pytest.fixture
def birds(command):
    rng, groups = np.random.default_rng(0), np.arange(80) % 2
    frame = pd.DataFrame(
        {
            "ring": np.arange(80) * 3,
            "mass": (rng.normal(size=80) + 9 * groups).round(2),
            "wing": (rng.normal(size=80) + 20 - 5 * groups).round(2),
            "call": np.where(groups, "=chirp", "$caw$"),
            "times": rng.integers(1, 4, 80),
        }
    )
    frame.loc[3, "mass"] = frame.loc[5, "call"] = np.nan
    frame.to_csv("birds.csv", index=False)
    return frame


def test_the_main_job(command, data_folder):
    penguins = data_folder / "tables" / "penguins.csv"
    code, out, err = command(
        "fit",
        "mixture",
        penguins,
        "--components",
        "1-6",
        "--output",
        "rows.csv",
        "--plot",
        "fit.png",
    )
    assert (code, err) == (0, "")
    lines = [line.split() for line in out.splitlines()]
    assert "344 rows" in out
    assert ["sex", "categorical", "11", "female,", "male"] in lines
    assert ["body_mass_g", "numeric", "2"] in lines
    assert ["5", "-5764.5", "109", "12165.7", "chosen"] in lines
    rows = pd.read_csv("rows.csv")
    pd.testing.assert_frame_equal(rows.iloc[:, :8], pd.read_csv(penguins))
    probabilities = rows.filter(like="probability_").to_numpy()
    assert_allclose(probabilities.sum(axis=1), 1)
    assert (rows.cluster == probabilities.argmax(axis=1)).all()
    assert (rows.groupby("cluster").species.nunique() == 1).all()
    assert imread("fit.png").std() > 0.05


def test_json_gives_the_librarys_fit(command, birds):
    code, out, _ = command(
        "fit",
        "mixture",
        "birds.csv",
        "--components",
        "2",
        "--ignore",
        "ring",
        "--weight",
        "times",
        "--json",
    )
    result, data = json.loads(out), birds[["mass", "wing", "call"]]
    expected = lt.Mixture(2, random_state=0).fit(data, sample_weight=birds.times)
    assert (code, result["n_rows"], result["column_types"]["times"]) == (0, 80, "weight")
    assert_allclose(result["log_likelihood"], expected.log_likelihood(data, birds.times))
    assert_allclose(result["parameters"]["numeric__means"], expected.numeric__means_)


def test_a_spreadsheets_file_gives_the_clean_files_result(command, birds):
    text = birds.to_csv(sep=";", decimal=",", na_rep="n/a", index=False, lineterminator="\r\n")
    Path("saved.csv").write_bytes(f"\ufeffRinging log\r\n\r\n{text}\r\n".encode())
    options = "--components", "2", "--columns", "mass, wing,call", "--json"
    clean, saved = (
        command("fit", "mixture", name, *options).out for name in ("birds.csv", "saved.csv")
    )
    assert json.loads(saved) == json.loads(clean)


def test_known_labels_name_the_clusters_and_stay_text(command, birds):
    options = "--columns", "mass,wing", "--labels", "call", "--family", "student-t"
    assert (
        command(
            "fit",
            "mixture",
            "birds.csv",
            *options,
            "--components",
            "1-2",
            "--output",
            "o.csv",
            "--plot",
            "o.svg",
        ).code
        == 0
    )
    assert pd.read_csv("o.csv").cluster[4:6].tolist() == ["$caw$", "'=chirp"]


def test_columns_that_were_left_out_keep_their_numbers_in_parquet(command, birds):
    assert (
        command(
            "fit",
            "kmeans",
            "birds.csv",
            "--columns",
            "wing",
            "--components",
            2,
            "--output",
            "o.parquet",
        ).code
        == 0
    )
    rows = pd.read_parquet("o.parquet")
    pd.testing.assert_frame_equal(rows[["ring", "mass"]], birds[["ring", "mass"]])
    assert rows.cluster.nunique() == 2


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("mixture absent.csv", "absent.csv: No such file"),
        ("mixture birds.csv --columns mass,wings", "unknown column 'wings'"),
        ("mixture birds.csv --ignore rung", "unknown column 'rung'"),
        ("mixture stray.csv", "Column 'wing', row 7, holds 'tall'"),
        ("mixture birds.csv --components 6-1", "--components"),
        ("mixture birds.csv --components 500", "more than the rows"),
        ("mixture birds.csv --criterion best", "--criterion"),
        ("mixture birds.csv --output birds.csv", "is the input file"),
        ("mixture birds.csv --plot fit.doc", ".png"),
        ("mixture birds.csv --family poisson", "Column 'mass', row 1"),
        ("kmeans birds.csv", "--ignore call"),
        ("mixtures birds.csv", "is no model"),
    ],
)
def test_bad_input_gets_one_line_and_exit_code_2(command, birds, words, cause):
    birds.astype({"wing": object}).replace({"wing": {birds.wing[6]: "tall"}}).to_csv(
        "stray.csv", index=False
    )
    code, out, err = command("fit", *words.split())
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_help_loads_no_model():
    code = """import sys, latently.cli
latently.cli.main(['fit', 'mixture', '--help'])
print('numpy' in sys.modules)"""
    out = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "--components" in out
    assert out.endswith("False\n")
