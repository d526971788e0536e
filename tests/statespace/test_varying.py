"""Matrices that change at every step of a long or wide series, against the textbook filter."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import latently as lt
from latently.inference.kalman import system
from latently.inference.kalman.passes import Pass, Series
from latently.statespace import parameters
from tests.statespace.case import model_of, random_values, textbook, with_gaps

OUTPUTS = ["observation", "observation_cov", "observation_offset"]
MOVES = ["transition", "transition_cov", "transition_offset", "control"]


def varying(names, n, p, k=0, n_steps=20, is_independent=False):
    rng = np.random.default_rng(0)
    steps = [random_values(rng, n, p, k) for _ in range(n_steps)]
    values = steps[0] | {name: np.array([step[name] for step in steps]) for name in names}
    if is_independent:
        values["observation_cov"] = values["observation_cov"] * np.eye(p)
    return values, rng.normal(size=(n_steps, p)), rng.normal(size=(n_steps, k)) if k else None


def assert_matches_the_textbook(values, y, controls=None):
    model, (total, *expected) = model_of(values), textbook(values, y, controls)
    states = model.smooth(y, controls=controls)
    assert_allclose(model.score_samples(y, controls=controls).sum(), total, rtol=1e-11)
    for found, own in zip([states.mean, states.cov, states.lag_cov[1:]], expected, strict=True):
        assert_allclose(found, own, atol=1e-9)
    return model, total


@pytest.fixture
def step_by_step(monkeypatch):
    """As a long series is laid out."""
    monkeypatch.setattr(system, "_MOST_CELLS", 0)


@pytest.mark.usefixtures("step_by_step")
@pytest.mark.parametrize(("n", "p"), [(3, 2), (14, 1), (5, 11)])
@pytest.mark.parametrize("names", [*([name] for name in OUTPUTS + MOVES), OUTPUTS + MOVES])
def test_any_matrix_may_vary(names, n, p):
    values, y, controls = varying(names, n, p, 2)
    y = with_gaps(y, 0.3)
    model, total = assert_matches_the_textbook(values, y, controls)
    both = model.log_likelihood([y[:7], y], controls=[controls[:7], controls])
    assert_allclose(both, total + textbook(values, y[:7], controls)[0])
    tracker = model.tracker(y[:9], controls=controls[:9])
    state = [tracker.update(*step) for step in zip(y[9:], controls[9:], strict=True)][-1]
    assert_allclose(state.mean, textbook(values, y, controls)[1][-1], atol=1e-9)


@pytest.mark.usefixtures("step_by_step")
def test_a_regression_from_a_diffuse_start_is_least_squares():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 14)), rng.normal(size=60)
    X[:30, 3] = 0.0
    still = {"transition": np.eye(14), "transition_cov": 0, "observation_cov": 1}
    states = model_of(still, observation=X[:, None]).smooth(y)
    assert_allclose(states.mean[0], np.linalg.lstsq(X, y)[0], atol=1e-9)
    assert_allclose(states.cov[0], np.linalg.inv(X.T @ X), atol=1e-9)


@pytest.mark.usefixtures("step_by_step")
def test_a_system_in_other_units():
    values, y, _ = varying(["transition_cov", "observation_cov"], 3, 2)
    params = parameters.Parameters(**values)
    series = Series(y, np.empty((len(y), 0)), np.array([0, len(y)]))
    scaled = params.system().with_spreads(np.array([2.0]), False)
    values |= {name: 4 * values[name] for name in params.varying}
    assert_allclose(Pass(scaled, params.opening(None).state, series).run(), textbook(values, y)[0])


@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize("is_independent", [True, False])
@pytest.mark.parametrize("names", [*([name] for name in OUTPUTS), OUTPUTS + MOVES])
def test_many_outputs(names, is_independent, missing):
    values, y, controls = varying(names, 3, 50, 1, is_independent=is_independent)
    y = with_gaps(y, missing)
    y[[0, 7]] = np.nan
    model, total = assert_matches_the_textbook(values, y, controls)
    both = model.log_likelihood([y, y[:9]], controls=[controls, controls[:9]])
    assert_allclose(both, total + textbook(values, y[:9], controls)[0], rtol=1e-11)


@pytest.mark.filterwarnings("ignore:EM had not converged")
@pytest.mark.parametrize("missing", [0, 0.2])
def test_em_and_draws_are_those_over_all_the_outputs(missing, monkeypatch):
    values, y, _ = varying(["observation"], 3, 50, n_steps=40, is_independent=True)
    y, steps = with_gaps(y, missing), {"max_iter": 2, "tol": 0, "accelerate": False}
    held = {"fixed": ["observation"], "diagonal": ["observation_cov"]}
    model = lt.StateSpaceModel(3, init=values, **held, **steps)
    found, paths = model.fit(y).parameters_, model.sample_states(y, 2, 0)
    monkeypatch.setattr(parameters, "LEAST_OUTPUTS", np.inf)
    for name, value in model.fit(y).parameters_.items():
        assert_allclose(found[name], value, atol=1e-9)
    assert_allclose(paths, model.sample_states(y, 2, 0), atol=1e-8)


def test_a_long_series_keeps_no_matrix_for_each_step():
    values, _, _ = varying([], 20, 1)
    params = parameters.Parameters(**values | {"observation": np.ones((50_000, 1, 20))})
    assert sum(part.nbytes for part in params.system()[:3]) < 2**20


def test_a_tracker_regresses_online():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 3)), rng.normal(size=30)
    still = {"transition": np.eye(3), "transition_cov": 0, "observation_cov": 1}
    tracker = model_of(still, observation=np.ones(3)).tracker()
    state = [tracker.update(row, observation=x) for x, row in zip(X, y, strict=True)][-1]
    assert_allclose(state.mean, np.linalg.lstsq(X, y)[0])
    assert_allclose(state.cov, np.linalg.inv(X.T @ X))


@pytest.mark.parametrize(("n", "p"), [(3, 2), (14, 1), (2, 11)])
@pytest.mark.parametrize("names", [*([name] for name in OUTPUTS + MOVES), OUTPUTS + MOVES])
def test_a_tracker_takes_each_steps_matrices(names, n, p):
    values, y, controls = varying(names, n, p, 2)
    for name in names:
        values[name][::3] = values[name][0]
    y, tracker = with_gaps(y, 0.3), model_of(values, **{n: values[n][0] for n in names}).tracker()
    for t, row in enumerate(y):
        own = {name: values[name][t] for name in names if t % 3}
        state = tracker.update(row, controls[t], **own)
    total, means, covs, _ = textbook(values, y, controls)
    assert_allclose(tracker.log_likelihood, total, rtol=1e-11)
    assert_allclose(state.mean, means[-1], atol=1e-10)
    assert_allclose(state.cov, covs[-1], atol=1e-10)


@pytest.mark.parametrize("is_loaded", [True, False])
def test_a_tracker_takes_singular_noise_beside_matrices_that_vary(is_loaded):
    values, y, _ = varying(["transition"], 3, 2)
    rng = np.random.default_rng(1)
    G, errors = rng.normal(size=(len(y), 3, 2)), rng.normal(size=(len(y), 2, 1))
    noises = {"transition_cov": G @ G.mT, "observation_cov": errors @ errors.mT}
    loaded = {"transition_cov": np.eye(2), "noise_loading": G[0]} if is_loaded else {}
    tracker = model_of(values, **loaded).tracker()
    for t, row in enumerate(y):
        own = {"noise_loading": G[t]} if is_loaded else {"transition_cov": G[t] @ G[t].T}
        state = tracker.update(row, observation_cov=noises["observation_cov"][t], **own)
    total, means, _, _ = textbook(values | noises, y)
    assert_allclose(tracker.log_likelihood, total, rtol=1e-9)
    assert_allclose(state.mean, means[-1], atol=1e-8)


@pytest.mark.parametrize(
    ("matrices", "message"),
    [
        *(({name: np.nan}, f"{name} must be finite") for name in OUTPUTS + MOVES[:3]),
        ({"transition": [[1, 0], [0, np.inf]]}, "transition must be finite"),
        ({"noise_loading": [[1, 0], [0, np.inf]]}, "noise_loading must be finite"),
        ({"transition_cov": [1, np.inf]}, "transition_cov must be finite"),
        ({"transition_cov": [[1, 2], [2, 1]]}, "positive semi-definite"),
        ({"transition_cov": [[0, 1e-9], [1e-9, 1]]}, "positive semi-definite"),
        ({"observation_cov": -1e-30}, "positive semi-definite"),
        ({"transition_cov": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"transition_cov": [[1, 0], [0.5, 1]]}, "symmetric"),
        ({"transition": np.eye(3)}, r"shape \(2, 2\)"),
        ({"transition": 1j * np.eye(2)}, "real numbers"),
        ({"transition": np.ones((4, 2, 2))}, "one step only"),
        ({"initial_cov": 1}, "initial_cov"),
    ],
)
def test_a_tracker_refuses_bad_matrices_and_goes_on(matrices, message):
    values, y, _ = varying([], 2, 2, n_steps=3)
    values["observation"] = np.array([[1.0, 0], [2, 0]])
    tracker = model_of(values).tracker(y[:2])
    with pytest.raises(ValueError, match=message):
        tracker.update(y[2], **matrices)
    state = tracker.update(y[2], transition=values["transition"])
    assert_allclose(state.mean, textbook(values, y)[1][-1])
