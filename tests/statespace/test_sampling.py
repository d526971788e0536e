import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import latently as lt
from latently.inference.kalman.passes import Series
from latently.statespace import given
from latently.statespace.collapsed import Strides, Target
from latently.statespace.conditionals import Conditionals, regular_noises
from latently.statespace.priors import NoisePrior, NormalPrior
from tests.inference.calibration import assert_geweke, assert_mean_is
from tests.statespace.oracle import condition

SHORT = {"n_draws": 150, "n_chains": 2, "n_warmup": 80, "random_state": 0}
LONGER = SHORT | {"n_draws": 300, "n_warmup": 200}
GLIMPSE = {"n_draws": 3, "n_chains": 2, "n_warmup": 0, "random_state": 0}
LEVEL = {"init": {"transition": 1, "observation": 1}, "fixed": ["transition", "observation"]}


def walk(count=40, seed=0):
    rng = np.random.default_rng(seed)
    y = 0.5 * rng.normal(size=count).cumsum() + rng.normal(size=count)
    y[[3, 4, 17]] = np.nan
    return y


def draw_noise(prior, rng):
    """From the mixture that defines the prior."""
    m = len(prior.scale)
    strengths = 4 * rng.gamma(0.5, prior.scale**2)
    if prior.is_diagonal:
        return np.diag(strengths / rng.chisquare(2, m))
    rows = rng.normal(size=(m + 1, m)) / np.sqrt(strengths)
    return np.linalg.inv(rows.T @ rows)


@pytest.mark.parametrize("kernel", ["conjugate", "conjugate, diagonal", "collapsed"])
def test_a_sweep_passes_the_joint_distribution_test(kernel):
    values = {"transition": [[0.3, 0.2], [0, 0.1]], "observation": [[1, 0], [0, 1], [0.5, 1]]}
    values |= dict.fromkeys(["transition_cov", "observation_cov", "initial_cov"], 1)
    values |= {"initial_mean": 0, "observation_offset": 0, "transition_offset": 0.1}
    base, priors = given.complete(values | {"control": [1, 0]}, 2, 3, ""), {}
    for name, value in base.values.items():
        if name.endswith("cov"):
            scale = np.array([1, 0.6, 1])[: len(value)]
            priors[name] = NoisePrior.of(name, scale, "diagonal" in kernel, 0 * scale)
        else:
            free = np.arange(value.size).reshape(value.shape) >= 4 * (name == "observation")
            priors[name] = NormalPrior.of(name, (value, 0.5), free, value)
    if kernel == "collapsed":
        priors = {name: priors[name] for name in ("transition_cov", "control")}
    elif kernel == "conjugate":
        del priors["initial_mean"], priors["initial_cov"]
    inputs, bounds = np.array([[0], [1.0], [-1], [0], [0.5]]), np.array([0, 3, 5])
    gaps = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 1], [0, 1, 1], [0, 0, 0]], bool)

    def draw_prior(rng):
        return {
            name: draw_noise(prior, rng)
            if isinstance(prior, NoisePrior)
            else np.where(prior.free, rng.normal(prior.mean, prior.spread), prior.held)
            for name, prior in priors.items()
        }

    def draw_data(state, rng):
        p, y = replace(base, **state), np.empty((5, 3))
        start, shock, error = (
            np.linalg.cholesky(cov) for cov in (p.initial_cov, p.transition_cov, p.observation_cov)
        )
        for t in range(5):
            w, v = rng.normal(size=2), rng.normal(size=3)
            if t in bounds:
                x = p.initial_mean + start @ w
            else:
                x = p.transition @ x + p.control @ inputs[t] + p.transition_offset + shock @ w
            y[t] = p.observation @ x + p.observation_offset + error @ v
        return Series(np.where(gaps, np.nan, y), inputs, bounds)

    def sweep(state, series, rng):
        if kernel != "collapsed":
            return Conditionals(base, series, priors, regular_noises(base))(state, rng)
        target = Target(priors, lambda own: replace(base, **own).start(series).run())
        return Strides(target, np.array([1, 1, 0, 0, 0]), np.diag([0.1, 0.1, 1, 1, 1]))(state, rng)

    def statistics(state, series):
        cells = np.hstack([value.ravel() for value in state.values()])
        cells = np.arctan(cells[varying])
        return [*cells, *cells**2, *cells * np.arctan(series.y[4, 0])]

    first, second = (draw_prior(np.random.default_rng(seed)).values() for seed in (0, 1))
    varying = np.hstack([(a != b).ravel() for a, b in zip(first, second, strict=True)])
    assert_geweke(draw_prior, draw_data, sweep, statistics, n_draws=600)


def test_the_density_of_a_covariance_in_its_coordinates_is_the_mixtures():
    prior, rng = NoisePrior.of("", [1, 2, 3], False, np.zeros(3)), np.random.default_rng(0)
    point = rng.uniform(0.5, 1.2, (2, 6))
    heights = []
    for at in point:
        cov, height = prior.decode(at)
        assert_allclose(prior.encode(cov), at)
        slopes = [(prior.decode(at + 1e-7 * e)[0] - cov)[np.tril_indices(3)] for e in np.eye(6)]
        rates = 2 * np.linalg.inv(cov).diagonal() + prior.scale**-2.0
        density = -4 * np.linalg.slogdet(cov)[1] - 2.5 * np.log(rates).sum()
        heights.append(density + np.linalg.slogdet(slopes)[1] - height)
    assert_allclose(*heights, atol=1e-4)


def level_posterior(sequences, scales):
    """The means of (observation, level) standard deviations, on a grid, from dense Gaussians."""
    noise, level = np.meshgrid(*[np.linspace(0.01, 2.5, 125)] * 2, indexing="ij")
    logs = stats.t.logpdf(noise / scales[0], 2) + stats.t.logpdf(level / scales[1], 2)
    for y in sequences:
        seen = np.flatnonzero(~np.isnan(y))
        change = np.diff(np.eye(len(seen)), axis=0) / np.sqrt(np.diff(seen))[:, None]
        values, vectors = np.linalg.eigh(change @ change.T)
        variances = noise[..., None] ** 2 * values + level[..., None] ** 2
        logs -= (np.log(variances) + (y[seen] @ change.T @ vectors) ** 2 / variances).sum(-1) / 2
    weights = np.exp(logs - logs.max())
    return [np.average(grid, weights=weights) for grid in (noise, level)]


def test_both_models_match_an_integrated_posterior():
    parts = [walk(40), 50 + walk(25, 1)]
    exact, X = level_posterior(parts, [2.0, 0.3]), [part[:, None] for part in parts]
    prior = {"observation": 2.0, "level": 0.3}
    draws = lt.StructuralTimeSeries().sample_posterior(X, prior=prior, **LONGER).draws
    assert_mean_is(np.sqrt(draws["variances"]), exact)
    prior = {"observation_cov": 2.0, "transition_cov": 0.3}
    draws = lt.StateSpaceModel(1, **LEVEL).sample_posterior(X, prior=prior, **SHORT).draws
    assert_mean_is(np.sqrt(np.concatenate([draws[name] for name in prior], -1))[:, :, 0], exact)


def test_a_mapping_matches_an_integrated_posterior():
    y = np.random.default_rng(0).normal(size=12)
    rest = {"observation": 1, "observation_cov": 0, "transition_cov": 1, "initial_cov": 1}
    model = lt.StateSpaceModel(
        mapping=lambda theta: {"transition": theta[0]}, init=rest | {"theta": 0}
    )
    draws = model.sample_posterior(y, prior={"theta": (0.5, 0.5)}, **SHORT).draws["theta"]
    precision = y[:-1] @ y[:-1] + 4
    mean = (y[:-1] @ y[1:] + 2) / precision
    assert_mean_is(np.concatenate([draws, (draws - mean) ** 2], -1), [mean, 1 / precision])


def test_states_gaps_and_forecasts_match_the_joint_gaussian():
    values = {"transition": [[0.8]], "observation": [[1.0], [2.0]], "transition_cov": [[1.0]]}
    values |= {"observation_cov": [[1, 0.7], [0.7, 1]], "initial_cov": [[1.0]]}
    y = np.array([[0.5, np.nan], [np.nan, np.nan], [np.nan, -1], [1, 2]])
    model = lt.StateSpaceModel(init=values, fixed=list(values))
    posterior = model.sample_posterior(y, keep_latent=True, prior={"initial_mean": (0, 2)}, **SHORT)
    whole = values | {"initial_mean": [0.0], "initial_cov": [[5.0]]}
    truth = condition(whole, np.vstack([y, [np.nan] * 2]))
    gaps = np.isnan(y)
    assert_mean_is(posterior.draws["states"], truth.states[:4])
    errors = posterior.draws["missing"] - truth.outputs[:4][gaps]
    assert_mean_is(errors, 0)
    assert_mean_is(errors**2, np.einsum("tii->ti", truth.output_cov)[:4][gaps])
    ahead = posterior.sample_predictive(1, ahead=True, n_draws=200, random_state=0)[None, :, 0]
    assert_mean_is((ahead - truth.outputs[4]) ** 2, truth.output_cov[4].diagonal())


def factor_series(p, count=150):
    loadings = np.array([[1, 0], [0.3, 1], [1, -1], [0.5, 0.5]])[:p]
    model = lt.StateSpaceModel.from_params(
        transition=np.diag([0.9, -0.5]), observation=loadings, transition_cov=1, observation_cov=0.3
    )
    return model.sample(count, random_state=0)[0] + 10


@pytest.mark.parametrize(
    ("p", "settings", "n_pinned"),
    [
        (3, {}, 4),
        (1, {}, 4),
        (3, {"diagonal": ["transition_cov"]}, 3),
        (3, {"init": {"transition_cov": 1}, "fixed": ["transition_cov"]}, 1),
        (3, {"init": {"transition": np.diag([0.9, -0.5])}, "fixed": ["transition"]}, 2),
        (1, {"init": {"observation": [1, 0]}, "fixed": ["observation"]}, 2),
    ],
)
def test_as_many_cells_are_held_as_the_basis_has_freedom(p, settings, n_pinned):
    model = lt.StateSpaceModel(2, n_init=1, max_iter=20, **settings)
    draws = model.sample_posterior(factor_series(p, 60), **GLIMPSE).draws
    free = {"transition", "observation"} - {*model.fixed}
    assert sum((np.ptp(draws[name], axis=(0, 1)) == 0).sum() for name in free) == n_pinned


def test_a_free_basis_mixes_and_recovers_the_dynamics():
    X = pd.DataFrame(factor_series(4) * [1, 1e-3, 1e5, 1] + [1e8, 0, 0, 0], columns=list("abcd"))
    X.iloc[20:30, 1] = np.nan
    model = lt.StateSpaceModel(2, diagonal=["observation_cov"])
    posterior = model.sample_posterior(X, **LONGER | {"n_draws": 2000})
    roots = np.sort(np.linalg.eigvals(posterior.draws["transition"]).real)
    assert np.all(abs(roots.mean(axis=(0, 1)) - [-0.5, 0.9]) < 3 * roots.std(axis=(0, 1)))
    assert "observation_cov[b, b]" in posterior.summary()
    assert not model.__sklearn_is_fitted__()
    new = pickle.loads(pickle.dumps(posterior)).sample_predictive(n_draws=1, random_state=0)[0]
    assert new.shape == X.shape
    assert abs(new["a"].mean() - X["a"].mean()) < 2 * X["a"].std()


def test_loadings_controls_and_varying_matrices_are_sampled():
    rng, count = np.random.default_rng(0), 60
    init = {"transition": [[1, 1], [0, 1]], "noise_loading": [0.5, 1]}
    init["observation"] = rng.normal(1, 0.2, (count, 1, 1)) * [1, 0]
    truth = {"transition_cov": 0.04, "observation_cov": 1.0, "control": [[2.0], [0.0]]}
    u = rng.normal(size=(count, 1))
    y, _ = lt.StateSpaceModel.from_params(**init, **truth).sample(count, 0, controls=u)
    model = lt.StateSpaceModel(2, init=init, fixed=["transition"])
    posterior = model.sample_posterior(y, controls=u, **SHORT)
    for name, value in truth.items():
        assert np.all(abs(posterior.mean(name) - value) < 3.5 * posterior.std(name))
    assert posterior.sample_predictive(n_draws=2).shape == (2, count, 1)
    with pytest.raises(ValueError, match="controls must be 3 finite rows"):
        posterior.sample_predictive(3, ahead=True)


def test_the_posterior_follows_the_units_and_keeps_what_is_fixed():
    y, model = walk(), lt.StructuralTimeSeries("linear")
    plain = model.sample_posterior(y, **LONGER)
    moved = model.sample_posterior(1e-4 * y + 1e3, **LONGER)
    gap = abs(1e8 * moved.mean("variances") - plain.mean("variances"))
    assert np.all(gap < 6 * plain.mcse("variances"))
    model.set_params(init={"slope": 0}, fixed=["slope"])
    held = model.sample_posterior(y, keep_latent=True, **GLIMPSE)
    assert not held.draws["variances"][..., 2].any()
    assert_allclose(np.diff(held.draws["slope"]), 0, atol=1e-7)  # the root of a rounding
    assert (held.draws["level"].shape, held.draws["missing"].shape) == ((2, 3, 40), (2, 3, 3))


@pytest.mark.parametrize("model", [lt.StructuralTimeSeries(), lt.StateSpaceModel(1, **LEVEL)])
def test_the_seed_alone_decides_the_draws_and_bad_priors_are_named(model):
    one, two = (model.set_params(n_jobs=n).sample_posterior(walk(), **GLIMPSE) for n in (1, 2))
    assert_array_equal(one.cells()[1], two.cells()[1])
    name = "level" if "variances" in one.draws else "transition_cov"
    for prior, message in [
        ({name: -1}, "positive scale"),
        ({"trend": 1}, "names the unknown parameter 'trend'"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.sample_posterior(walk(), prior=prior)
    with pytest.raises(TypeError, match="in memory"):
        model.sample_posterior(lt.Chunks([walk()[:, None]]))


def test_small_variances_mix_on_public_series(table):
    for y, model in [
        (table("nile")["flow"], lt.StructuralTimeSeries()),
        (np.log(table("airpassengers")["passengers"]), lt.StructuralTimeSeries("linear", 12)),
    ]:
        posterior = model.sample_posterior(y, n_draws=150, random_state=0)
        assert posterior.ess("variances").min() > 150


def test_a_model_whose_every_matrix_is_large_is_sampled_by_its_conditionals():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(200, 7)) @ rng.normal(size=(7, 30)) + rng.normal(size=(200, 30)) / 2
    model = lt.StateSpaceModel(7, diagonal=["observation_cov"], n_init=1, tol=1e-2, random_state=0)
    with pytest.warns(lt.ConvergenceWarning, match="not mixed"):
        posterior = model.sample_posterior(y, n_draws=10, n_warmup=10, n_chains=2)
    noises = posterior.draws["observation_cov"].diagonal(0, -2, -1)
    assert_allclose(noises.mean(), 0.25, rtol=0.15)
