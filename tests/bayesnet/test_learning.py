"""Tables and edges from data, and what every model promises."""

import os
import pickle
import subprocess
import sys
from collections import Counter
from math import lgamma, log

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

import latently as lt
from latently.bayesnet import scores
from latently.bayesnet.cases import Cases
from tests.bayesnet.case import EDGES, data, log_likelihood, random_network, with_gaps

pytestmark = pytest.mark.filterwarnings("ignore:EM had not converged")
PLAIN = {"max_iter": 4, "tol": 0, "accelerate": False}


def diamond(**settings):
    return lt.BayesianNetwork(EDGES, **{"random_state": 0} | settings)


def cells(model):
    return np.concatenate([table.ravel() for table in model.tables_.values()])


def skeleton(model):
    return {frozenset(edge) for edge in model.edges_}


# Tables


def test_incomplete_rows_are_kept():
    X = pd.DataFrame({"A": [0, 0, 0, 0, 1, 1, 1, 1], "B": [0, 0, 0, 1, 1, 1, np.nan, np.nan]})
    assert_allclose(lt.BayesianNetwork([("A", "B")]).fit(X).tables_["A"], [0.5, 0.5])
    plain = lt.BayesianNetwork([("A", "B")], prior=None).fit(X)
    assert_allclose(plain.tables_["B"], [[0.75, 0.25], [0, 1]], atol=1e-6)


@pytest.mark.parametrize(
    ("prior", "added"), [(None, 0), ("weak", 0.5), (lt.Dirichlet(3), 2), ({3: None}, 0)]
)
def test_complete_data_give_counts_plus_the_prior(prior, added):
    X, counts = data(300).astype(int), np.zeros((2, 3, 2))
    np.add.at(counts, tuple(X[:, 1:].T), 1)
    model = diamond(prior=prior).fit(X)
    assert_allclose(model.tables_[3], (counts + added) / (counts + added).sum(-1, keepdims=True))
    assert (model.converged_, model.n_parameters_) == (True, 2 + 3 + 6 + 6)


def test_likelihood_with_gaps_is_the_explicit_marginal():
    X = data(120, 0.25)
    X[7] = np.nan
    model = diamond(prior=None, max_iter=5).fit(X)
    found = [model.log_likelihood(X), model.score(X) * len(X), model.history_[-1]]
    assert_allclose(found, log_likelihood(model.parameters_, X), rtol=1e-11)
    assert_allclose(model.bic(X) - model.aic(X), model.n_parameters_ * (np.log(len(X)) - 2))


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("prior", [None, "weak"])
def test_em_never_falls(accelerate, prior):
    settings = {"n_init": 1, "tol": 0, "max_iter": 40, "accelerate": accelerate, "prior": prior}
    model = lt.BayesianNetwork([*EDGES, ("H", 0), ("H", 3)], hidden={"H": 2}, random_state=0)
    history = model.set_params(**settings).fit(data(200, 0.15)).history_
    assert len(history) == 40
    assert np.diff(history).min() > -1e-9


def test_integer_weights_equal_repeated_rows():
    X, counts = data(120, 0.15), np.random.default_rng(1).integers(0, 4, 120)
    for model in (diamond(**PLAIN), lt.BayesianNetwork(**PLAIN)):
        weighted = clone(model).fit(X, sample_weight=counts)
        repeated = clone(model).fit(X.repeat(counts, axis=0))
        assert_allclose(cells(weighted), cells(repeated), rtol=1e-9)
        assert_allclose(weighted.score(X, None, counts), repeated.score(X.repeat(counts, axis=0)))


def test_tables_can_be_held_and_fits_resumed():
    X, start = data(120, 0.15), diamond().fit(data(seed=3)).parameters_
    held = diamond(init=start, fixed=[3]).fit(X)
    assert_array_equal(held.tables_[3], start["tables"][3])
    assert held.n_parameters_ == 11
    assert diamond(init=start, fixed=("tables",)).fit(X).n_parameters_ == 0
    twice = diamond(init=start, warm_start=True, **PLAIN).fit(X).fit(X)
    assert_allclose(cells(twice), cells(diamond(init=start, **PLAIN | {"max_iter": 8}).fit(X)))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_equals_its_array(frame):
    X = data(120, 0.15)
    columns = {f"c{j}": [None if np.isnan(v) else f"s{v:g}" for v in c] for j, c in enumerate(X.T)}
    expected, model = lt.BayesianNetwork().fit(X), lt.BayesianNetwork().fit(frame(columns))
    assert_allclose(cells(model), cells(expected))
    backwards = frame(dict(reversed(columns.items())))
    assert_allclose(model.score_samples(backwards), expected.score_samples(X))
    filled, _ = model.impute(backwards, return_std=True)
    assert type(filled) is type(backwards) is type(model.sample(3))
    assert list(np.asarray(filled["c2"])) == [f"s{v:g}" for v in expected.impute(X)[:, 2]]


def test_the_thread_count_changes_no_bit():
    X = with_gaps(random_network(0, count=12).sample(6000, random_state=0), 0.2)
    one, three = (lt.BayesianNetwork(n_jobs=n, **PLAIN).fit(X) for n in (1, 3))
    assert_array_equal(cells(one), cells(three))
    assert one.score(X) == three.score(X)


def test_the_estimator_contract():
    X, model = data(120, 0.15), diamond()
    X.flags.writeable = False
    with pytest.raises(NotFittedError):
        model.marginals()
    settings = pickle.dumps(model.get_params())
    before = model.fit(X).score(X)
    assert pickle.dumps(model.get_params()) == settings
    assert pickle.loads(pickle.dumps(model)).score(X) == before
    rebuilt = lt.BayesianNetwork.from_params(**model.get_params(), **model.parameters_)
    assert_allclose(rebuilt.score(X), before)
    assert_allclose(cells(clone(model.from_params(**model.parameters_)).fit(X)), cells(model))
    broken = X.copy()
    broken[11, 0] = np.inf
    with pytest.raises(ValueError, match="Column 0, row 11, holds infinity"):
        model.fit(broken)
    assert model.score(X) == before
    search = GridSearchCV(lt.BayesianNetwork(), {"max_parents": [0, 2]}, cv=3).fit(data(600))
    assert search.best_params_ == {"max_parents": 2}


def test_refitting_a_sample_recovers_the_model():
    model = diamond(prior=None).fit(data(300))
    drawn = model.sample(20_000, random_state=0)
    gain = clone(model).fit(drawn).log_likelihood(drawn) - model.log_likelihood(drawn)
    assert 0 < 2 * gain < model.n_parameters_ + 5 * np.sqrt(2 * model.n_parameters_)


@pytest.mark.parametrize(("classes", "expected"), [(2, -317.256837), (3, -293.704979)])
def test_a_hidden_variable_gives_latent_classes(table, classes, expected):
    X = table("carcinoma").filter(regex="^[A-G]$")
    model = lt.BayesianNetwork([("H", name) for name in X], hidden={"H": classes}, prior=None)
    assert_allclose(model.set_params(random_state=0).fit(X).log_likelihood(X), expected, atol=1e-4)
    assert list(model.tables_["H"]) == sorted(model.tables_["H"], reverse=True)
    assert_allclose(model.predict_proba(X, target="H").mean(axis=0), model.tables_["H"], atol=1e-5)
    rows, hidden = model.sample(5)
    assert (list(rows), list(hidden)) == (list(X), ["H"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ignore": None}, "Column 'x' is continuous"),
        ({"edges": [("a", "H")]}, "no variable 'H'.*hidden="),
        ({"edges": ["ab"]}, "pairs"),
        ({"hidden": {"a": 2}}, "which is a column"),
        ({"hidden": {"H": 2}}, "No row shows 'H'"),
        ({"prior": lt.Dirichlet(0.5)}, "at least 1"),
        ({"edges": iter([("a", "b")])}, "must be a list"),
        ({"edges": [], "required_edges": [("a", "b")]}, "given edges break"),
        ({"prior": 3}, "prior must be"),
        ({"criterion": "aic"}, "criterion must be one of"),
        ({"fixed": ("tables",)}, "no value to hold"),
        ({"required_edges": [("a", "b"), ("b", "a")]}, "cycle"),
        ({"required_edges": [("a", "b")], "forbidden_edges": [("a", "b")]}, "required and forb"),
        ({"required_edges": [("a", "b")], "max_parents": 0}, "more required parents"),
        ({"init": {"states": {"a": ["p"]}}}, "unseen label 'q'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    X = pd.DataFrame({"a": list("pqpq"), "b": [True, False, True, True], "x": [0.5, 1, 2, 3]})
    with pytest.raises(ValueError, match=message):
        lt.BayesianNetwork(**{"ignore": ["x"]} | settings).fit(X)


# Edges


def test_k2_counts_only_the_rows_that_occur():
    X = pd.DataFrame({"A": [0, 0, 0, 1, 1, 1], "B": [0, 0, 0, 1, 1, 1], "C": [0, 1, 2, 0, 0, 1]})
    model = lt.BayesianNetwork([("A", "C"), ("B", "C")]).fit(X)
    assert_allclose(model.structure_score(X, "k2", name="C"), -7.495542, atol=1e-6)


def slow_score(X, sizes, child, parents, criterion):
    rows = Counter(map(tuple, X[:, parents]))
    found = Counter(map(tuple, X[:, [*parents, child]]))
    n_rows, width = np.prod(sizes[parents]), sizes[child]
    if criterion == "bic":
        fit = sum(n * log(n / rows[cell[:-1]]) for cell, n in found.items())
        return fit - log(len(X)) / 2 * n_rows * (width - 1)
    alpha = 1 if criterion == "k2" else 5 / (n_rows * width)
    fit = sum(lgamma(n + alpha) - lgamma(alpha) for n in found.values())
    return fit - sum(lgamma(n + width * alpha) - lgamma(width * alpha) for n in rows.values())


@pytest.mark.parametrize("criterion", scores.CRITERIA)
@pytest.mark.parametrize("largest", [0, 2**22])
def test_scores_of_all_neighbours_equal_the_formula(criterion, largest, monkeypatch):
    monkeypatch.setattr(scores, "_LARGEST_TALLY", largest)
    sizes = np.array([2, 3, 1, 4, 5, 3])
    X = np.random.default_rng(0).integers(0, sizes, (50, 6))
    cases = Cases(np.array(X.T, np.int32, order="C"), np.ones(50), np.arange(50)).distinct(sizes)
    for parents in [(), (1,), (0, 3), (0, 1, 3, 4)]:
        scorer = scores.Scorer(cases, sizes.tolist(), scores.Criterion(criterion, 50, 5))
        expected = [slow_score(X, sizes, 5, sorted({*parents} ^ {v}), criterion) for v in range(5)]
        expected.append(slow_score(X, sizes, 5, list(parents), criterion))
        assert_allclose(scorer.toggled(5, parents, np.arange(6) < 5), expected)


@pytest.mark.parametrize("criterion", scores.CRITERIA)
@pytest.mark.parametrize("missing", [0, 0.25])
def test_the_search_finds_the_diamond(criterion, missing):
    X = data(20_000, missing)
    model = lt.BayesianNetwork(criterion=criterion).fit(X)
    assert skeleton(model) == set(map(frozenset, EDGES))
    assert sorted(model.parents_[3]) == [1, 2]
    if criterion == "bic":
        plain = clone(model).set_params(prior=None).fit(X)
        assert_allclose(plain.structure_score(X), -plain.bic(X) / 2)


@pytest.mark.parametrize("seed", range(8))
def test_the_search_respects_constraints_and_ends_on_a_peak(seed):
    truth = random_network(seed, count=6)
    X, barred = truth.sample(500, random_state=seed), truth.edges_[:3]
    rules = {"required_edges": [("v5", "v0")], "forbidden_edges": barred, "max_parents": 2}
    model = lt.BayesianNetwork(**rules).fit(X)
    edges, best = set(model.edges_), model.structure_score(X)

    def is_legal(some):
        most = max(Counter(child for _, child in some).values(), default=0)
        return ("v5", "v0") in some and some.isdisjoint(barred) and most <= 2

    assert is_legal(edges)
    pairs = [(a, b) for a in X for b in X if a != b]
    for other in filter(is_legal, ((edges - {pair[::-1]}) ^ {pair} for pair in pairs)):
        if not has_cycle(other):
            assert lt.BayesianNetwork(other).fit(X).structure_score(X) <= best + 1e-7


def has_cycle(edges):
    return not nx.is_directed_acyclic_graph(nx.DiGraph(list(edges)))


@pytest.mark.parametrize(
    "settings", [{"search": "chow-liu"}, *({"criterion": c} for c in scores.CRITERIA)]
)
@pytest.mark.parametrize("declared", [{}, {0: 2}])
def test_a_constant_column_gets_no_edge(settings, declared):
    X = random_network(1, count=9, zeros=0).sample(300, random_state=0)
    X.insert(0, 0, 0)
    model = lt.BayesianNetwork(**settings, init={"states": declared}).fit(X)
    assert model.edges_
    assert model.markov_blanket(0) == []


@pytest.mark.parametrize("seed", [4, 11, 12])
def test_every_learned_edge_earns_something(seed):
    """Under K2, a parent that the others determine can join them at no cost."""
    X = random_network(seed, count=10, zeros=0.6).sample(30, random_state=0)
    model = lt.BayesianNetwork(criterion="k2").fit(X)
    for edge in model.edges_:
        fewer = lt.BayesianNetwork(set(model.edges_) - {edge}, criterion="k2").fit(X)
        assert fewer.structure_score(X) < model.structure_score(X) - 1e-9


def test_weights_that_sum_to_one_cannot_choose_edges():
    with pytest.raises(ValueError, match="They count rows"):
        lt.BayesianNetwork().fit(data(100), sample_weight=np.full(100, 0.01))


def test_chow_liu_is_the_likeliest_tree():
    X, settings = data(500), {"search": "chow-liu", "prior": None}
    trees = [
        [(parent, child) for child, parent in enumerate(parents, 1)]
        for parents in np.ndindex(4, 4, 4)
    ]
    fits = [lt.BayesianNetwork(t, prior=None).fit(X) for t in trees if not has_cycle(t)]
    model = lt.BayesianNetwork(**settings).fit(X)
    assert_allclose(model.score(X), max(fit.score(X) for fit in fits))
    rules = {"required_edges": [(3, 0)], "forbidden_edges": [(0, 1), (1, 0)]}
    bound = lt.BayesianNetwork(**settings, **rules).fit(X)
    assert ((3, 0) in bound.edges_, {0, 1} in skeleton(bound), len(bound.edges_)) == (
        True,
        False,
        3,
    )


def test_the_graph_does_not_depend_on_the_hash_seed():
    script = (
        "import latently as lt; from tests.bayesnet.case import random_network, with_gaps;"
        "X = random_network(1, count=8).sample(400, random_state=0);"
        "print([lt.BayesianNetwork().fit(rows).edges_ for rows in (X, with_gaps(X, 0.1))])"
    )
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", script], cwd=root, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(printed) == 1


@pytest.mark.parametrize(("seed", "share"), [(7, 0.3), (5, 0.3), (4, 0.5)])
def test_gaps_do_not_hide_edges_from_the_search(seed, share):
    rng = np.random.default_rng(seed)
    states, parents, tables = {}, {}, {}
    for name in range(12):
        states[f"v{name}"] = list("abcd")[: rng.integers(2, 5)]
        some = rng.choice(name, min(name, rng.integers(1, 4)), replace=False) if name else []
        parents[f"v{name}"] = [f"v{parent}" for parent in some]
        *rows, size = (len(states[f"v{member}"]) for member in (*some, name))
        tables[f"v{name}"] = rng.dirichlet(np.full(size, [0.5, 1][seed % 2]), size=rows)
    truth = lt.BayesianNetwork.from_params(states=states, parents=parents, tables=tables)
    X = truth.sample(5000, random_state=seed)
    X = X.mask(rng.random(X.shape) < share)
    found = lt.BayesianNetwork(random_state=0).fit(X)
    assert found.bic(X) < lt.BayesianNetwork(truth.edges_).fit(X).bic(X) + 10
