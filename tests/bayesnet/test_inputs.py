"""Parameters, labels and data in the forms that callers have them."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import latently as lt
from latently.bayesnet import cases
from tests.bayesnet.case import data

TABLES = {"A": [0.3, 0.7], "B": [[0.9, 0.1], [0.2, 0.8]]}


def pair(labels=("a", "b"), tables=TABLES, **settings):
    states = {"A": list(labels), "B": list(labels)}
    settings = {"parents": {"B": ["A"]}} | settings
    return lt.BayesianNetwork.from_params(states=states, tables=tables, **settings)


def test_pandas_tables_are_read_by_their_labels():
    X = pd.DataFrame(data()[:, 1:], columns=list("ABC")).astype(int)
    fitted = lt.BayesianNetwork([("A", "C"), ("B", "C")], prior=None).fit(X)
    crossed = pd.crosstab([X.B, X.A], X.C, normalize="index").iloc[::-1, ::-1]
    for table in (crossed, crossed.T, X.groupby(["A", "B"]).C.value_counts(normalize=True)):
        tables = {name: X[name].value_counts(normalize=True) for name in "AB"} | {"C": table}
        built = lt.BayesianNetwork.from_params(**fitted.parameters_ | {"tables": tables})
        for name in "ABC":
            assert_allclose(built.tables_[name], fitted.tables_[name])


def test_pandas_axes_without_labels_are_taken_in_order():
    tables = {"A": pd.Series([0.3, 0.7]), "B": pd.DataFrame({"b": [0.1, 0.8], "a": [0.9, 0.2]})}
    assert pair(tables=tables).marginals() == pair().marginals()
    with pytest.raises(ValueError, match="'A' has no state 'c'"):
        pair(tables=TABLES | {"A": pd.Series({"a": 0.3, "c": 0.7})})
    with pytest.raises(ValueError, match="a level of labels for each of 'A', 'B'"):
        pair(tables=TABLES | {"B": pd.Series([0.5, 0.5])})


def test_parameters_that_leave_the_graph_in_doubt_are_refused():
    with pytest.raises(ValueError, match="parents of 'B' must be a list"):
        pair(parents={"B": {"A", "C"}})
    with pytest.raises(ValueError, match="edges and parents give different graphs"):
        pair(tables={"A": [0.5, 0.5], "B": [0.5, 0.5]}, parents=None, edges=[("A", "B")])
    assert pair(edges=[("A", "B")]).edges_ == [("A", "B")]


def test_a_fit_that_the_data_cannot_decide_warns():
    X = pair().sample(50, random_state=0)
    for blind in (X[["B"]], X.assign(A=None)):
        with pytest.warns(UserWarning, match="No row shows 'A'"):
            pair().fit(blind)
    shares = np.full(50, 1 / 50)
    with pytest.warns(UserWarning, match="weights sum to 1.*prior swamps"):
        pair().fit(X, sample_weight=shares)
    plain = pair(prior=None).fit(X).tables_["B"]
    assert_allclose(pair(prior=None).fit(X, sample_weight=shares).tables_["B"], plain)


BINS = list(pd.IntervalIndex.from_breaks([0.0, 0.5, 1.0]))


@pytest.mark.parametrize("dtype", [None, "category"])
@pytest.mark.parametrize(
    ("states", "written"),
    [
        (["1", "2"], [1, 2]),
        (["1.0", "2.0"], [1, 2]),
        ([1, 2], ["1", "2"]),
        (list(map(str, BINS)), BINS),
        (["caf\xe9", "tea"], ["cafe\u0301", "tea"]),
        (["cafe\u0301", "tea"], ["caf\xe9", "tea"]),
    ],
)
def test_labels_match_their_spelling_in_evidence_and_in_frames(states, written, dtype):
    net, (first, second) = pair(states, handle_unknown="missing"), written
    assert_allclose(net.probability({"A": first, "B": second}), 0.03)
    X = pd.DataFrame({"A": [first, first, second, second], "B": [second, first, second, None]})
    X = X.astype(dtype) if dtype else X
    assert_allclose(np.exp(net.score_samples(X)), [0.03, 0.27, 0.56, 0.7])
    assert net.impute(X)["B"].tolist() == [second, first, second, second]


DAY = datetime.date(2020, 1, 1)
LABELS = [("a", "b"), (0, 1), ("0", "1"), (False, True), ("false", "true"), (0.5, np.inf), (DAY, 1)]
CELLS = [
    *[["b", None], ["a", "c"], [1, 0], [1, None], [1.0, np.nan], [True, False], [None, True]],
    *[[0.5, np.inf], [0.5, 0.5], [None, None], [DAY, None], ["1", "0"], [[1], None]],
]


def short_tables():
    for cells in CELLS:
        frame = pd.DataFrame({"A": cells, "B": cells[::-1]})
        yield from (frame, frame.astype(object), frame.convert_dtypes(), frame.to_numpy())
        yield from (pl.DataFrame({"B": cells}), frame[["B", "A"]].assign(other=DAY))
        if cells[0] != [1]:
            yield frame.astype("category")
    yield pl.DataFrame({"A": [None]}, {"A": pl.Date})
    yield pl.DataFrame({"A": [None]}, {"A": pl.List(pl.Int8)})
    yield pl.DataFrame({"A": ["b", None]}, {"A": pl.Categorical})
    yield pl.DataFrame({"A": ["b", "b"]}, {"A": pl.Enum(["b", "z"])})
    yield pd.DataFrame({"A": np.array([1], "M8[ns]")})
    yield np.array([[1, 0]], "m8[ns]")


@pytest.mark.parametrize("handle_unknown", ["error", "missing", "misspelled"])
@pytest.mark.parametrize("labels", LABELS)
def test_few_rows_are_read_and_refused_as_many_are(labels, handle_unknown, monkeypatch):
    net = pair(labels).set_params(handle_unknown=handle_unknown)

    def outcome(ask, X):
        try:
            return repr(ask(X))
        except (ValueError, TypeError) as error:
            return repr(error)

    asks = net.score_samples, net.impute, lambda X: net.log_likelihood(X, sample_weight=[1, 3])
    few = [outcome(ask, X) for X in short_tables() for ask in asks]
    monkeypatch.setattr(cases, "_FEW_ROWS", 0)
    assert few == [outcome(ask, X) for X in short_tables() for ask in asks]


def test_a_gap_is_filled_in_the_kind_of_its_column():
    for states, written in ([1, 2], ["1", "2"]), (["1", "2"], [1, 2]):
        X = pd.DataFrame({"A": written, "B": pd.Categorical([written[0], None])})
        assert pair(states).impute(X)["B"].tolist() == written


def test_no_observation_is_not_the_state_spelled_like_it():
    net = pair(["None", "nan"])
    assert net.marginals({"A": None, "B": np.nan}) == net.marginals()


def test_names_match_with_accents_composed_or_not():
    net = lt.BayesianNetwork.from_params(states={"\xe2ge": 2}, tables={"\xe2ge": [0.3, 0.7]})
    assert_allclose(net.probability({"a\u0302ge": 0}), 0.3)
    assert_allclose(net.score(pd.DataFrame({"a\u0302ge": [0]})), np.log(0.3))
