"""Many outputs of few states, against the textbook filter and plain conditioning."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import latently as lt
from latently.statespace import direct, parameters
from latently.statespace.gaps import OutputNoise
from tests.statespace.case import covariance, model_of, random_values, textbook, with_gaps


def panel(is_independent, missing, n_rows=25, p=50):
    rng = np.random.default_rng(0)
    values = random_values(rng, 3, p)
    if is_independent:
        values["observation_cov"] = np.diag(rng.uniform(0.1, 3, p))
    y = with_gaps(model_of(values).sample(n_rows, 0)[0], missing)
    y[[0, 7]] = np.nan
    if missing:
        y[9, 2:] = np.nan  # fewer outputs than states
    return values, y


@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize("is_independent", [True, False])
def test_inference_matches_the_textbook(is_independent, missing):
    values, y = panel(is_independent, missing)
    model, (total, means, covs, lagged) = model_of(values), textbook(values, y)
    states, scores = model.smooth(y), model.score_samples(y)
    assert_allclose(model.log_likelihood(y), total, rtol=1e-12)
    assert_allclose(scores.cumsum()[[0, 10]], [0, textbook(values, y[:11])[0]], atol=1e-9)
    assert_allclose(model.log_likelihood([y, y]), 2 * total, rtol=1e-12)
    for found, expected in [(states.mean, means), (states.cov, covs), (states.lag_cov[1:], lagged)]:
        assert_allclose(found, expected, atol=1e-11)
    ahead = values["transition"] @ means[-1] + values["transition_offset"]
    expected = values["observation"] @ ahead + values["observation_offset"]
    assert_allclose(model.forecast(y, 2).mean[0], expected, atol=1e-10)


@pytest.mark.filterwarnings("ignore:EM had not converged")
@pytest.mark.parametrize("missing", [0, 0.3])
def test_steps_of_em_are_those_over_all_the_outputs(missing, monkeypatch):
    values, y = panel(True, missing, 80)
    steps = {"max_iter": 2, "tol": 0, "accelerate": False}
    model = lt.StateSpaceModel(3, init=values, diagonal=["observation_cov"], **steps)
    found = model.fit([y[:50], y[50:]]).parameters_
    monkeypatch.setattr(parameters, "LEAST_OUTPUTS", np.inf)
    for name, value in model.fit([y[:50], y[50:]]).parameters_.items():
        assert_allclose(found[name], value, atol=1e-9)


@pytest.mark.parametrize("variance", [1e-20, 0])
def test_an_output_with_next_to_no_noise_costs_the_others_no_digits(variance):
    values, _ = panel(True, 0)
    values["observation_cov"][20, 20] = variance
    y = with_gaps(model_of(values).sample(20, 0)[0], 0.1)
    assert_allclose(model_of(values).log_likelihood(y), textbook(values, y)[0], rtol=1e-9)


@pytest.mark.parametrize("form", ["regular", "singular", "diagonal", "varying"])
def test_missing_noise_is_conditioned_on_the_observed(form):
    rng, p = np.random.default_rng(0), 12
    covs = np.array([covariance(rng, p, 4 if form == "singular" else None) for _ in range(30)])
    covs = covs * np.eye(p) if form == "diagonal" else covs
    gaps = rng.random((30, p)) < np.linspace(0, 1, 30)[:, None]
    rows = []
    for unseen in OutputNoise(covs if form == "varying" else covs[0]).unseen(gaps):
        for row, columns, weights, rest in zip(*unseen, strict=True):
            cov, seen = covs[row if form == "varying" else 0], ~gaps[row]
            slopes = cov[columns][:, seen] @ np.linalg.pinv(cov[seen][:, seen], 1e-10)
            assert_allclose(weights @ cov, slopes @ cov[seen], atol=1e-9)
            assert_allclose(rest, (cov[columns] - slopes @ cov[seen])[:, columns], atol=1e-9)
            rows.append(row)
    assert sorted(rows) == np.flatnonzero(gaps.any(axis=1)).tolist()


def test_probing_the_curvature_of_many_axes_reaches_the_same_maximum(monkeypatch):
    rng = np.random.default_rng(0)
    y = model_of(random_values(rng, 2, 8)).sample(150, 0)[0]
    model = lt.StateSpaceModel(3, n_init=1, random_state=0)
    found = model.fit(y).history_
    monkeypatch.setattr(direct, "_MOST_DIFFERENCES", np.inf)
    assert len(found) > 50
    assert_allclose(found[-1], model.fit(y).history_[-1], atol=0.05)


def test_too_few_rows_with_gaps_for_correlated_noise_are_refused():
    y = panel(True, 0.1, n_rows=120)[1]
    with pytest.raises(ValueError, match="120 rows are too few for the noise covariance"):
        lt.StateSpaceModel(2).fit(y)
