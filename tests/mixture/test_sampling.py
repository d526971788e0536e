import itertools
import pickle
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import latently as lt
from latently._core.columns import Columns
from latently.distributions import mixing_chains
from latently.distributions.mixing import Mixing
from latently.distributions.mixing_em import MixtureProblem
from latently.distributions.mixing_gibbs import MixtureSampler
from latently.inference.charts import Chart
from latently.inference.variates import draw_probs, draw_probs_in_runs
from tests.inference.calibration import assert_geweke, assert_mean_is

QUICK = {"n_draws": 250, "n_chains": 2, "n_warmup": 30, "random_state": 0}
CENTRE, SCALE = np.array([1.0, -2.0]), np.array([[8.0, 5.0], [5.0, 12.0]])
GROUPS = np.repeat([0, 1], [120, 80])
X = np.random.default_rng(0).normal(size=200) + 8 * GROUPS


def gaussian(form):
    """The family under a firm prior, and an independent draw of two components from that."""
    scale = {"full": SCALE, "tied": SCALE, "diag": np.diag(SCALE)}.get(form, 9.0)

    def draw(rng):
        if form in ("full", "tied"):
            roots = rng.multivariate_normal([0, 0], np.linalg.inv(SCALE), (2, 12))
            values = np.linalg.inv(roots.mT @ roots)
            values = values[0] if form == "tied" else values
            factors = np.linalg.cholesky(values)
        else:
            values = np.array(
                scale / rng.chisquare(12, {"diag": (2, 2), "spherical": 2}.get(form, ()))
            )
            factors = np.sqrt(values.reshape(np.size(values) and (*values.shape[:1], -1)))
            factors = factors[..., None] * np.eye(2)
        noise = (factors @ rng.normal(size=(2, 2, 1)))[..., 0]
        return {"means": CENTRE + noise / 2**0.5, "covariances": values}

    return lt.Gaussian(form, prior=lt.NormalInverseWishart(CENTRE, 2.0, 12.0, scale)), draw


def rates(rng):
    return {"rates": rng.gamma(8, 1 / 3, (2, 2))}


FIRM = lt.GammaPrior(8, 3)
FAMILIES = {
    form: gaussian(form) for form in ("full", "tied", "diag", "spherical", "tied_spherical")
}
FAMILIES |= {
    "poisson": (lt.Poisson(prior=FIRM), rates),
    "exponential": (lt.Exponential(prior=FIRM), rates),
    "gamma": (
        lt.Gamma(shape=3, prior=FIRM),
        lambda rng: rates(rng) | {"shapes": np.full((2, 2), 3.0)},
    ),
    "bernoulli": (lt.Bernoulli(prior=lt.Beta(2, 3)), lambda rng: {"probs": rng.beta(2, 3, (2, 2))}),
    "multinomial": (
        lt.Multinomial(4, prior=lt.Dirichlet([1, 2, 3])),
        lambda rng: {"probs": rng.dirichlet([1, 2, 3], 2)},
    ),
    "mixed": (
        lt.Independent(
            {
                "size": (FAMILIES["full"][0], [0, 1]),
                "kind": (lt.Categorical(categories=[0, 1, 2], prior=lt.Dirichlet([1, 2, 3])), [2]),
            }
        ),
        lambda rng: (
            {f"size__{name}": value for name, value in FAMILIES["full"][1](rng).items()}
            | {"kind__probs": [rng.dirichlet([1, 2, 3], 2)]}
        ),
    ),
}
ALPHA = np.array([2.0, 4.0])


def prepared(name):
    """The mixture's structure, a draw from its prior, and a table of four rows."""
    family, draw = FAMILIES[name]
    values = draw(np.random.default_rng(0))
    rows = lt.Mixture.from_params(family=family, weights=[0.5, 0.5], **values).sample(4, 0)[0]
    columns = Columns(rows)
    table = family._read_for_fit(family, columns, columns.names, None)
    mixing = Mixing(family.prepare(table), 2)
    return mixing, lambda rng: mixing.assemble(draw(rng) | {"weights": rng.dirichlet(ALPHA)}), table


def sampler_of(mixing, table, held=()):
    return MixtureSampler(
        MixtureProblem(mixing, table, dict(held), held, None, {}), {"weights": ALPHA}
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_geweke_with_gaps(name):
    mixing, draw_prior, table = prepared(name)

    def draw_data(params, rng):
        labels = (rng.random(4) < params.weights[1]).astype(int)
        rows = mixing.family.draw(params.components, labels, rng).astype(float)
        rows[0, 1:] = rows[1, 0] = rows[3] = np.nan
        return rows

    def sweep(params, rows, rng):
        return sampler_of(mixing, replace(table, values=rows)).sweep(params, rng)[0]

    def statistics(params, rows):
        values = mixing_chains.flat(mixing.export(params))
        cells = np.hstack([np.ravel(value) for n, value in values.items() if n != "shapes"])
        return [cells, cells**2, cells * np.tanh(rows[0, 0]), cells * np.tanh(rows[1, 1])]

    assert_geweke(draw_prior, draw_data, sweep, statistics, n_draws=500)


@pytest.mark.parametrize(
    "name", ["full", "spherical", "gamma", "bernoulli", "multinomial", "mixed"]
)
def test_leaps_aim_at_the_likelihood_times_the_prior(name):
    mixing, draw_prior, table = prepared(name)
    rng, family, chart = np.random.default_rng(1), mixing.family, Chart(mixing.domains)
    table = replace(table, values=np.tile(table.values, (301, 1)))
    draws = [draw_prior(rng) for _ in range(3)]
    points = np.array([chart.point(mixing.export(params)) for params in draws])

    def free_cells(points):
        parts = []
        for key, value in mixing_chains.flat(chart.values(points)[0]).items():
            if "covariances" in key and value.ndim == 4:
                value = value[..., *np.tril_indices(2)]
            elif key == "weights" or ("probs" in key and name != "bernoulli"):
                value = value[..., :-1]
            parts += [] if key == "shapes" else [value.reshape(len(points), -1)]
        return np.hstack(parts)

    def expected(params, point):
        nudges = 1e-6 * np.eye(chart.size)
        slopes = (free_cells(point + nudges) - free_cells(point - nudges)) / 2e-6
        joint = family.log_density(params.components, table.read()) + np.log(params.weights)
        prior = family.log_prior(params.components) + stats.dirichlet(ALPHA).logpdf(params.weights)
        return special.logsumexp(joint, axis=1).sum() + prior + np.linalg.slogdet(slopes)[1]

    found = mixing_chains._log_density(sampler_of(mixing, table), chart, points)
    assert np.ptp(found - list(map(expected, draws, points))) < 1e-6


@pytest.mark.parametrize("with_leaps", [True, False])
def test_a_mixture_matches_the_sum_over_all_labellings(with_leaps, monkeypatch):
    counts, proposals = np.array([0, 1, 1, 2, 3, 5, 7, 9, 10, 14]), []
    labels = np.array(list(itertools.product([0, 1], repeat=len(counts))))
    members = np.stack([1 - labels, labels], axis=1)
    sizes, shapes = members.sum(axis=2), 2 + members @ counts
    logs = special.gammaln(3 + sizes) + special.gammaln(shapes) - shapes * np.log(0.4 + sizes)
    chances, means = special.softmax(logs.sum(axis=1)), shapes / (0.4 + sizes)
    fit_proposal = mixing_chains.fit_proposal

    def spied(*given):
        proposals.append(fit_proposal(*given) if with_leaps else None)
        return proposals[0] and replace(proposals[0], efficiency=0.6)

    monkeypatch.setattr(mixing_chains, "fit_proposal", spied)
    model = lt.Mixture(2, lt.Poisson(prior=lt.GammaPrior(2, 0.4)), prior=lt.Dirichlet(3))
    draws = model.sample_posterior(counts, keep_latent=True, random_state=0).draws
    assert (proposals[0] is not None) == with_leaps
    rates = draws["rates"][..., 0]
    assert_mean_is(
        (draws["weights"] * rates).sum(axis=2), chances @ (means * (3 + sizes) / 16).sum(1)
    )
    assert_mean_is(rates.prod(axis=2), chances @ means.prod(axis=1))
    together = draws["labels"][..., 1:] == draws["labels"][..., :1]
    assert_mean_is(together, chances @ (labels[:, 1:] == labels[:, :1]))


def test_a_family_alone_draws_from_its_closed_form_posterior():
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(size=(12, 2)) @ SCALE, 2 * rng.random(12)
    exact = lt.Gaussian().posterior(rows, weights)
    draws = lt.Gaussian().sample_posterior(rows, weights, random_state=0).draws
    assert list(draws) == ["means", "covariances"]
    assert_mean_is(draws["means"], exact.mean)
    assert_mean_is(draws["covariances"], exact.scale / (exact.dof - 3))


def test_missing_cells_are_drawn_from_their_conditional():
    values = {"weights": [1.0], "means": [CENTRE], "covariances": [SCALE]}
    model = lt.Mixture(1, lt.Gaussian(), init=values, fixed=tuple(values))
    rows = [[9, np.nan], [np.nan, np.nan], [0, 1]]
    cells = model.sample_posterior(rows, keep_latent=True, **QUICK).draws["missing"]
    assert_mean_is(cells, [3, 1, -2])
    assert_mean_is((cells - [3, 1, -2]) ** 2, [12 - 25 / 8, 8, 12])


@pytest.mark.parametrize("held", ["means", "covariances"])
def test_the_other_parameter_is_drawn_given_a_held_one(held):
    rows, family = np.random.default_rng(0).normal(size=(6, 2)), FAMILIES["full"][0]
    init = {"means": np.array([[3.0, 1.0]]), "covariances": SCALE[None]}
    draws = lt.Mixture(1, family, init=init, fixed=[held]).sample_posterior(rows, **QUICK).draws
    assert (draws[held] == init[held]).all()
    if held == "means":
        apart = np.vstack([rows, CENTRE, CENTRE]) - init["means"]
        assert_mean_is(draws["covariances"], (SCALE + apart.T @ apart) / (12 + 6 + 1 - 3))
    else:
        apart = draws["means"][:, :, 0] - (rows.sum(axis=0) + 2 * CENTRE) / 8
        assert_mean_is(apart[..., None] * apart[..., None, :], SCALE / 8)


@pytest.mark.parametrize(
    ("rows", "unit"),
    [(X * 1e-9, 1e-9), (X + 1.7e9, 1), ((X + 1e4).astype("f4"), 1), (X * 1e9, 1e9)],
)
def test_default_priors_follow_the_units(rows, unit):
    posterior = lt.Mixture(2).sample_posterior(rows, **QUICK)
    variances = posterior.mean("covariances").ravel() / unit**2
    np.testing.assert_allclose(variances, [X[:120].var(), X[120:].var()], rtol=0.05)
    np.testing.assert_allclose(posterior.std("means").ravel() / unit, [0.088, 0.108], rtol=0.2)


@pytest.mark.filterwarnings("ignore::latently.ConvergenceWarning")  # the runs are short
@pytest.mark.parametrize(
    ("kind", "form", "padding"),
    [
        (lt.Mixture, "diag", lambda x: np.full((len(x), 4), 2.5)),
        (lt.Mixture, "full", lambda x: x @ [[1, 2], [1, -1]]),
        (lt.Mixture, "full", lambda x: (x @ [[1, 2], [1, -1]]).round(2)),
        (lt.HiddenMarkovModel, "full", lambda x: x @ [[1, 0], [1, 0]] + 1e6),
    ],
)
def test_constant_and_collinear_columns_favour_no_component(kind, form, padding):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, 2)) + (rng.random((400, 1)) < 0.25) * [4.2, 0]
    model = kind(2, lt.Gaussian(form), n_init=3, random_state=0)
    short = {"n_chains": 1, "n_warmup": 10}
    plain, padded = (
        model.sample_posterior(X, n_draws=100, **short)
        for X in (rows, np.hstack([rows, padding(rows)]))
    )
    gaps = padded.mean("means")[:, :2] - plain.mean("means")
    assert np.all(abs(gaps) < 0.8 * plain.std("means"))


def test_chains_do_not_start_with_a_component_empty():
    rows = np.random.default_rng(0).normal(size=(300, 10))
    rows[:100, :2] += 6
    posterior = lt.Mixture(2, random_state=0).sample_posterior(rows, n_draws=3, n_warmup=20)
    np.testing.assert_allclose(posterior.mean("weights"), [2 / 3, 1 / 3], atol=0.05)


def test_labels_that_switch_are_aligned(monkeypatch):
    sweep = MixtureSampler.sweep

    def shuffled(self, params, rng):
        params, labels = sweep(self, params, rng)
        order = rng.permutation(self.count)
        return self.mixing.reordered(params, order), np.argsort(order)[labels]

    monkeypatch.setattr(MixtureSampler, "sweep", shuffled)
    groups = np.repeat([0, 1, 2], [60, 40, 20])
    rows = np.random.default_rng(0).normal(size=(120, 2)) + 9 * groups[:, None]
    for form in "tied", "diag":
        draws = lt.GaussianMixture(3, form).sample_posterior(rows, keep_latent=True, **QUICK).draws
        assert abs(draws["means"] - [[0], [9], [18]]).max() < 2
        assert (draws["labels"] == groups).all()


def test_chains_find_the_main_peak_and_report_its_rivals():
    rng = np.random.default_rng(0)
    uneven = rng.normal(size=330) + np.repeat([0, 10, 60, 70], [200, 100, 15, 15])
    means = lt.Mixture(4).sample_posterior(uneven, **QUICK).draws["means"]
    assert abs(np.sort(means[..., 0]) - [0, 10, 60, 70]).max() < 2
    cloud = rng.normal(size=(50, 2))
    turns = [[np.cos(a), np.sin(a)] + 0 * cloud for a in 2 * np.pi * np.arange(3) / 3]
    triangle = np.vstack([(cloud @ [1, 1j] + 20) * (turn @ [1, 1j]) for turn in turns]).ravel()
    with pytest.warns(lt.ConvergenceWarning, match="several groupings"):
        lt.Mixture(2).sample_posterior(
            np.column_stack([triangle.real, triangle.imag]), **QUICK | {"n_chains": 4}
        )


def test_a_frame_with_mixed_columns_gaps_and_known_labels():
    frame = pd.DataFrame({"sound": np.array(["purr", "bark"])[GROUPS], "kg": X, "id": range(200)})
    frame.loc[0, "kg"] = frame.loc[1, "sound"] = None
    model, known = lt.Mixture(2, ignore=["id"]), ["cat"] + [None] * 198 + ["a dog"]
    posterior = model.sample_posterior(frame, labels=known, keep_latent=True, **QUICK)
    assert not hasattr(model, "weights_")
    means = posterior.to_frame()["mean"]
    assert means["numeric__means[a dog, kg]"] == pytest.approx(8, abs=0.3)
    assert means["categorical__probs[sound][cat, purr]"] > 0.98
    np.testing.assert_allclose(posterior.mean("missing"), [0, 1], atol=0.3)
    new = pickle.loads(pickle.dumps(posterior)).sample_predictive(n_draws=2, random_state=0)
    assert list(new[0]) == ["sound", "kg"]
    assert new[1].groupby("sound")["kg"].mean().tolist() == pytest.approx([8, 0], abs=0.8)


def test_a_seed_gives_the_same_draws_however_they_are_asked_for():
    weights = np.arange(200) % 3
    plain = lt.Mixture(2, n_jobs=1).sample_posterior(X.repeat(weights), **QUICK).draws
    other = lt.Mixture(2, n_jobs=2).sample_posterior(X, weights, keep_latent=True, **QUICK).draws
    assert "labels" not in plain
    assert other["labels"].shape == (2, 250, 200)
    # The prior's scale sees the rows of weight zero too, so it differs a little.
    np.testing.assert_allclose(other["means"].mean((0, 1)), plain["means"].mean((0, 1)), atol=0.03)
    again = lt.Mixture(2, n_jobs=2).sample_posterior(X.repeat(weights), **QUICK).draws
    np.testing.assert_array_equal(again["means"], plain["means"])


def test_sparse_priors_have_no_mode_yet_can_be_sampled():
    model = lt.Mixture(2, lt.Bernoulli(prior=lt.Beta(0.3, 0.3)), prior=lt.Dirichlet(0.5))
    probs = model.sample_posterior(np.tile(GROUPS[:, None], 4), **QUICK).mean("probs")
    np.testing.assert_allclose(probs, [[0] * 4, [1] * 4], atol=0.02)
    rng, tiny = np.random.default_rng(0), np.tile([1e-5, 3e-5, 0], (400, 1))
    for probs in draw_probs(tiny, rng), draw_probs_in_runs(tiny, np.array([0, 3]), rng):
        assert_mean_is(probs[None], [0.25, 0.75, 0])


def test_a_family_of_ones_own_needs_one_more_method():
    @dataclass(frozen=True)
    class Rates:
        rates: np.ndarray

    class Waits(lt.Family):
        parameter_type = Rates

        def log_density(self, params, X):
            return np.log(params.rates) - X * params.rates

        def statistics(self, X, weights, params):
            return np.array([weights.sum(axis=0), X[:, 0] @ weights])

        def estimate(self, statistics, current, fixed):
            return Rates(statistics[0] / statistics[1])

        def draw_parameters(self, statistics, current, fixed, rng):
            return Rates(rng.gamma(1 + statistics[0], 1 / (0.01 + statistics[1])))

    waits = np.random.default_rng(0).exponential(100.0**GROUPS)
    rates = lt.Mixture(2, Waits()).sample_posterior(waits, **QUICK).mean("rates")
    np.testing.assert_allclose(rates, [1, 0.01], rtol=0.3)


@pytest.mark.parametrize(
    ("family", "settings", "error", "message"),
    [
        (lt.StudentT(), {}, ValueError, "StudentT has no conjugate prior"),
        (lt.Gamma(), {}, ValueError, "Give shape="),
        (None, {"sample_weight": np.full(200, 0.5)}, ValueError, "whole numbers"),
        (None, {"n_chains": 0}, ValueError, "n_chains"),
        (None, {"n_draws": 10**12}, lt.TooLargeError, "Keeping"),
    ],
)
def test_what_cannot_be_sampled_is_named(family, settings, error, message):
    with pytest.raises(error, match=message):
        lt.Mixture(2, family).sample_posterior(X + 9, **settings)
