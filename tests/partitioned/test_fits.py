"""A fit to partitions equals the fit in memory."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest

import latently as lt
from tests.contract.families import FAMILIES
from tests.partitioned.cases import (
    as_chunks,
    as_dask,
    assert_same_parameters,
    clusters,
    fit,
    gathered,
    mixed_frame,
    visits,
)

either = pytest.mark.parametrize("spread", [as_chunks, as_dask])
PLAIN = {"max_iter": 4, "tol": 0, "accelerate": False, "random_state": 0, "n_init": 1}
ORDER = {"sequence_ids": "who", "times": "day"}


@either
@pytest.mark.parametrize("name", FAMILIES)
def test_plain_steps_of_every_family(spread, name):
    case = FAMILIES[name]
    X, weights = case.data(400, 0.1), np.random.default_rng(0).integers(3, size=400)
    weights[:28] = 0  # a whole partition
    start = fit(lt.Mixture(2, case.family, **PLAIN), X).parameters_
    model = lt.Mixture(2, case.family, init=start, **PLAIN)
    whole = fit(model, X, sample_weight=weights)
    assert_same_parameters(fit(model, spread(X), sample_weight=weights), whole)


@either
@pytest.mark.parametrize("n_rows", [300, 6000])
def test_a_default_fit_agrees_on_labels_that_no_partition_has_all_of(spread, n_rows):
    frame, model = mixed_frame(n_rows), lt.Mixture(2, random_state=0)
    whole, parted = fit(model, frame), fit(model, spread(frame))
    assert parted.column_types_ == whole.column_types_
    assert list(parted.categories_["town"]) == ["Alta", "Bergen", "Mo", "Oslo"]
    assert parted.history_[-1] == pytest.approx(whole.history_[-1], abs=1e-4)
    assert_same_parameters(parted, whole, 1e-3)


@either
def test_a_family_alone_with_a_column_that_varies_in_one_row(spread):
    X = clusters()
    X[:, 1], X[4321, 1] = 3.0, 3.000001
    assert_same_parameters(lt.Gaussian().fit(spread(X)), lt.Gaussian().fit(X))


@either
@pytest.mark.parametrize("init", ["k-means++", np.array([[0, 0, 0], [1e6] * 3, [-5, 0, 0]])])
def test_kmeans(spread, init):
    X, model = clusters(), lt.KMeans(3, init=init, tol=0, random_state=0)
    whole, parted = fit(model, X), fit(model, spread(X))
    assert_same_parameters(parted, whole, 1e-13)
    assert (parted.n_iter_, parted.converged_) == (whole.n_iter_, True)
    assert parted.inertia_ == pytest.approx(whole.inertia_, rel=1e-9)
    assert parted.score(spread(X)) == pytest.approx(-whole.inertia_, rel=1e-9)
    np.testing.assert_array_equal(gathered(model.fit_predict(spread(X))), whole.labels_)


SEQUENCE_MODELS = {
    "hmm": (lt.HiddenMarkovModel(2, **PLAIN), ["x", "mood"], {}),
    "chain": (lt.MarkovChain(2, **PLAIN), ["mood"], {}),
    "state-space": (lt.StateSpaceModel(2, **PLAIN), ["walk", "x"], {}),
    "controlled": (lt.StateSpaceModel(1, **PLAIN), ["walk", "dose"], {"controls": ["dose"]}),
    "structural": (lt.StructuralTimeSeries(), ["walk"], {}),
}


@either
@pytest.mark.parametrize("name", SEQUENCE_MODELS)
def test_sequences_that_span_partitions_are_joined(spread, name):
    model, names, arguments = SEQUENCE_MODELS[name]
    frame = visits()[["who", "day", *names]]
    if not arguments:
        frame = frame[np.random.default_rng(0).random(len(frame)) > 0.05]
    whole = fit(model, frame, **ORDER, **arguments)
    parted = fit(model, spread(frame), **ORDER, **arguments)
    assert_same_parameters(parted, whole, 1e-4 if name == "structural" else 1e-9)
    assert whole.bic(spread(frame)) == pytest.approx(whole.bic(frame), rel=1e-12)
    assert whole.score(spread(frame)) == pytest.approx(whole.score(frame), rel=1e-12)
    by_row = gathered(whole.score_samples(spread(frame)))
    np.testing.assert_allclose(by_row, whole.score_samples(frame), atol=1e-10)


def test_an_array_of_three_axes_is_many_sequences():
    X = clusters(900).reshape(30, 30, 3) - 1e6
    model = lt.HiddenMarkovModel(2, lt.Gaussian("diag"), **PLAIN)
    assert_same_parameters(fit(model, da.from_array(X, (7, 11, 3))), fit(model, X))


def test_ids_may_be_partitioned_otherwise_than_the_rows():
    X, ids = clusters(900) - 1e6, np.arange(900) // 100
    model = lt.HiddenMarkovModel(2, lt.Gaussian("diag"), **PLAIN)
    parted = fit(model, as_dask(X), sequence_ids=da.from_array(ids, 250))
    assert_same_parameters(parted, fit(model, X, sequence_ids=ids))


def test_ids_by_position_or_in_a_list():
    frame, model = visits(12)[["who", "day", "x"]], lt.HiddenMarkovModel(2, **PLAIN)
    whole = fit(model, frame, **ORDER)
    assert_same_parameters(fit(model, as_chunks(frame), sequence_ids=0, times=1), whole)
    listed = fit(model, as_chunks(frame[["x"]]), sequence_ids=list(frame["who"]))
    assert_same_parameters(listed, whole)


@pytest.mark.parametrize(
    ("times", "first_days"),
    [
        (np.arange(60), [0, 2, 5]),
        (pd.date_range("2024-01-01", periods=60).strftime("%d/%m/%Y"), range(10)),
        (pd.date_range("2020-01-01", periods=60, freq="BME"), [0, 1]),
        (pd.date_range("2023-02-01", periods=60, freq="28D"), [0, 1]),
        (pd.date_range("2023-02-01", periods=60, freq="6h"), [0, 4, 8]),
        (np.arange(60), [0]),
    ],
)
def test_times_whose_step_or_spelling_the_first_partition_does_not_show(times, first_days):
    frame, model = visits(4)[["who", "day", "x"]], lt.HiddenMarkovModel(2, **PLAIN)
    frame = frame[(frame["who"] != "p0") | frame["day"].isin(first_days)]
    frame = frame.assign(day=times[frame["day"].to_numpy()])
    chunks = lt.Chunks([rows for _, rows in frame.groupby("who")])
    whole, parted = fit(model, frame, **ORDER), fit(model, chunks, **ORDER)
    assert_same_parameters(parted, whole)
    assert parted.score(chunks) == pytest.approx(whole.score(frame), rel=1e-9)


@either
def test_sequences_are_never_cut(spread):
    frame, model = visits()[["who", "day", "x"]], lt.HiddenMarkovModel(2)
    with pytest.raises(ValueError, match="one sequence cannot be shared out"):
        model.fit(spread(frame[["x"]]))
    with pytest.raises(ValueError, match=r"sequence 'p\d+' are scattered"):
        model.fit(spread(frame.sort_values("day", kind="stable")), **ORDER)


@either
@pytest.mark.parametrize("hidden", [None, {"kind": 2}])
@pytest.mark.parametrize("gaps", [0.0, 0.1])
def test_network_tables(spread, hidden, gaps):
    frame = mixed_frame(2000)[["town", "grade"]].assign(tall=lambda f: f["grade"] > 1)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < gaps)
    edges = [("kind", name) for name in frame] if hidden else [("town", "grade"), ("grade", "tall")]
    start = fit(lt.BayesianNetwork(edges, hidden=hidden, **PLAIN), frame).parameters_
    model = lt.BayesianNetwork(edges, hidden=hidden, init=start, **PLAIN)
    assert_same_parameters(fit(model, spread(frame)), fit(model, frame))


def test_a_network_with_a_hidden_variable_finds_its_own_start():
    frame = mixed_frame(2000)[["town", "grade"]]
    model = lt.BayesianNetwork([("z", "town"), ("z", "grade")], hidden={"z": 2}, random_state=0)
    best = fit(model, frame).log_likelihood(frame)
    assert fit(model, as_chunks(frame)).log_likelihood(frame) == pytest.approx(best, abs=0.01)
    with pytest.raises(TypeError, match="Learning the edges needs the data in memory"):
        lt.BayesianNetwork().fit(as_chunks(frame))


@either
def test_weights_may_be_a_column_of_the_partitions(spread):
    frame = mixed_frame(500)[["b"]].assign(w=np.arange(500) % 4)
    model, parts = lt.GaussianMixture(ignore=["w"]), spread(frame)
    whole = fit(model, frame, sample_weight=frame["w"])
    assert_same_parameters(fit(model, parts, sample_weight=parts["w"]), whole)
    expected = whole.bic(frame, frame["w"])
    assert whole.bic(parts, parts["w"]) == pytest.approx(expected, rel=1e-12)


@either
@pytest.mark.parametrize(
    ("model", "value", "message"),
    [
        (lt.GaussianMixture(2), np.inf, "Column 1, row 450, holds infinity"),
        (lt.KMeans(2), np.nan, "Column 1, row 450, is missing"),
        (lt.Mixture(2, lt.Gamma()), -1.0, "Column 1, row 450, holds -1"),
        (lt.PCA(1), np.nan, "Column 1, row 450, is missing"),
        (lt.PCA(1), -np.inf, "Column 1, row 450, holds infinity"),
        (lt.FactorAnalysis(1), np.inf, "Column 1, row 450, holds infinity"),
    ],
)
def test_an_error_names_the_row_of_the_whole(spread, model, value, message):
    X = clusters(500)
    X[450, 1] = value
    with pytest.raises(ValueError, match=message):
        model.fit(spread(X))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (np.arange(9000), "looks like an id"),
        (np.random.default_rng(0).permutation(9000), "looks like an id"),
        (pd.date_range("2020-01-01", periods=9000), "holds dates"),
        (np.array([*np.linspace(0, 1, 8999), "n/a"], object), "holds 'n/a' among numbers"),
    ],
)
def test_columns_are_refused_as_in_memory(column, message):
    frame = mixed_frame(9000).assign(odd=column)
    chunks = lt.Chunks([frame.iloc[:5000].infer_objects(), frame.iloc[5000:]])
    with pytest.raises(lt.ColumnError, match=message):
        lt.Mixture(2).fit(chunks)
    assert lt.Mixture(ignore=["odd"]).fit(chunks).column_types_["odd"] == "ignored"


@pytest.mark.parametrize("rest", [np.arange(5000), np.arange(5000) * 9 + 5000])
def test_whole_numbers_that_count_up_in_one_partition_alone_are_no_id(rest):
    chunks = lt.Chunks([pd.DataFrame({"n": np.arange(5000)}), pd.DataFrame({"n": rest})])
    assert lt.Mixture().fit(chunks).column_types_ == {"n": "numeric"}


@pytest.mark.parametrize("scheduler", ["sync", "threads"])
def test_k_means_steps_as_in_memory_while_partitions_pass_over_settled_rows(scheduler):
    X, weights = np.random.default_rng(0).normal(size=(3000, 2)), np.arange(3000) % 3
    model = lt.KMeans(6, init=np.vstack([X[:5], [50, 50]]), tol=1e-3)
    with dask.config.set(scheduler=scheduler):
        spread = fit(model, as_dask(X), sample_weight=weights)
    whole = fit(model, X, sample_weight=weights)
    assert spread.n_iter_ == whole.n_iter_ > 8
    assert spread.inertia_ == pytest.approx(whole.inertia_, rel=1e-12)
    np.testing.assert_allclose(spread.cluster_centers_, whole.cluster_centers_, atol=1e-12)


@either
@pytest.mark.parametrize("model", [lt.Mixture(), lt.KMeans(2), lt.Ridge()], ids=repr)
def test_a_word_among_numbers_is_named_by_its_row(spread, model):
    frame = mixed_frame(3000)[["b"]].astype(object)
    frame.loc[2900, "b"] = "n/a"
    with pytest.raises(lt.ColumnError, match="'b', row 2900, holds 'n/a'"):
        model.fit(spread(frame), np.arange(3000.0))


@pytest.mark.parametrize("name", ["n", "id"])
@pytest.mark.parametrize("n_rows", [60, 6000])
def test_whole_numbers_with_a_gap_are_typed_as_in_memory(name, n_rows):
    frame = pd.DataFrame({name: np.append(np.arange(n_rows), np.nan)})
    model = lt.Mixture() if name == "n" else lt.ProbabilisticPCA(1)
    frame["b"] = np.random.default_rng(0).normal(size=len(frame))
    assert fit(model, as_chunks(frame)).column_types_ == fit(model, frame).column_types_


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("spread", [np.asarray, as_chunks, as_dask])
def test_k_means_finds_every_row_of_few_that_repeat_and_then_stops(spread, seed):
    rng = np.random.default_rng(seed)
    X = 1e8 * (seed % 2) + rng.normal(size=(5, 2))[rng.integers(5, size=90)]
    model = lt.KMeans(7, init=X.mean(axis=0) + 3 * rng.normal(size=(7, 2)), tol=0, max_iter=20)
    with dask.config.set(scheduler="sync"), pytest.warns(match="Only 5 of 7 clusters"):
        model.fit(spread(X))
    assert model.converged_
    assert model.inertia_ < 1e-12


@pytest.mark.parametrize("seed", range(8))
def test_k_means_stops_as_in_memory_from_far_away_and_with_weightless_rows(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(200, 2)), rng.integers(2, size=200)
    model = lt.KMeans(4, init=1e9 * rng.normal(size=(4, 2)), tol=0.1 * (seed % 2))
    whole, parted = (fit(model, rows, sample_weight=weights) for rows in (X, as_chunks(X)))
    assert parted.n_iter_ == whole.n_iter_
    np.testing.assert_allclose(parted.cluster_centers_, whole.cluster_centers_, atol=1e-5)
