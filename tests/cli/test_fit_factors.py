import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.io.saved_cases import TABLE


@pytest.fixture
def scores(data_folder):
    items = ",".join(f"x{number}" for number in range(1, 10))
    return f"{data_folder / 'tables' / 'holzinger_swineford.csv'} --columns {items}"


def test_the_published_figures_for_three_factors(run, scores):
    found = run(f"fit factor {scores} --rotation varimax --json")
    assert (found["n_components"], found["n_rows"]) == (3, 301)
    assert_allclose(found["log_likelihood"], -3706.540533, atol=1e-5)
    assert_allclose(found["uniquenesses"][:2], [0.512528, 0.748736], atol=1e-5)
    found = run(f"fit ppca {scores} --components 3 --json")
    assert_allclose(found["parameters"]["noise_variance"], 0.577933, atol=1e-6)


def test_pca_by_number_and_by_share(run):
    X = TABLE[["a", "b", "c"]]
    X.to_csv("table.csv", index=False)
    variances = np.linalg.eigvalsh(X.cov())[::-1]
    assert_allclose(run("fit pca table.csv --json")["explained_variance"], variances)
    assert run("fit pca table.csv --components 0.5 --json")["n_components"] == 1
    run("fit pca table.csv --components 2 --whiten --output rows.csv")
    assert_allclose(pd.read_csv("rows.csv").iloc[:, 3:].cov(), np.eye(2), atol=1e-9)


def test_pca_of_columns_that_leave_no_noise(run):
    TABLE[["a", "b"]].assign(total=TABLE["a"] + TABLE["b"]).to_csv("table.csv", index=False)
    for count in (2, 3):
        found = run(f"fit pca table.csv --components {count} --save m.ltm --json")
        assert_allclose(sum(found["explained_variance_ratio"]), 1)
        assert run("predict m.ltm table.csv --json")["n_rows"] == len(TABLE)


def test_a_range_of_factors(run, scores):
    assert run(f"fit factor {scores} --components 1-4 --json")["n_components"] == 3
    assert run(f"fit ppca {scores} --components 1-2 --json")["n_components"] == 2
