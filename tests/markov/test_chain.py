from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import latently as lt

chain = lt.MarkovChain.from_params


def test_a_chain_that_varies():
    matrices = [[[0.2, 0.8], [0.1, 0.9]], [[0.8, 0.2], [0.5, 0.5]], [[0, 1], [1, 0]]]
    model = chain(startprob=[0.4, 0.6], transmat=matrices)
    assert_allclose(model.marginals(4)[-1], [0.458, 0.542])
    assert_allclose(model.startprob_ @ model.n_step(3), [0.458, 0.542])
    runs = [model.sample(4, random_state=seed) for seed in range(2000)]
    assert_allclose(lt.MarkovChain(time_varying=True).fit(runs).transmat_, matrices, atol=0.08)
    with pytest.raises(ValueError, match="has 4 steps"):
        model.marginals(5)


def test_lunch():
    model = chain(startprob=[0.5, 0.5], transmat=[[0.9, 0.1], [0.2, 0.8]])
    assert_allclose(model.marginals(5, evidence={4: 0})[2], [0.774834, 0.225166], atol=1e-6)


def test_the_long_run():
    model = chain(startprob=[0.5, 0.2, 0.3], transmat=[[0, 1, 0], [0, 0.1, 0.9], [0.6, 0.4, 0]])
    assert_allclose(model.marginals(2)[1], [0.18, 0.64, 0.18])
    assert_allclose(model.stationary_distribution() * 122, [27, 50, 45])
    assert_allclose(model.n_step(10**18) * 122, [[27, 50, 45]] * 3)
    assert_array_equal(model.n_step(0), np.eye(3))
    assert_allclose(model.convergence_rate(), 0.734847, atol=1e-6)
    assert (model.is_irreducible(), model.period()) == (True, 1)
    assert chain(transmat=np.roll(np.eye(3), 1, axis=1)).period() == 3


def test_a_stationary_law_that_is_not_unique_says_so():
    model = chain(transmat=[[1, 0, 0], [0.3, 0.4, 0.3], [0, 0, 1]], states=list("abc"))
    with pytest.raises(ValueError, match=r"not unique.*\['a'\], \['c'\]"):
        model.stationary_distribution()
    assert_array_equal(model.stationary_distributions(), [[1, 0, 0], [0, 0, 1]])
    assert not model.is_irreducible()


def test_a_chain_that_almost_splits_keeps_its_stationary_law():
    assert_allclose(
        chain(transmat=[[1, 1e-30], [3e-30, 1]]).stationary_distribution(), [0.75, 0.25]
    )


@pytest.mark.parametrize("seed", range(12))
def test_stationary_laws_are_the_limits_from_every_start(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.random((9, 9)) * (rng.random((9, 9)) < 0.2) + np.eye(9)
    matrix /= matrix.sum(axis=1, keepdims=True)
    laws = chain(transmat=matrix).stationary_distributions()
    limit = np.linalg.matrix_power(matrix, 2**22)
    assert len(laws) == np.linalg.matrix_rank(limit, 1e-6)
    assert_allclose(laws, limit[laws.argmax(axis=1)], atol=1e-7)


@pytest.mark.parametrize("count", [33, 34, 67, 150])
def test_many_states_keep_the_digits_of_their_rarest(count):
    rng = np.random.default_rng(count)
    law = 10.0 ** rng.uniform(-60, 0, count)
    flows = rng.random((count, count)) * np.minimum.outer(law, law)
    # Flow around a ring makes it irreversible, and leaves each state's total in balance.
    flows = flows + flows.T + law.min() * np.roll(np.eye(count), 1, axis=1)
    totals = flows.sum(axis=1)
    found = chain(transmat=flows / totals[:, None]).stationary_distribution()
    assert_allclose(found, totals / totals.sum(), rtol=1e-12)


@pytest.mark.parametrize("reach", [1, 5, 60])
def test_many_states_in_a_band(reach):
    flows = np.random.default_rng(reach).random((150, 150))
    matrix = np.tril(np.triu(flows, -reach), 2 * reach)
    matrix /= matrix.sum(axis=1, keepdims=True)
    law = chain(transmat=matrix).stationary_distribution()
    assert_allclose(law @ matrix, law, rtol=1e-12)
    assert law.sum() == pytest.approx(1)


@pytest.mark.parametrize("seed", range(3))
def test_many_states_in_two_closed_sets_and_a_passing_one(seed):
    rng = np.random.default_rng(seed)
    sets = rng.integers(3, size=140)
    matrix = rng.random((140, 140)) ** 8 * ((sets[:, None] == sets) | (sets[:, None] == 2))
    matrix /= matrix.sum(axis=1, keepdims=True)
    laws = chain(transmat=matrix).stationary_distributions()
    assert len(laws) == 2
    assert_allclose(laws, np.linalg.matrix_power(matrix, 512)[laws.argmax(axis=1)], atol=1e-13)


@pytest.mark.parametrize("steps", [0, 1, 2, 7, 100, 1001])
@pytest.mark.parametrize(
    "matrix",
    [
        [[0.5, 0.3, 0.2], [0.1, 0.6, 0.3], [0.3, 0.3, 0.4]],
        [[0.6, 0.2, 0.2], [0, 0.5, 0.5], [0, 0.3, 0.7]],
        [[0, 1, 0], [0.4, 0, 0.6], [0, 1, 0]],
    ],
    ids=["mixing", "passing", "periodic"],
)
def test_many_steps_keep_the_digits_of_small_chances(matrix, steps):
    expected = np.linalg.matrix_power(np.array(matrix), steps)
    assert_allclose(chain(transmat=matrix).n_step(steps), expected, rtol=1e-11)


def test_a_subnormal_way_out_does_not_overflow():
    assert_allclose(
        chain(transmat=[[0.5, 0.5], [1e-320, 1]]).stationary_distribution(), [0, 1], atol=1e-300
    )


def test_an_edit_to_the_matrix_takes_effect():
    model = lt.MarkovChain().fit(list("aabab"))
    model.transmat_[:] = [[0.9, 0.1], [0.2, 0.8]]
    assert_allclose(model.stationary_distribution(), [2 / 3, 1 / 3])


def test_a_fitted_chain_goes_on_from_a_label_that_began_no_sequence():
    days = list("ssrssrrs")
    model = lt.MarkovChain().fit(days)
    assert_allclose(model.forecast(["r"]).state_probs[0], [1 / 3, 2 / 3])
    assert_allclose(model.marginals(2, {0: "r"}), [[1, 0], [1 / 3, 2 / 3]])
    assert model.impute(["r", None, "s"]).tolist() == ["r", "s", "s"]
    assert model.log_likelihood(["r", "s"]) == -np.inf
    assert_allclose(lt.MarkovChain(2).fit(days).forecast(["r", "r"]).state_probs[0], [0, 1])
    with pytest.raises(lt.ImpossibleEvidenceError, match="as a first step"):
        lt.MarkovChain(init={"startprob": [0, 1]}).fit(days).forecast(["r"])


def test_a_given_chain_can_name_its_column():
    model = chain(transmat=[[0, 1], [1, 0]], states=["on", "off"], columns=["switch"])
    assert model.sample(4, random_state=0).columns.tolist() == ["switch"]
    assert model.log_likelihood(pd.DataFrame({"other": 1, "switch": ["on", "off"]})) == np.log(0.5)


@pytest.mark.parametrize("states", ["abc", 3, {"a", "b"}])
def test_states_must_be_a_list(states):
    with pytest.raises(ValueError, match="states must be a list"):
        lt.MarkovChain(states=states).fit(list("ab"))


def test_lambda_phage(table):
    genome = table("lambda_phage")
    assert_allclose(
        lt.MarkovChain().fit(genome).score_samples(genome)[1:].sum(), -66711.252311, rtol=1e-11
    )


def test_counts_do_not_run_from_one_sequence_into_the_next():
    runs = [list("aab"), list("bab"), list("bbb")]
    model = lt.MarkovChain().fit(runs)
    assert_allclose(model.startprob_, [1 / 3, 2 / 3])
    assert_allclose(model.transmat_, [[1 / 3, 2 / 3], [1 / 3, 2 / 3]])
    smoothed = lt.MarkovChain(states=list("bac"), prior=lt.Dirichlet(2)).fit(runs)
    assert_allclose(smoothed.transmat_, [[3 / 6, 2 / 6, 1 / 6], [3 / 6, 2 / 6, 1 / 6], [1 / 3] * 3])
    table = pd.DataFrame({"who": [1, 2, 3] * 3, "page": list("abbaabbbb")})
    assert_allclose(lt.MarkovChain().fit(table, sequence_ids="who").transmat_, model.transmat_)


@st.composite
def chains_with_gaps(draw):
    count, order, varies = draw(
        st.sampled_from([(3, 1, False), (3, 1, True), (2, 2, False), (3, 2, False), (2, 3, False)])
    )
    length, rng = draw(st.integers(1, 6)), np.random.default_rng(draw(st.integers(0, 999)))
    start = rng.dirichlet(np.ones(count**order)).reshape((count,) * order)
    transmat = rng.dirichlet(np.ones(count), (7,) * varies + (count,) * order)
    x = np.where(rng.random(length) < 0.4, np.nan, rng.integers(count, size=length))
    return chain(startprob=start, transmat=transmat, order=order), x


def every_continuation(model, x, length):
    """All label sequences of this length that agree with x, and their probabilities."""
    order, count = model.order, len(model.states_)
    paths = np.array(list(product(range(count), repeat=max(length, order))))
    probs = model.startprob_[tuple(paths[:, :order].T)]
    for t in range(order, length):
        table = model.transmat_[t - 1] if model.time_varying else model.transmat_
        probs = probs * table[tuple(paths[:, t - order : t + 1].T)]
    return paths, probs * (np.isnan(x) | (paths[:, : len(x)] == x)).all(axis=1)


@given(chains_with_gaps())
def test_against_enumeration(case):
    model, x = case
    length, count = len(x), len(model.states_)
    prefixes = [every_continuation(model, x[:t], t)[1].sum() for t in range(1, length + 1)]
    for scores in model.score_samples([x, x]):
        assert_allclose(np.cumsum(scores), np.log(prefixes), atol=1e-12)

    paths, probs = every_continuation(model, x, length + 1)
    labels, evidence = np.eye(count)[paths], {t: v for t, v in enumerate(x) if not np.isnan(v)}
    singles = np.einsum("n,nti->ti", probs / probs.sum(), labels)
    pairs = np.einsum("n,nti,ntj->tij", probs / probs.sum(), labels[:, :-1], labels[:, 1:])
    assert_allclose(model.marginals(length, evidence), singles[:length], atol=1e-12)
    assert_allclose(model.pairwise_marginals(length, evidence), pairs[: length - 1], atol=1e-12)
    assert_array_equal(model.impute([x, x])[1], singles[:length].argmax(axis=1))
    if length >= model.order:
        assert_allclose(model.forecast(x).state_probs[0], singles[length], atol=1e-12)


@pytest.mark.parametrize("order", [1, 2])
def test_a_sample_with_gaps_gives_its_chain_back(order):
    transmat = np.random.default_rng(0).dirichlet(np.ones(3), (3,) * order)
    truth = chain(transmat=transmat, order=order, states=["x", "y", "z"])
    labels = truth.sample(60_000, random_state=0)
    labels[np.random.default_rng(1).random(60_000) < 0.3] = labels[20_000:26_000] = None
    model = lt.MarkovChain(order).fit(labels)
    assert 0 < model.log_likelihood(labels) - truth.log_likelihood(labels) < 25
    assert_allclose(model.stationary_distribution(), truth.stationary_distribution(), atol=0.02)


def test_impossible_evidence_names_its_step():
    model = chain(startprob=[1, 0], transmat=[[0, 1], [1, 0]], states=["on", "off"])
    with pytest.raises(lt.ImpossibleEvidenceError, match="step 3, where column 0 holds 'on'"):
        model.marginals(5, {3: "on"})
    with pytest.raises(lt.ImpossibleEvidenceError, match="step 2"):
        lt.MarkovChain(states=["on", "off"], init=model.parameters_).fit(["on", "off", "off"])


@pytest.mark.parametrize(
    ("model", "X", "cause"),
    [
        (lt.MarkovChain(), np.linspace(0, 1, 50), "measurements"),
        (lt.MarkovChain(), np.ones((5, 2)), "one column"),
        (lt.MarkovChain(20), np.arange(50), "Use a lower order"),
        (lt.MarkovChain(states=["a"]), ["a", "b"], "unseen label 'b'"),
    ],
)
def test_bad_input_is_named(model, X, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(X)


def test_a_chain_seen_at_every_other_step_is_found():
    truth = chain(transmat=[[0.9, 0.1], [0.2, 0.8]])
    for seed in range(4):
        labels = truth.sample(4000, random_state=seed).astype(float)
        labels[1::2] = np.nan
        assert lt.MarkovChain(random_state=0).fit(labels).log_likelihood(
            labels
        ) > truth.log_likelihood(labels)


def test_a_forecasts_frame_has_a_column_a_label():
    frame = pd.DataFrame({"state": [1, 2, 1, 1, 2, 3, 1]})
    result = lt.MarkovChain().fit(frame).forecast(frame).to_frame().round(3).to_dict("list")
    assert result == {"step": [1], "state_1": [0.333], "state_2": [0.667], "state_3": [0.0]}


def test_a_labelled_matrix_keeps_its_labels():
    model = chain(
        transmat=pd.DataFrame({"dry": [0.3, 0.9], "wet": [0.7, 0.1]}, index=["wet", "dry"])
    )
    assert (model.states_.tolist(), model.transmat_.tolist()) == (
        ["wet", "dry"],
        [[0.7, 0.3], [0.1, 0.9]],
    )
    with pytest.raises(ValueError, match="labels that repeat"):
        chain(transmat=np.eye(2), states=["a", "a"])


def test_a_forecast_from_very_many_histories_follows_the_tables():
    labels = np.random.default_rng(0).integers(200, size=20_000)
    model = lt.MarkovChain(2, prior="weak").fit(labels)
    first = model.transmat_[1, 2]
    second, third = first @ model.transmat_[2], first[:, None] * model.transmat_[2]
    expected = [first, second, np.tensordot(third, model.transmat_)]
    assert_allclose(model.forecast([1, 2], 3).state_probs, expected)


@pytest.mark.parametrize("seed", range(4))
def test_a_cycle_is_found_where_no_two_neighbouring_steps_are_seen(seed):
    rng, size = np.random.default_rng(seed), 3 + seed % 2
    truth = 0.9 * np.roll(np.eye(size), 1, 1) + 0.1 * rng.dirichlet(np.full(size, 0.5), size)
    labels = np.ravel(lt.MarkovChain.from_params(transmat=truth).sample(4000, random_state=0))
    times = np.cumsum(np.r_[0, rng.integers(2, 6, 700)])
    seen = np.full(times[-1] + 1, np.nan)
    seen[times] = labels[times]
    assert_allclose(lt.MarkovChain(random_state=0).fit(seen).transmat_, truth, atol=0.15)
