"""EM and direct maximisation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import latently as lt
from tests.statespace.case import TRUTH, data, model_of, random_values, with_gaps
from tests.statespace.oracle import condition

LEVEL = {"init": {"transition": 1, "observation": 1}, "fixed": ("transition", "observation")}


def steps(count, n, X, controls=None, **settings):
    settings = {"max_iter": count, "tol": 0, "accelerate": False, "random_state": 0} | settings
    with pytest.warns(lt.ConvergenceWarning):
        return lt.StateSpaceModel(n, **settings).fit(X, controls=controls)


def regression(pieces, own):
    """Coefficients and residual covariance from (mean, cov) of [targets, regressors]."""
    gram = sum(
        np.outer(mean, mean) + np.pad(cov, (0, len(mean) - len(cov))) for mean, cov in pieces
    )
    coefficients = np.linalg.solve(gram[own:, own:], gram[own:, :own]).T
    return coefficients, (gram[:own, :own] - coefficients @ gram[own:, :own]) / len(pieces)


@pytest.mark.parametrize("diagonal", [(), ("observation_cov", "transition_cov")])
def test_one_step_is_the_regression_on_the_dense_posterior(diagonal):
    rng, (n, p) = np.random.default_rng(0), (2, 3)
    values = random_values(rng, n, p, 1)
    values |= {name: np.diag(values[name].diagonal()) for name in diagonal}
    parts = [with_gaps(rng.normal(size=(length, p)), 0.3, length) for length in (6, 1, 4)]
    controls = [rng.normal(size=(len(part), 1)) for part in parts]
    starts, moves, outputs = [], [], []
    for y, u in zip(parts, controls, strict=True):
        truth = condition(values, y, u)
        mean, joint = truth.mean.ravel(), truth.joint.reshape(truth.mean.size, -1)
        for t in range(len(y)):
            x, seen = t * (n + p) + np.arange(n), t * (n + p) + n + np.arange(p)
            move = (moves, np.r_[x, x - n - p], [*u[t], 1]) if t else (starts, x, [1])
            for pieces, at, known in move, (outputs, np.r_[seen, x], [1]):
                pieces.append((np.r_[mean[at], known], joint[np.ix_(at, at)]))
    (m, P), (A, Q), (C, R) = regression(starts, n), regression(moves, n), regression(outputs, p)
    expected = {
        "transition": A[:, :n], "control": A[:, n:-1], "transition_offset": A[:, -1],
        "observation": C[:, :n], "observation_offset": C[:, -1], "initial_mean": m[:, 0],
        "transition_cov": Q, "observation_cov": R, "initial_cov": P,
    }  # fmt: skip
    expected |= {name: np.diag(expected[name].diagonal()) for name in diagonal}
    found = steps(1, n, parts, controls, init=values, diagonal=diagonal).parameters_
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert_allclose(found[name], value, atol=1e-10, err_msg=name)


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_em_never_falls(seed, accelerate):
    X = data(150, 0.2, seed)
    model = steps(40, 1 + seed, [X[:90], X[90:]], accelerate=accelerate, n_init=1)
    assert len(model.history_) == 40
    assert np.diff(model.history_).min() > -1e-9
    assert_allclose(model.history_[-1], model.log_likelihood([X[:90], X[90:]]), rtol=1e-11)


@pytest.mark.parametrize("name", TRUTH)
def test_each_parameter_can_be_held(name):
    model = steps(15, 2, data(100, 0.1), init=TRUTH, fixed=(name,), accelerate=True)
    assert_array_equal(model.parameters_[name], TRUTH[name])
    assert np.diff(model.history_).min() > -1e-9


def test_the_default_fit_recovers_a_model_from_unequal_sequences():
    rng = np.random.default_rng(0)
    truth = model_of(TRUTH, control=[[1.0], [-0.5]])
    controls = [rng.normal(size=(length, 1)) for length in rng.integers(5, 90, 40)]
    parts = [with_gaps(truth.sample(len(u), rng, controls=u)[0], 0.1, len(u)) for u in controls]
    model, start = lt.StateSpaceModel(2, random_state=0), steps(1, 2, parts, controls)
    model.fit(parts, controls=controls)
    true_total = truth.log_likelihood(parts, controls=controls)
    assert start.history_[0] < true_total < model.history_[-1] < true_total + model.n_parameters_
    assert_allclose(np.poly(model.transition_), np.poly(TRUTH["transition"]), atol=0.04)
    assert_allclose(model.observation_cov_, TRUTH["observation_cov"], atol=0.15)
    assert model.n_parameters_ == 4 + 6 + 3 + 6 + 2 + 3 + 3 + 2 - 4


@pytest.mark.parametrize("seed", range(4))
def test_the_default_fit_converges_on_one_sequence(seed):
    X = data(200, 0.1, seed)
    model = lt.StateSpaceModel(2, random_state=seed).fit(X)
    assert model.converged_
    assert model.log_likelihood(X) > model_of(TRUTH).log_likelihood(X)


def test_the_default_fit_is_the_same_in_any_units():
    X, scale, shift = data(200, 0.15), np.array([1e-8, 3.0, 1e9]), np.array([0, -3e5, 4e12])
    model, other = (lt.StateSpaceModel(2, random_state=0).fit(Y) for Y in (X, X * scale + shift))
    jacobian = (~np.isnan(X) * np.log(scale)).sum()
    assert_allclose(other.history_[-1] + jacobian, model.history_[-1], atol=1e-5)
    assert_allclose((other.impute(X * scale + shift) - shift) / scale, model.impute(X), atol=1e-3)


@pytest.mark.parametrize("shift", [0, 1000, 1e9])
@pytest.mark.parametrize("method", ["em", "direct"])
def test_a_local_level_gives_the_nile_figures_at_any_offset(table, method, shift):
    model = lt.StateSpaceModel(1, method=method, **LEVEL).fit(table("nile")["flow"] + shift)
    assert model.initial_cov_ == "diffuse"
    assert_allclose(model.observation_cov_, 15098.5, rtol=1e-4)
    assert_allclose(model.transition_cov_, 1469.18, rtol=1e-4)
    assert_allclose(model.history_[-1], -633.464564, atol=1e-6)


def test_em_and_the_direct_search_agree_with_a_loading_and_varying_matrices():
    rng = np.random.default_rng(0)
    held = {
        "transition": np.array([[[1, dt], [0, 0.9]] for dt in rng.uniform(0.5, 2, 300)]),
        "observation": rng.normal(size=(300, 2, 2)),
        "noise_loading": [[0.5], [1.0]],
        "initial_cov": "diffuse",
    }
    y = with_gaps(model_of(held, transition_cov=0.5, observation_cov=[1, 2]).sample(300, 0)[0], 0.2)
    by_em, direct = (lt.StateSpaceModel(2, init=held, method=m).fit(y) for m in ("em", "direct"))
    assert_allclose(by_em.transition_cov_, direct.transition_cov_, rtol=1e-3)
    assert_allclose(by_em.observation_cov_, direct.observation_cov_, atol=1e-3)
    assert by_em.n_parameters_ == 4


def test_a_mapping_gives_the_exact_autoregressive_fit():
    def stationary(theta):
        weight, variance = theta
        return {
            "transition": weight,
            "transition_cov": variance,
            "initial_cov": variance / (1 - weight**2),
        }

    def exact(weight, variance):
        first = norm.logpdf(y[0], 0, (variance / (1 - weight**2)) ** 0.5)
        return first + norm.logpdf(y[1:], weight * y[:-1], variance**0.5).sum()

    rest = {"observation": 1, "observation_cov": 0}
    y = model_of(stationary([0.97, 4e-6]) | rest).sample(400, 0)[0].ravel()
    model = lt.StateSpaceModel(1, mapping=stationary, init=rest | {"theta": [0, 1.0]}).fit(y)
    assert_allclose(model.log_likelihood(y), exact(*model.theta_))
    for nudge in 1e-4 * np.vstack([np.eye(2), -np.eye(2)]):
        assert exact(*model.theta_ * (1 + nudge)) < model.history_[-1]
    assert (model.n_parameters_, model.converged_) == (2, True)


def test_one_sequence_does_not_collapse_onto_its_first_row(table):
    model = lt.StateSpaceModel(1, random_state=0).fit(table("nile")["flow"])
    assert_array_equal(model.initial_cov_, model.transition_cov_)
    assert 10_000 < model.observation_cov_.item() < 20_000


def test_full_noise_needs_more_rows_than_columns():
    with pytest.raises(ValueError, match="Keep it diagonal"):
        lt.StateSpaceModel().fit(data(3))


def test_a_warm_start_carries_on():
    X = data(100, 0.1)
    model = steps(3, 2, X, init=TRUTH, warm_start=True)
    with pytest.warns(lt.ConvergenceWarning):
        model.fit(X)
    assert_allclose(model.history_, steps(6, 2, X, init=TRUTH).history_[3:])


def test_a_constant_column_and_a_copy_give_a_usable_model():
    X = data(80)
    X = np.column_stack([X[:, 0], 2 * X[:, 0], np.full(80, 7.0)])
    gappy = X.copy()
    gappy[5, 1:] = np.nan
    assert_allclose(steps(50, 2, X, accelerate=True).impute(gappy), X, atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_states": 0}, "n_states must be"),
        ({"init": {"means": 1}}, "init names the unknown parameter 'means'"),
        ({"fixed": ["transition"]}, "no value to hold"),
        ({"diagonal": ["transition"]}, "diagonal must be one of"),
        ({"init": {"control": 1}}, "needs controls with 1 column"),
        ({"init": {"initial_cov": "diffuse"}}, "without limit"),
        ({"init": {"transition_cov": np.ones(50)}}, "while transition_cov varies"),
        ({"mapping": dict}, "theta"),
        ({"n_states": 10**6}, "GB of memory"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        lt.StateSpaceModel(**settings).fit(data(50))


def test_an_explosive_trial_jump_does_not_end_a_fit():
    rng = np.random.default_rng(0)
    before, after = rng.normal(size=(2, 40)).cumsum(axis=1)
    y = np.concatenate([before.cumsum(), np.full(3000, np.nan), after])
    assert np.isfinite(lt.StateSpaceModel(2, random_state=0).fit(y).log_likelihood(y))


def test_a_held_loading_with_a_free_basis_converges():
    y = data(200, 0.1)
    plain, square, narrow = (
        lt.StateSpaceModel(2, init={"noise_loading": loading}, max_iter=250, random_state=0).fit(y)
        for loading in (None, [[1, 0], [0.5, 1]], [1, 0.5])
    )
    assert_allclose(square.log_likelihood(y), plain.log_likelihood(y), atol=0.01)
    assert square.n_parameters_ == plain.n_parameters_ == narrow.n_parameters_ + 1
    assert narrow.converged_
    assert np.diff(narrow.history_).min() > -1e-6


@pytest.mark.parametrize("persistence", [0.7, 1.0])
def test_the_origin_of_a_controls_units_does_not_change_the_fit(persistence):
    rng = np.random.default_rng(1)
    inputs, states = rng.normal(1, 1, 300), np.zeros(300)
    for t in range(1, 300):
        states[t] = persistence * states[t - 1] + 2 * inputs[t] + rng.normal()
    y = 50 + states + rng.normal(0, 0.5, 300)
    near, *far = (
        lt.StateSpaceModel(1, random_state=0).fit(y, controls=inputs + offset)
        for offset in (0, 273, 1e5)
    )
    for model in far:
        assert_allclose(model.history_[-1], near.history_[-1], atol=0.2)
        assert_allclose(model.observation_ @ model.control_, 2, atol=0.2)


@pytest.mark.parametrize("rise", [30, 3600])
def test_a_steady_rise_is_not_taken_for_coarse_rounding(rise):
    rng = np.random.default_rng(0)
    y = np.cumsum(rise + np.cumsum(rng.normal(0, 0.01, 400))) + rng.normal(0, 0.5, 400)
    init = {"transition": [[1, 1], [0, 1]], "observation": [[1, 0]]}
    model = lt.StateSpaceModel(2, init=init, fixed=list(init)).fit(y)
    assert_allclose(model.observation_cov_, 0.25, rtol=0.25)


@pytest.mark.parametrize(("period", "n_steps"), [(100, 1000), (365, 1500)])
def test_two_states_find_a_slow_cycle_in_noise(period, n_steps):
    wave = np.sin(2 * np.pi * np.arange(n_steps + period) / period)
    y = wave[:n_steps] + np.random.default_rng(0).normal(size=n_steps)
    ahead = lt.StateSpaceModel(2, random_state=0).fit(y).forecast(y, period)
    assert_allclose(ahead.mean[:, 0], wave[n_steps:], atol=0.3)
