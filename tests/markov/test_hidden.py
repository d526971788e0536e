import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from sklearn.metrics import adjusted_rand_score

import latently as lt

STATES = np.repeat([0, 1, 0, 1], 50)
X = np.random.default_rng(0).normal(size=200) + 6 * STATES
HMM = lt.HiddenMarkovModel


@pytest.mark.parametrize(("count", "best"), [(2, -341.878701), (3, -328.527483)])
def test_defaults_reach_the_best_known_optimum_on_earthquakes(table, count, best):
    quakes = table("earthquakes")
    fits = [HMM(count, lt.Poisson(), random_state=s).fit(quakes, times="year") for s in range(20)]
    assert np.isclose([m.log_likelihood(quakes) for m in fits], best, atol=2e-6, rtol=0).sum() >= 19
    if count == 3:  # by falling occupancy
        assert_allclose(fits[0].rates_.ravel(), [19.71317, 13.13376, 29.70973], atol=1e-4)


def test_lambda_phage(table):
    genome = table("lambda_phage")
    values = {"startprob": [0.5, 0.5], "transmat": [[0.999, 0.001], [0.001, 0.999]]}
    values["probs"] = [[0.3, 0.2, 0.2, 0.3], [0.2, 0.3, 0.3, 0.2]]
    model = HMM.from_params(family=lt.Categorical(categories=list("ACGT")), **values)
    assert_allclose(model.log_likelihood(genome), -66925.277634, atol=1e-6, rtol=0)
    assert_allclose(model.decode(genome)[0], -66982.730095, atol=1e-6, rtol=0)
    for fitted in (HMM(2, init=values), HMM(2, random_state=0)):
        assert_allclose(fitted.fit(genome).log_likelihood(genome), -66678.071275, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("data", "seeds", "best"), [(X, 20, -290.686), (X * 1e-3, 2, 1090.865), (X + 1e8, 2, -290.686)]
)
def test_every_seed_and_unit_finds_two_clear_states(data, seeds, best):
    for seed in range(seeds):
        model = HMM(2, random_state=seed).fit(data)
        assert_allclose(model.log_likelihood(data), best, atol=1e-3)
        assert adjusted_rand_score(STATES, model.predict(data)) == 1


def test_the_cap_is_reported():
    with pytest.warns(lt.ConvergenceWarning):
        assert not HMM(3, max_iter=2, random_state=0).fit(X).converged_


def test_a_state_of_repeated_values_is_floored():
    data = np.concatenate([np.zeros(30), np.random.default_rng(0).normal(5, 1, 30), np.zeros(30)])
    with pytest.warns(lt.CollapseWarning):
        model = HMM(2, random_state=0).fit(data)
    assert 0 < model.covariances_.min() < 1e-3
    assert np.isfinite(model.log_likelihood(data))
    assert_array_equal(model.predict(data), data != 0)


@pytest.mark.parametrize(
    "method", ["decode", "filter", "predict_proba", "impute", "sample_states", "forecast"]
)
def test_an_impossible_step_and_an_unknown_symbol_are_named(method):
    values = {"startprob": [0.5, 0.5], "transmat": [[0.9, 0.1], [0.2, 0.8]]}
    model = HMM.from_params(family=lt.Categorical(), probs=[[0.7, 0.3, 0], [0.1, 0.9, 0]], **values)
    with pytest.raises(lt.ImpossibleEvidenceError, match="step 1, where column 0 holds 2,"):
        getattr(model, method)([0, 2, 1])
    with pytest.raises(lt.ImpossibleEvidenceError, match="step 7000 of sequence 1,"):
        getattr(model, method)([np.zeros(4), np.isin(np.arange(9000), [7000, 8000]) * 2])
    with pytest.raises(ValueError, match=r"step 1\), holds the unseen label 3"):
        getattr(model, method)([0, 3])
    assert model.log_likelihood([0, 2, 1]) == -np.inf


def test_a_state_that_is_never_left_in_the_data_leaves_a_valid_model():
    data = [0, 1, 0, 1, 0, 1, 2]
    model = HMM(3, lt.Categorical(), random_state=0).fit(data)
    assert_allclose(model.transmat_.sum(axis=1), 1)
    assert np.isfinite(HMM.from_params(family=lt.Categorical(), **model.parameters_).score(data))


LEFT_TO_RIGHT = {"startprob": [1, 0, 0], "transmat": [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]}


@pytest.mark.parametrize("settings", [{}, {"prior": "weak"}, {"sticky": 5}])
def test_structural_zeros_are_kept_and_not_counted(settings):
    truth = HMM.from_params(means=[4, -3, 0], covariances=[1, 1, 1], **LEFT_TO_RIGHT)
    parts = [truth.sample(20 + seed, random_state=seed)[0] for seed in range(40)]
    model = HMM(3, init=LEFT_TO_RIGHT, random_state=0, **settings).fit(parts)
    assert_array_equal(model.transmat_ == 0, truth.transmat_ == 0)
    assert_array_equal(model.startprob_, [1, 0, 0])
    assert_allclose(model.means_, truth.means_, atol=0.2)
    assert model.n_parameters_ == 2 + 6


def test_known_states_give_the_counts_and_priors_add_to_them():
    model = HMM(2, prior={"transmat": lt.Dirichlet(3)}, sticky=10).fit(X, labels=STATES)
    assert_allclose(model.transmat_, [[110 / 114, 4 / 114], [3 / 113, 110 / 113]])
    assert_allclose(model.means_.ravel(), [X[k == STATES].mean() for k in (0, 1)])


def test_a_few_known_states_name_them_all():
    names = np.array(["quiet", "loud"])[STATES]
    hints = np.where(np.arange(200) % 60 == 0, names, None)
    model = HMM(2, random_state=0).fit([X[:70], X[70:]], labels=[hints[:70], hints[70:]])
    assert_array_equal(model.predict(X), names)


@pytest.mark.parametrize("criterion", ["bic", "heldout"])
def test_the_number_of_states_is_chosen(criterion):
    frame = pd.DataFrame({"x": X, "run": np.arange(200) // 70})
    selection = lt.select_components(
        HMM(random_state=0), frame, [1, 2, 3], criterion=criterion, sequence_ids="run"
    )
    assert selection.scores[2] != selection.scores[1]
    assert selection.n_components == 2 or selection.scores[3] - selection.scores[2] < 0.02


def test_a_long_sequence_is_started_on_stretches_of_it():
    transmat = 0.96 * np.eye(4) + 0.01
    truth = HMM.from_params(
        startprob=[0.25] * 4, transmat=transmat, means=[0, 1.5, 3, 9], covariances=[1] * 4
    )
    data = truth.sample(150_000, random_state=0)[0]
    model = HMM(4, random_state=0).fit(data)
    assert 0 < model.log_likelihood(data) - truth.log_likelihood(data) < 30


@pytest.mark.parametrize(
    ("values", "laws"),
    [
        ({"means": [0, 6], "covariances": [1, 4]}, [stats.norm(0, 1), stats.norm(6, 2)]),
        ({"family": lt.Poisson(), "rates": [1, 20]}, [stats.poisson(1), stats.poisson(20)]),
        (
            {"family": lt.Gamma(), "rates": [1, 2], "shapes": [2, 30]},
            [stats.gamma(2), stats.gamma(30, scale=0.5)],
        ),
        (
            {"family": lt.StudentT(), "means": [0, 9], "scales": [1, 4], "dofs": [3, 5]},
            [stats.t(3), stats.t(5, 9, 2)],
        ),
    ],
)
def test_a_forecast_is_the_mixture_of_the_emissions(values, laws):
    model = HMM.from_params(startprob=[0.5, 0.5], transmat=[[0.9, 0.1], [0.3, 0.7]], **values)
    forecast, last = model.forecast([1, 2, np.nan], 3), model.filter([1, 2])[-1]
    lower, upper = forecast.interval(0.9)
    for step in range(3):
        shares = last @ np.linalg.matrix_power(model.transmat_, step + 2)
        mean = shares @ [law.mean() for law in laws]
        assert_allclose(forecast.state_probs[step], shares)
        assert_allclose(forecast.mean[step], mean)
        assert_allclose(forecast.std[step] ** 2, shares @ [law.moment(2) for law in laws] - mean**2)
        for end, level in ((lower, 0.05), (upper, 0.95)):
            root = optimize.bisect(
                lambda v, s=shares, p=level: s @ [law.cdf(v) for law in laws] - p, -99, 99
            )
            assert_allclose(end[step], root, atol=1e-9)


def test_a_forecast_of_mixed_columns_as_a_frame():
    days = pd.date_range("2024-01-01", periods=100)
    frame = pd.DataFrame(
        {
            "sky": np.where(STATES, "dull", "clear"),
            "site": np.arange(200) // 100,
            "day": [*days, *days],
            "x": X,
        }
    )
    result = (
        HMM(2, random_state=0)
        .fit(frame, sequence_ids="site", times="day")
        .forecast(frame, 2)
        .to_frame()
    )
    assert result.site.tolist() == [0, 0, 1, 1]
    assert result.day.dt.strftime("%m-%d").tolist() == ["04-10", "04-11"] * 2
    assert (result.sky_dull > 0.95).all()
    assert ((result.x_lower < 6) & (result.x_mean > 5.5) & (result.x_upper > 7)).all()


def test_a_tracker_takes_rows_in_any_form_and_survives_an_error():
    frame = pd.DataFrame({"sky": np.where(STATES, "dull", "clear"), "x": X})
    frame.loc[103] = None
    model = HMM(2, random_state=0).fit(frame)
    tracker = model.tracker(past=frame[:99])
    with pytest.raises(ValueError, match="unseen label 'fog'"):
        tracker.update({"x": 1.0, "sky": "fog"})
    rows = [
        frame.iloc[99],
        frame[100:101],
        frame.iloc[101].to_dict(),
        frame.iloc[102].tolist(),
        None,
    ]
    assert_allclose([tracker.update(row) for row in rows], model.filter(frame)[99:104], atol=1e-12)


def test_a_list_of_lengths_is_not_silently_ignored():
    with pytest.raises(ValueError, match="sequence_ids"):
        HMM(2).fit(X, [100, 100])


def test_a_tracker_follows_times_and_can_be_pickled():
    frame = pd.DataFrame({"t": np.arange(200), "x": X})
    model = HMM(2, random_state=0).fit(frame, times="t")
    tracker = pickle.loads(pickle.dumps(model.tracker(past=frame[:100])))
    later = pd.DataFrame({"t": [150], "x": [3.1]})
    assert_allclose(tracker.update(later), model.filter(later, past=frame[:100])[0])
    with pytest.raises(ValueError, match="whole steps after 150"):
        tracker.update({"t": 150, "x": 0.0})


@pytest.mark.parametrize("form", ["list", "array", "indexed frame", "indexed row"])
def test_a_tracker_finds_the_time_wherever_the_fit_did(form):
    frame = pd.DataFrame({"t": np.arange(200), "x": X})
    data = frame.set_index("t") if "indexed" in form else frame
    model = HMM(2, random_state=0).fit(data, times="t")
    tracker, later = model.tracker(past=data[:90]), data[150:151]
    forms = {"list": [150, X[150]], "array": later.to_numpy()[0], "indexed row": later.iloc[0]}
    tracker.update(forms.get(form, later))
    assert tracker.n_steps == 151
    assert_allclose(tracker.log_likelihood, model.log_likelihood(later, past=data[:90]))


def test_a_warm_start_is_not_bound_by_the_zeros_that_it_learned():
    model = HMM(2, warm_start=True).fit(X[:100], labels=STATES[:100]).fit(X)
    assert_allclose(model.log_likelihood(X), -290.686, atol=1e-3)
    assert (
        lt.MarkovChain(warm_start=True).fit(list("aaabbb")).fit(list("baabba")).startprob_[1] == 1
    )


def test_states_that_emit_alike_are_told_apart_by_their_neighbours():
    transmat = 0.9 * np.roll(np.eye(5), 1, axis=1) + 0.02
    truth = HMM.from_params(
        startprob=[0.2] * 5, transmat=transmat, means=[0, 2, 0, 4, 2], covariances=[0.3] * 5
    )
    for seed in range(3):
        data = truth.sample(1500, random_state=seed)[0]
        assert HMM(5, random_state=seed).fit(data).log_likelihood(data) > truth.log_likelihood(data)


def test_an_impossible_past_is_refused():
    model = HMM.from_params(family=lt.Categorical(), startprob=[1], transmat=[[1]], probs=[[1, 0]])
    assert model.log_likelihood([1], past=[0]) == -np.inf
    with pytest.raises(lt.ImpossibleEvidenceError, match="as a first step"):
        model.log_likelihood([0], past=[1])
