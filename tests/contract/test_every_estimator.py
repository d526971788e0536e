"""What every public estimator promises, whether or not it is generative."""

import copy
import functools
import inspect
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

import latently as lt
from tests.io.saved_cases import CASES

pytestmark = pytest.mark.filterwarnings("ignore::latently.ConvergenceWarning")
every = pytest.mark.parametrize("name", CASES)


@functools.cache
def fitted(name):
    return CASES[name].fit()


def answers(model, data):
    methods = [
        m
        for m in ("score_samples", "predict_proba", "decision_function", "transform", "predict")
        if hasattr(model, m)
    ]
    return getattr(model, methods[0])(data)


def test_every_public_estimator_is_here_and_every_name_in_the_reference():
    public = [getattr(lt, name) for name in lt.__all__]
    estimators = {c for c in public if inspect.isclass(c) and issubclass(c, BaseEstimator)}
    assert estimators - {type(case.model()) for case in CASES.values()} == {lt.Family}
    reference = (Path(__file__).parents[2] / "docs" / "api.md").read_text("utf-8")
    listed = re.findall(r"^::: latently\.(\w+)", reference, re.MULTILINE)
    assert {*listed, "ConvergenceWarning"} == set(lt.__all__)


@every
def test_it_says_when_it_is_not_fitted(name):
    model = clone(fitted(name))
    for ask in (model.summary, lambda: answers(model, CASES[name].data)):
        with pytest.raises(NotFittedError):
            ask()


@every
def test_columns_are_matched_by_name_in_any_frame(name):
    data, model = CASES[name].data, fitted(name)
    expected, turned = answers(model, data), data.iloc[:, ::-1]
    for frame in (turned, pl.from_pandas(turned), pa.table(turned.reset_index(drop=True))):
        np.testing.assert_allclose(answers(model, frame), expected, rtol=1e-9, atol=1e-12)


@every
def test_a_pickle_gives_the_same_answers(name):
    data, model = CASES[name].data, fitted(name)
    twin = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(answers(twin, data), answers(model, data))


@every
def test_infinity_is_named_and_the_last_fit_stays(name):
    case, model = CASES[name], pickle.loads(pickle.dumps(fitted(name)))
    expected, bad = answers(model, case.data), case.data.copy()
    numbers = [
        n
        for n, kind in model.column_types_.items()
        if kind == "numeric" and bad[n].dtype.kind in "fi"
    ]
    column = (numbers or [n for n, kind in model.column_types_.items() if kind != "ignored"])[0]
    bad[column] = np.where(np.arange(len(bad)) == 3, np.inf, bad[column] if numbers else 1.0)
    with pytest.raises(lt.ColumnError, match=f"'{column}', row 3.* infinity"):
        model.fit(bad, **case.fit_args)
    np.testing.assert_array_equal(answers(model, case.data), expected)


@every
def test_the_data_is_left_alone_and_there_is_a_summary(name):
    case = CASES[name]
    data = case.data.copy()
    model = clone(fitted(name)).fit(data, **case.fit_args)
    pd.testing.assert_frame_equal(data, case.data)
    assert len(model.summary().splitlines()) > 1


@every
def test_it_draws_on_the_axes_that_it_is_given(name):
    ax = Figure().add_subplot()
    assert lt.plot(fitted(name), CASES[name].data, ax=ax) is ax
    assert ax.has_data() or ax.texts


def _is_fitted_without_chance(model):
    """Others draw rows, and so draw otherwise from repeated ones."""
    by_chance = lt.KMeans | lt.DirichletProcessMixture
    takes_weights = "sample_weight" in inspect.signature(model.fit).parameters
    return takes_weights and not (isinstance(model, by_chance) or hasattr(model, "shuffle"))


@pytest.mark.parametrize("name", [n for n in CASES if _is_fitted_without_chance(CASES[n].model())])
def test_a_weight_counts_rows(name):
    case, (weighted, repeated) = CASES[name], (copy.deepcopy(fitted(name)) for _ in range(2))
    if isinstance(weighted, lt.Mixture):  # whose random starts may end at different optima
        weighted.warm_start = repeated.warm_start = True
    counts = np.random.default_rng(0).integers(0, 4, len(case.data))
    weighted.fit(case.data, sample_weight=counts, **case.fit_args)
    repeated.fit(case.data.iloc[np.arange(len(counts)).repeat(counts)], **case.fit_args)
    np.testing.assert_allclose(*(answers(m, case.data) for m in (weighted, repeated)), atol=5e-3)
