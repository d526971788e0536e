"""What every model promises."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags

import latently as lt
from tests.contract.families import COLUMN_SCALE, SCALE, SHIFT
from tests.contract.models import MODELS, flat, parameters


def cases(applies=lambda case: True):
    chosen = {name: case for name, case in MODELS.items() if applies(case)}
    return pytest.mark.parametrize("case", chosen.values(), ids=chosen)


def rows(case, n_rows=120, seed=0):
    """The case's data, with gaps if the model takes them."""
    return case.data(n_rows, 0.15 * get_tags(case.model).input_tags.allow_nan, seed)


def independent_rows(case):
    return case.independent_rows


every_model = cases()
generative = cases(lambda case: case.log_likelihood)
fitted_by_em = cases(lambda case: case.has("accelerate"))


@cases(independent_rows)
def test_integer_weights_equal_repeated_rows(case):
    X = rows(case)
    counts = np.random.default_rng(1).integers(0, 4, len(X))
    settings = case.plain_steps(X)
    weighted = case.fit(X, counts, **settings)
    repeated = case.fit(X.repeat(counts, axis=0), **settings)
    if case.has("init"):
        assert_allclose(
            flat(parameters(weighted)), flat(parameters(repeated)), rtol=1e-9, atol=1e-12
        )
    assert_allclose(
        weighted.score(X, sample_weight=counts), repeated.score(X.repeat(counts, axis=0)), rtol=1e-7
    )


@generative
def test_likelihood_with_gaps_is_the_explicit_marginal(case):
    X = case.data(120, 0.25, 0)
    X[7] = np.nan
    model = case.fit(X, max_iter=5)
    expected = case.log_likelihood(parameters(model), X)
    assert_allclose(model.log_likelihood(X), expected, rtol=1e-11)
    assert_allclose(model.score_samples(X).sum(), expected, rtol=1e-11)
    assert_allclose(model.score(X) * len(X), expected, rtol=1e-11)
    assert_allclose(model.history_[-1], expected, rtol=1e-11)
    assert_allclose(model.bic(X) - model.aic(X), model.n_parameters_ * (np.log(len(X)) - 2))


@fitted_by_em
@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("prior", [None, "weak"])
def test_em_never_falls(case, accelerate, prior):
    for seed in range(3):
        settings = {"n_init": 1, "tol": 0, "max_iter": 40, "accelerate": accelerate, "prior": prior}
        history = case.fit(rows(case, 200, seed), random_state=seed, **settings).history_
        assert len(history) == 40
        assert np.diff(history).min() > -1e-9


@fitted_by_em
def test_no_nearby_parameters_beat_the_fit(case):
    X = rows(case, 200)
    model = case.fit(X)
    best, rng = model.log_likelihood(X), np.random.default_rng(0)
    with warnings.catch_warnings(action="ignore", category=lt.CollapseWarning):  # it only points
        other = parameters(case.fit(rows(case, 200, seed=5), max_iter=3, init=parameters(model)))

    def between(ours, theirs, step):
        if isinstance(ours, dict):
            return {name: between(part, theirs[name], step) for name, part in ours.items()}
        if isinstance(ours, list):
            return [between(a, b, step) for a, b in zip(ours, theirs, strict=True)]
        return ours + step * (theirs - ours)

    for name, value in parameters(model).items():
        if name in ("states", "parents", *case.tied):
            continue
        for step in rng.uniform(0.002, 0.02, 2) * [1, -1]:
            moved = between(value, other[name], step)
            if name == "dofs" or (
                step < 0 and flat({name: moved}).min() < 0 <= flat({name: value}).min()
            ):
                continue  # past a bound
            setattr(model, f"{name}_", moved)
            assert model.log_likelihood(X) <= best + 1e-7, name
        setattr(model, f"{name}_", value)


@fitted_by_em
def test_each_parameter_can_be_held(case):
    X = rows(case)
    start = parameters(case.fit(rows(case, seed=3), max_iter=1, n_init=1, prior="weak"))
    for name, value in start.items():
        model = case.fit(X, init=start, fixed=(name,), max_iter=25, tol=0)
        assert_array_equal(flat({name: parameters(model)[name]}), flat({name: value}))
        assert np.diff(model.history_).min() > -1e-9
        gain = model.history_[-1] - case.log_likelihood(start, X)
        assert abs(gain) < 1e-9 if name == "tables" else gain > 1e-6  # a network has no others


@every_model
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_equals_its_array(case, frame):
    X = rows(case)
    cells = {f"c{j}": [None if np.isnan(v) else v for v in column] for j, column in enumerate(X.T)}
    expected, model = case.fit(X, max_iter=5), case.fit(frame(cells), max_iter=5)
    assert_allclose(flat(parameters(model)), flat(parameters(expected)), rtol=1e-9, atol=1e-12)
    backwards = frame(dict(reversed(cells.items())))
    assert_allclose(model.score(backwards), expected.score(X), rtol=1e-9)
    if case.log_likelihood:
        filled = model.impute(frame(cells))
        assert type(filled) is type(backwards)
        assert_allclose(
            np.array([np.asarray(filled[c]) for c in cells]).T, expected.impute(X), rtol=1e-7
        )


@cases(lambda case: case.has("n_jobs"))
def test_the_thread_count_changes_no_bit(case):
    X = rows(case, 400_000 if isinstance(case.model, lt.KMeans) else 60_000)
    settings = case.plain_steps(X, 2)
    one, three = (case.fit(X, n_jobs=n_jobs, **settings) for n_jobs in (1, 3))
    assert_array_equal(flat(parameters(one)), flat(parameters(three)))
    assert one.score(X) == three.score(X)


CHANGES = {
    SHIFT: (1.0, np.array([1e6, -3e5, 40.0])),
    SCALE: (1e-7, 0.0),
    COLUMN_SCALE: (np.array([1e-8, 3.0, 1e9]), 0.0),
}


@pytest.mark.parametrize(
    ("case", "change"),
    [
        pytest.param(c, change, id=f"{n}-{change}")
        for n, c in MODELS.items()
        for change in c.invariances
    ],
)
def test_the_default_fit_has_the_declared_invariances(case, change):
    X = rows(case, 200)
    scale, shift = (np.broadcast_to(part, 3)[: X.shape[1]] for part in CHANGES[change])
    moved = X * scale + shift
    model, other = case.fit(X), case.fit(moved)
    if hasattr(model, "predict") and not isinstance(getattr(model, "family", None), lt.MixtureOf):
        if isinstance(model, lt.StateSpaceModel):  # it predicts the series itself, not labels
            assert_allclose((other.predict(moved) - shift) / scale, model.predict(X), atol=1e-3)
        else:
            assert_array_equal(other.predict(moved), model.predict(X))
    if case.log_likelihood:
        jacobian = (~np.isnan(X) * np.log(scale)).sum()
        assert_allclose(other.log_likelihood(moved) + jacobian, model.log_likelihood(X), atol=1e-5)
        assert_allclose(
            (other.impute(moved) - shift) / scale, model.impute(X), rtol=1e-3, atol=1e-3
        )


@every_model
def test_float32_gives_the_fit_of_its_values(case):
    X = rows(case).astype(np.float32)
    single, double = case.fit(X, max_iter=5), case.fit(X.astype(float), max_iter=5)
    assert_allclose(flat(parameters(single)), flat(parameters(double)), rtol=1e-9, atol=1e-12)


@every_model
def test_the_data_and_the_settings_are_left_alone(case):
    X = np.asfortranarray(rows(case))
    X.flags.writeable = False
    model = case.make()
    settings = pickle.dumps(model.get_params())
    model.fit(X).score(X)
    assert pickle.dumps(model.get_params()) == settings
    if case.log_likelihood:
        filled, seen = model.impute(X), ~np.isnan(X)
        assert_array_equal(filled[seen], X[seen])
        assert np.isfinite(filled).all()


@every_model
def test_a_pickle_or_its_parameters_rebuild_the_model(case):
    X = rows(case)
    model = case.fit(X, max_iter=5)
    assert pickle.loads(pickle.dumps(model)).score(X) == model.score(X)
    settings = {} if isinstance(model, lt.KMeans) else model.get_params(deep=False)
    rebuilt = type(model).from_params(**settings, **parameters(model))
    assert_allclose(rebuilt.score(X), model.score(X), rtol=1e-12)


@every_model
def test_a_failed_fit_leaves_the_last_one_whole(case):
    X = rows(case)
    with pytest.raises(NotFittedError):
        case.make().score(X)
    model = case.fit(X)
    before, broken = model.score(X), X.copy()
    broken[11, 0] = np.inf
    with pytest.raises(ValueError, match=r"Column 0, row 11\b.* holds infinity"):
        model.fit(broken)
    assert model.score(X) == before


@generative
def test_refitting_a_sample_recovers_the_model(case):
    model = case.fit(rows(case, 300))
    drawn = model.sample(20_000, random_state=0)
    drawn = drawn[0] if isinstance(drawn, tuple) else drawn
    refitted = case.fit(drawn, init=parameters(model), tol=1e-7)
    # Twice the gain is chi-squared, with as many degrees of freedom as there are parameters.
    gain = refitted.log_likelihood(drawn) - model.log_likelihood(drawn)
    assert -1e-3 < 2 * gain < model.n_parameters_ + 5 * np.sqrt(2 * model.n_parameters_)
