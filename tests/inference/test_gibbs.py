import pickle
import threading
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import signal

import latently as lt
from latently.inference import diagnostics
from tests.inference.calibration import (
    assert_calibrated,
    assert_geweke,
    assert_mean_is,
    calibration_p_values,
    geweke_scores,
)

TABLE = np.array([[0.45, 0.05], [0.05, 0.45]])
TABLE_BLOCKS = [
    lambda state, rng: {"a": int(rng.random() < 2 * TABLE[1, state["b"]])},
    lambda state, rng: {**state, "b": int(rng.random() < 2 * TABLE[state["a"], 1])},
]


def noise(state, rng):
    return {"x": rng.normal(size=2)}


@pytest.fixture(scope="module")
def arviz():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytest.importorskip("arviz")


def test_frequencies_converge_to_the_joint_table():
    draws = lt.gibbs(TABLE_BLOCKS, {"a": 0, "b": 0}, n_draws=3000, random_state=0).draws
    assert_mean_is(np.eye(4)[2 * draws["a"] + draws["b"]], TABLE.ravel())


def test_a_seed_gives_the_same_draws_on_any_number_of_threads():
    runs = [lt.gibbs([noise], {}, n_draws=200, random_state=1, n_jobs=n) for n in (None, 1, 3)]
    assert all(np.array_equal(run.draws["x"], runs[0].draws["x"]) for run in runs)
    assert len(np.unique(runs[0].draws["x"])) == runs[0].draws["x"].size


def test_chains_run_on_threads():
    both_here = threading.Barrier(2, timeout=30)

    def meet(state, rng):
        if not state["_met"]:
            both_here.wait()
        return {"_met": True, "x": rng.random()}

    posterior = lt.gibbs([meet], {"_met": False}, n_chains=2, n_jobs=2, random_state=0)
    assert list(posterior.draws) == ["x"]


@pytest.mark.parametrize(("n_warmup", "thin"), [(0, 1), (5, 3), (300, 40)])
def test_warm_up_and_thinning_keep_the_right_sweeps(n_warmup, thin):
    def count(state, rng):
        state["n"] += 1
        return state

    start = {"n": np.zeros(1)}
    with pytest.warns(lt.ConvergenceWarning, match=r"not mixed.*n\[0\] has R-hat"):
        posterior = lt.gibbs([count], start, n_draws=30, n_warmup=n_warmup, thin=thin)
    assert (posterior.draws["n"][..., 0] == n_warmup + thin * np.arange(1, 31)).all()
    assert start["n"] == 0
    assert not posterior.converged


def test_states_of_other_kinds_and_choices_of_what_to_keep():
    @dataclass
    class Point:
        x: float

    moved = lt.gibbs([lambda p, rng: replace(p, x=rng.random())], Point(0), random_state=0)
    assert moved.mean("x") == pytest.approx(0.5, abs=0.03)
    assert lt.gibbs([lambda x, rng: rng.random(3)], np.zeros(3)).draws["state"].shape[2:] == (3,)
    assert list(lt.gibbs([noise], {"note": "text"}, keep=["x"]).draws) == ["x"]
    assert lt.gibbs([noise], {}, keep=lambda s: {"sum": s["x"].sum()}).draws["sum"].ndim == 2


def test_stuck_chains_say_so():
    copies = [lambda s, rng: {"a": s["b"]}, lambda s, rng: {"b": s["a"]}]
    with pytest.warns(lt.ConvergenceWarning, match="never left"):
        lt.gibbs(copies, {"a": 0, "b": 0}, n_draws=50)
    with pytest.warns(lt.ConvergenceWarning, match="R-hat inf"):
        posterior = lt.gibbs(copies, [{"a": 0, "b": 0}, {"a": 1, "b": 1}], n_chains=2, n_draws=50)
    assert "have not mixed" in posterior.summary()
    wild = lt.Metropolis("y", lambda s: -(s["y"] ** 2), step=1e12, adapt=False)
    with pytest.warns(lt.ConvergenceWarning, match="accepted no proposal"):
        lt.gibbs([noise, wild], {"y": 0.0}, random_state=0)


@pytest.mark.parametrize(
    ("blocks", "settings", "error", "message"),
    [
        (noise, {}, TypeError, "list of functions"),
        ([lambda s, rng: None], {}, TypeError, "must return the state"),
        ([noise], {"keep": ["z"]}, ValueError, "keep names 'z'"),
        ([noise], {"thin": 0}, ValueError, "thin"),
        ([noise], {"n_draws": 10**13}, lt.TooLargeError, "Keeping"),
        ([lambda s, rng: {"x": np.ones(rng.integers(9))}], {}, ValueError, "shape"),
        ([lt.Metropolis("x", lambda s: -np.inf)], {}, ValueError, "Start where it is finite"),
    ],
)
def test_mistakes_are_named(blocks, settings, error, message):
    with pytest.raises(error, match=message):
        lt.gibbs(blocks, {"x": 0.0}, **settings)


def test_the_progress_bar_counts_every_sweep(capsys):
    lt.gibbs([noise], {}, n_draws=300, n_warmup=0, verbose=True, random_state=0)
    assert "1200/1200" in capsys.readouterr().err


@pytest.mark.parametrize("unit", [1e-7, 1, 1e7])
def test_metropolis_tunes_itself_to_any_unit(unit):
    block = lt.Metropolis("x", lambda s: -s["x"] / unit if s["x"] > 0 else -np.inf)
    posterior = lt.gibbs([block], {"x": unit}, n_draws=2000, random_state=0)
    assert_mean_is(posterior.draws["x"], unit)
    assert np.all(abs(posterior.acceptance["x"] - 0.44) < 0.15)


def test_metropolis_learns_a_vectors_covariance():
    covariance = np.array([[100, 9.5], [9.5, 1]])
    precision = np.linalg.inv(covariance)
    block = lt.Metropolis("x", lambda s: -s["x"] @ precision @ s["x"] / 2)
    x = lt.gibbs([block], {"x": np.zeros(2)}, n_draws=2000, random_state=0).draws["x"]
    assert_mean_is(x[..., None] * x[..., None, :], covariance)
    assert diagnostics.ess_bulk(x).min() > 500


def test_hastings_corrects_a_lopsided_proposal():
    def stretch(value, rng):
        step = rng.normal()
        return value * np.exp(step), step

    block = lt.Metropolis("x", lambda s: 2 * np.log(s["x"]) - s["x"], propose=stretch)
    assert_mean_is(lt.gibbs([block], {"x": 1}, random_state=0).draws["x"], 3)


def awkward_draws(n_chains, n_draws):
    """Sticky, alternating, heavy-tailed, tied, shifted and stretched chains."""
    rng = np.random.default_rng(n_draws)
    white = rng.normal(size=(n_chains, n_draws))
    chain = np.arange(n_chains)[:, None]
    sticky, alternating = (signal.lfilter([1], [1, -r], white) for r in (0.95, -0.7))
    cells = sticky, alternating, 1 / white, sticky.round(), white + chain, white * 3**chain
    return np.stack(cells, axis=-1)


@pytest.mark.parametrize("shape", [(4, 500), (2, 101), (3, 10), (2, 5)])
def test_diagnostics_equal_arviz(arviz, shape):
    draws = awkward_draws(*shape)
    for ours, theirs in [
        (diagnostics.rhat, arviz.rhat),
        (diagnostics.ess_bulk, arviz.ess),
        (diagnostics.ess_tail, lambda x: arviz.ess(x, method="tail", prob=(0.05, 0.95))),
        (diagnostics.mcse, arviz.mcse),
    ]:
        expected = [np.squeeze(theirs(cell)) for cell in np.moveaxis(draws, 2, 0)]
        np.testing.assert_allclose(ours(draws), expected, rtol=1e-9)


def test_effective_size_is_that_of_an_autoregression_in_any_unit():
    draws = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(4, 20000)))
    assert diagnostics.ess_bulk(draws) == pytest.approx(draws.size * 0.2 / 1.8, rel=0.08)
    assert 1e20 * diagnostics.mcse(1e-20 * draws) == pytest.approx(diagnostics.mcse(draws))


def simulate(values, rng, size):
    return rng.normal(values["means"][0, 0], 1, size)


def test_a_posterior_describes_itself_by_label(arviz):
    rng = np.random.default_rng(0)
    draws = {
        "means": rng.normal([[10, 20]], 2, (4, 1000, 1, 2)),
        "probs": [rng.dirichlet([3, 1], (4, 1000))],
        "held": np.full((4, 1000), 0.1),
        "labels": np.arange(4000).reshape(4, 1000, 1),
    }
    labels = {"means": (None, ["kg", "cm"]), "probs": {"sex": (["f", "m"],)}}
    posterior = lt.Posterior(draws, labels=labels, latent=["labels"], simulate=simulate)
    posterior = pickle.loads(pickle.dumps(posterior))
    frame = posterior.to_frame()
    assert list(frame.index[1:]) == ["means[0, cm]", "probs[sex][f]", "probs[sex][m]", "held"]
    np.testing.assert_allclose(frame.iloc[1, :4], [20, 2, 16.08, 23.92], atol=0.2)
    np.testing.assert_allclose(posterior.interval("means", 0.5)[0], [[8.65, 18.65]], atol=0.1)
    assert posterior.mean()["probs"][0] == pytest.approx([0.75, 0.25], abs=0.01)
    assert posterior.converged
    assert "20.0 ± 2.0" in posterior.summary()
    exported = posterior.to_arviz().posterior["means"].sel(means_dim_1="cm")
    np.testing.assert_array_equal(exported, draws["means"][..., 1])
    new = posterior.sample_predictive(3, n_draws=4000, random_state=0)
    np.testing.assert_allclose(np.cov(new.T), 4 + np.eye(3), atol=0.3)


def test_the_proofs_pass_a_right_sampler_and_catch_a_wrong_one():
    def model(spread):
        def update(data, rng, size=None):
            return rng.normal(data / 2, spread * 0.5**0.5, size)

        def joint(rng):
            return (mean := rng.normal()), rng.normal(mean)

        geweke = (
            lambda rng: rng.normal(),
            lambda mean, rng: rng.normal(mean),
            lambda mean, data, rng: update(data, rng),
            lambda mean, data: [mean, mean**2, mean * data],
        )
        return geweke, (joint, lambda data, rng: update(data, rng, 50))

    assert_geweke(*model(1)[0])
    assert_calibrated(*model(1)[1])
    assert abs(geweke_scores(*model(0.8)[0])).max() > 4
    assert calibration_p_values(*model(0.6)[1]) < 0.001
