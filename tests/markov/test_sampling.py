import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special

import latently as lt
from latently.distributions import mixing_chains
from latently.inference.evidence import ChainEvidence
from latently.inference.forward_backward import Chain
from latently.inference.path_draws import draw_path
from latently.markov.hidden_sampling import HiddenSampler
from tests.inference.calibration import assert_calibrated, assert_mean_is

QUICK = {"n_draws": 250, "n_chains": 2, "n_warmup": 30, "random_state": 0}
STATES = np.repeat([0, 1, 0, 1], [60, 40, 60, 40])
X = np.random.default_rng(0).normal(size=200) + 6 * STATES


def log_dirichlet_norm(alphas):
    return (special.gammaln(alphas).sum(-1) - special.gammaln(alphas.sum(-1))).sum()


def shares(alphas):
    return alphas / alphas.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize("with_leaps", [True, False])
def test_a_hidden_model_matches_the_sum_over_all_paths(with_leaps, monkeypatch):
    sequences = [np.array([[0], [2], [np.nan], [9], [7], [12]]), np.array([[8], [1], [4]])]
    counts, proposals = np.vstack(sequences)[:, 0], []
    logs, figures = [], []
    for path in map(np.array, itertools.product([0, 1], repeat=9)):
        moves = 3 + 2 * np.eye(2)
        np.add.at(moves, (np.delete(path[:-1], 5), np.delete(path[1:], 5)), 1)
        starts = 3.0 + np.bincount(path[[0, 6]], minlength=2)
        shapes = 2 + np.bincount(path, np.nan_to_num(counts), 2)
        rates = 0.4 + np.bincount(path, ~np.isnan(counts), 2)
        of_counts = np.sum(special.gammaln(shapes) - shapes * np.log(rates))
        logs.append(log_dirichlet_norm(moves) + log_dirichlet_norm(starts) + of_counts)
        means = shapes / rates
        own = shares(starts) @ means, shares(moves).diagonal() @ means, means[path[2]]
        figures.append([*own, *(path[1:] == path[0])])
    fit_proposal = mixing_chains.fit_proposal

    def spied(*given):
        proposals.append(fit_proposal(*given) if with_leaps else None)
        return proposals[0] and replace(proposals[0], efficiency=0.6)

    monkeypatch.setattr(mixing_chains, "fit_proposal", spied)
    family = lt.Poisson(prior=lt.GammaPrior(2, 0.4))
    model = lt.HiddenMarkovModel(2, family, prior=lt.Dirichlet(3), sticky=2)
    draws = model.sample_posterior(sequences, keep_latent=True, random_state=0).draws
    assert (proposals[0] is not None) == with_leaps
    rates, stays = draws["rates"][..., 0], draws["transmat"].diagonal(axis1=2, axis2=3)
    own = (draws["startprob"] * rates).sum(2), (stays * rates).sum(2), draws["missing"]
    together = draws["states"][..., 1:] == draws["states"][..., :1]
    assert_mean_is(np.dstack([*own, together]), special.softmax(logs) @ figures)


@pytest.mark.filterwarnings("ignore::latently.ConvergenceWarning")  # the runs are very short
def test_a_gaussian_hidden_model_is_calibrated():
    prior = lt.NormalInverseWishart(0.0, 0.5, 6.0, 6.0)

    def figures(values):
        """Such as do not depend on the states' order."""
        stays = values["transmat"].diagonal(axis1=-2, axis2=-1)
        means, variances = values["means"][..., 0], values["covariances"][..., 0]
        return np.stack([stays.sum(-1), means.max(-1), variances.prod(-1)], axis=-1)

    def simulate(rng):
        variances = 6 / rng.chisquare(6, (2, 1))
        values = {"startprob": rng.dirichlet([2, 2]), "transmat": rng.dirichlet([2, 2], 2)}
        values |= {"means": rng.normal(0, np.sqrt(variances / 0.5)), "covariances": variances}
        model = lt.HiddenMarkovModel.from_params(family=lt.Gaussian("diag"), **values)
        return figures(values), model.sample(12, rng)[0]

    def sample(rows, rng):
        family = lt.Gaussian("diag", prior=prior)
        model = lt.HiddenMarkovModel(2, family, prior=lt.Dirichlet(2), n_init=1)
        sizes = {"n_draws": 15, "n_chains": 1, "n_warmup": 10, "thin": 4}
        return figures(model.sample_posterior(rows, random_state=rng, **sizes).draws)[0]

    assert_calibrated(simulate, sample, n_trials=60)


def test_many_chains_are_scored_at_once_across_blocks_and_sequences():
    rng, opens = np.random.default_rng(0), np.isin(np.arange(700), [0, 70, 71, 450])
    starts, matrices = rng.dirichlet([1] * 3, 11), rng.dirichlet([1] * 3, (11, 3))
    logs = 30 * rng.normal(size=(700, 11, 3))
    evidence = ChainEvidence(starts, matrices, opens)
    for rows in slice(0, 150), slice(150, 700):
        evidence.add(logs[rows].reshape(-1, 33), rows)
    joint = np.full((11, 3), -np.log(3))
    for step, is_first in zip(logs, opens, strict=True):
        moves = starts[:, None] if is_first else matrices
        joint = special.logsumexp(joint[..., None] + np.log(moves), axis=1) + step
    np.testing.assert_allclose(evidence.totals, special.logsumexp(joint, axis=1), rtol=1e-12)


def test_a_path_is_right_where_scaled_messages_would_underflow():
    logs = np.array([[0, -900.0], [-1000, 0], [0, 0]])
    chain = Chain(np.array([0.5, 0.5]), np.eye(2))
    emitted = [(logs[:1], slice(0, 1)), (logs[1:], slice(1, 3))]
    path = draw_path(
        chain,
        lambda: [(v.copy(), s) for v, s in emitted],
        np.arange(3) == 0,
        np.random.default_rng(0),
    )
    assert path.tolist() == [1, 1, 1]


@pytest.mark.parametrize(("rows", "unit"), [(X + 1e8, 1), (X * 1e-6, 1e-6)])
def test_switched_states_are_aligned_in_any_unit(rows, unit, monkeypatch):
    sweep = HiddenSampler.sweep

    def swapped(self, params, rng):
        params, path = sweep(self, params, rng)
        return self.mixing.reordered(params, np.array([1, 0])), 1 - path

    monkeypatch.setattr(HiddenSampler, "sweep", swapped)
    posterior = lt.HiddenMarkovModel(2, lt.Gaussian("tied")).sample_posterior(rows, **QUICK)
    assert abs(np.diff(posterior.draws["means"], axis=2) / unit - 6).max() < 1
    assert_mean_is(posterior.draws["transmat"], shares(1.5 + np.array([[118, 2], [1, 78]])))


def test_zeros_stay_and_latent_draws_follow_the_rows():
    frame = pd.DataFrame({"day": np.arange(100), "x": X[:100]}).drop(30).iloc[::-1]
    frame.loc[[5, 90], "x"] = np.nan
    init = {"startprob": [1, 0], "transmat": [[0.9, 0.1], [0, 1]]}
    model = lt.HiddenMarkovModel(2, init=init)
    posterior = model.sample_posterior(frame, times="day", keep_latent=True, **QUICK)
    assert not posterior.draws["transmat"][..., 1, 0].any()
    np.testing.assert_array_equal(posterior.mean("states").round(), STATES[frame["day"]])
    np.testing.assert_allclose(posterior.mean("missing"), [6, 0], atol=0.5)
    assert posterior.sample_predictive(7, n_draws=2)[0].shape == (7, 1)


def test_a_chain_without_gaps_is_dirichlet():
    model = lt.MarkovChain(prior={"transmat": lt.Dirichlet(0.5)})
    posterior = model.sample_posterior([list("aaabac"), list("ba")], **QUICK)
    assert_mean_is(
        posterior.draws["transmat"], shares(0.5 + np.array([[2, 1, 1], [2, 0, 0], [0] * 3]))
    )
    assert_mean_is(posterior.draws["startprob"], shares(4 / 3 + np.array([1, 1, 0])))
    assert "transmat[a, c]" in posterior.summary()
    assert set(posterior.sample_predictive(50, n_draws=3, random_state=0).ravel()) == set("abc")


@pytest.mark.parametrize(("order", "varies"), [(1, False), (2, False), (1, True)])
def test_a_chain_with_gaps_matches_the_sum_over_all_fillings(order, varies):
    sequences = [[None, 0, 0, 0, None, 1, None, 1, 1], [1, 1, None, None, 0, 0, 1, None], [0, 0, 1]]
    logs, figures = [], []
    for filling in itertools.product([0, 1], repeat=6):
        starts, moves = (
            np.full((2,) * order, 0.7),
            np.full((8 if varies else 1, 2, *[2] * order), 0.7),
        )
        fills = iter(filling)
        for sequence in sequences:
            whole = [next(fills) if label is None else label for label in sequence]
            starts[*whole[:order]] += 1
            for step in range(len(whole) - order):
                moves[step * varies, *whole[step : step + order + 1]] += 1
        logs.append(log_dirichlet_norm(starts.ravel()) + log_dirichlet_norm(moves))
        figures.append([*shares(starts.ravel()), *shares(moves).ravel(), *filling])
    model = lt.MarkovChain(order, time_varying=varies, prior=lt.Dirichlet(0.7))
    draws = model.sample_posterior(sequences, keep_latent=True, **QUICK | {"n_draws": 700}).draws
    cells = [draws[name].reshape(2, 700, -1) for name in ("startprob", "transmat", "missing")]
    assert_mean_is(np.dstack(cells), special.softmax(logs) @ figures)
