"""Exact inference against enumeration, by every route that the library may choose."""

import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latently as lt
from latently.bayesnet import base, batch, exact, messages, plan
from tests.bayesnet.case import enumerate_joint, observed, project, random_network, with_gaps

ROUTES = {
    "usual": [],
    "logarithms": [(messages, "LEAST_PROBABILITY", 2.0), (batch, "_LARGEST_SHARED_TREE", 0)],
    "no tree": [(exact, "_LARGE_TREE", -1)],
    "small pieces": [(plan, "_PIECE_WORK", 8), (plan, "_LONGEST_MAP", 2)],
}


@pytest.fixture(params=ROUTES)
def route(request, monkeypatch):
    for module, name, value in ROUTES[request.param]:
        monkeypatch.setattr(module, name, value)


def random_evidence(net, rng):
    evidence = {}
    for name, labels in net.states_.items():
        draw = rng.random()
        if draw < 0.25:
            evidence[name] = labels[rng.integers(len(labels))]
        elif draw < 0.4:
            evidence[name] = (
                3 * rng.random(len(labels)) * (rng.random(len(labels)) > 0.2)
            ).tolist()
    return evidence


@pytest.mark.parametrize("seed", range(30))
def test_every_query_equals_enumeration(route, seed):
    net, rng = random_network(seed, most_states=4 + seed % 3), np.random.default_rng(seed)
    states = net.states_
    for _ in range(3):
        evidence = random_evidence(net, rng)
        names = rng.choice(list(states), rng.integers(1, 4), replace=False).tolist()
        joint = enumerate_joint(net.parameters_, evidence)
        assert_allclose(net.probability(evidence), joint.sum(), rtol=1e-11)
        if not joint.any():
            for ask in (net.marginals, net.most_probable, lambda e, n=names: net.query(n, e)):
                with pytest.raises(lt.ImpossibleEvidenceError):
                    ask(evidence)
            continue
        joint /= joint.sum()
        asked = project(joint, states, names)
        assert_allclose(net.query(names, evidence).values, asked, atol=1e-13)
        for name, found in net.marginals(evidence).items():
            assert list(found) == states[name]
            assert_allclose(list(found.values()), project(joint, states, [name]), atol=1e-13)
        best = evidence | net.most_probable(evidence)
        assert_allclose(joint[tuple(states[n].index(best[n]) for n in states)], joint.max())
        best = net.most_probable(evidence, names)
        assert_allclose(asked[tuple(states[n].index(best[n]) for n in names)], asked.max())


@pytest.mark.parametrize("seed", range(6))
def test_a_frame_equals_enumeration_row_by_row(route, seed):
    net = random_network(seed, count=6)
    frame = with_gaps(net.sample(21, random_state=seed), np.linspace(0, 1, 21)[:, None])
    states, target = net.states_, frame.columns[0]
    found, scores, filled = net.batch_marginals(frame), net.score_samples(frame), net.impute(frame)
    predicted = net.predict_proba(frame, target=target)
    for place, row in enumerate(map(observed, frame.to_dict("records"))):
        joint = enumerate_joint(net.parameters_, row)
        assert_allclose(scores[place], np.log(joint.sum()), atol=1e-12)
        for name in states:
            expected = project(joint, states, [name]) / joint.sum()
            assert_allclose(found[name][place], expected, atol=1e-13)
            assert name not in row or found[name][place].max() == 1
        assert row.items() <= filled.iloc[place].to_dict().items()
        row.pop(target, None)
        expected = project(enumerate_joint(net.parameters_, row), states, [target])
        assert_allclose(predicted[place], expected / expected.sum(), atol=1e-13)
    assert np.isfinite(net.score_samples(filled)).all()
    assert list(net.predict(frame, target=target)) == [
        states[target][k] for k in predicted.argmax(1)
    ]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("n_rows", [1, 3])
def test_a_few_rows_equal_enumeration_also_after_an_edit(route, seed, n_rows, monkeypatch):
    monkeypatch.setattr(base, "_LARGE_TABLE", 4)
    monkeypatch.setattr(batch, "_LONE_CASE", 0)
    monkeypatch.setattr(batch, "_LONE_SCORE", 0)
    net, rng = random_network(seed, count=5, zeros=0), np.random.default_rng(seed)
    frame = with_gaps(net.sample(n_rows, random_state=seed), 0.1 * seed)
    states, target = net.states_, frame.columns[0]
    for table in net.tables_.values():
        was, table[:] = table.copy(), rng.dirichlet(np.ones(table.shape[-1]), table.shape[:-1])
        found, filled = net.batch_marginals(frame), net.impute(frame)
        scores, predicted = net.score_samples(frame), net.predict_proba(frame, target)
        for place, row in enumerate(map(observed, frame.to_dict("records"))):
            joint = enumerate_joint(vars_of(net), row)
            assert_allclose(scores[place], np.log(joint.sum()), atol=1e-12)
            for name in states:
                expected = project(joint, states, [name]) / joint.sum()
                assert_allclose(found[name][place], expected, atol=1e-13)
                assert filled[name][place] == states[name][expected.argmax()]
            row.pop(target, None)
            expected = project(enumerate_joint(vars_of(net), row), states, [target])
            assert_allclose(predicted[place], expected / expected.sum(), atol=1e-13)
        table[:] = was


def test_an_impossible_row_among_a_few_is_named(monkeypatch):
    monkeypatch.setattr(batch, "_LONE_CASE", 0)
    net = binary({"B": ["A"], "C": ["B"]}, {"A": [0.5, 0.5], "B": np.eye(2), "C": NOISY})
    with pytest.raises(lt.ImpossibleEvidenceError, match="Row 1 has"):
        net.predict_proba(pd.DataFrame({"A": [0, 0, 1], "B": [0, 1, 0]}), "C")


@pytest.mark.parametrize("seed", range(4))
def test_an_em_step_equals_enumerated_counts(route, seed):
    net = random_network(seed, count=5)
    frame, start = with_gaps(net.sample(40, random_state=seed), 0.3), net.parameters_
    weights = np.random.default_rng(seed).random(40)
    joints = [enumerate_joint(start, observed(row)) for row in frame.to_dict("records")]
    counts = sum(w * joint / joint.sum() for w, joint in zip(weights, joints, strict=True))
    model = lt.BayesianNetwork(init=start, prior=lt.Dirichlet(1.5), max_iter=1, tol=0)
    with pytest.warns(lt.ConvergenceWarning):
        model.set_params(accelerate=False).fit(frame, sample_weight=weights)
    for name, table in model.tables_.items():
        expected = project(counts, start["states"], [*start["parents"][name], name]) + 0.5
        assert_allclose(table, expected / expected.sum(-1, keepdims=True), rtol=1e-11)


def binary(parents, tables):
    return lt.BayesianNetwork.from_params(
        states={name: [0, 1] for name in tables}, parents=parents, tables=tables
    )


NOISY = [[0.9, 0.1], [0.1, 0.9]]
XOR = np.eye(2)[[[0, 1], [1, 0]]]


def test_impossible_evidence_raises_though_it_is_irrelevant(route):
    net = binary({"B": ["A"], "C": ["B"]}, {"A": [0.5, 0.5], "B": np.eye(2), "C": NOISY})
    clash = {"A": 0, "B": 1}
    for names in ("C", ["C", "A"]):
        with pytest.raises(lt.ImpossibleEvidenceError, match=r"A=0.*B=1"):
            net.query(names, clash)
    with pytest.raises(lt.ImpossibleEvidenceError):
        net.query("C", clash, method="likelihood-weighting", n_draws=10)
    frame = pd.DataFrame({"A": [0, 0, 0], "B": [0, 0, 1], "C": [1, None, None]})
    for method in (net.batch_marginals, net.impute, lambda X: net.predict(X, target="C")):
        with pytest.raises(lt.ImpossibleEvidenceError, match="Row 2"):
            method(frame)
    assert net.log_likelihood(frame) == net.log_probability(clash) == -math.inf


def test_a_lone_variable_takes_part_in_every_query(route):
    net = binary({"B": ["A"]}, {"A": [0.5, 0.5], "B": NOISY, "Z": [0.3, 0.7]})
    assert_allclose(net.query(["Z", "A"], {"B": 1}).values, np.outer([0.3, 0.7], [0.1, 0.9]))
    assert_allclose(net.marginals({"Z": 0})["B"][1], 0.5)
    assert net.most_probable({"B": 1}) == {"A": 1, "Z": 1}
    assert net.d_separated("A", "Z")
    assert net.markov_blanket("Z") == []


def test_a_loop_is_answered_exactly():
    parents = {"B": ["A"], "C": ["A"], "D": ["B", "C"]}
    net = binary(parents, {"A": [0.5, 0.5], "B": NOISY, "C": NOISY, "D": XOR})
    assert_allclose(net.marginals()["D"][1], 0.18)


def test_imputed_labels_are_possible_together():
    net = binary({"D": ["B", "C"]}, {"B": [0.5, 0.5], "C": [0.5, 0.5], "D": XOR})
    filled = net.impute(np.array([[np.nan, np.nan, 1]]))
    assert filled[0, 0] != filled[0, 1]


@pytest.mark.parametrize("vetoed", [False, True])
def test_plentiful_evidence_does_not_underflow(vetoed):
    """The first half of the evidence makes one state 1e-477 as likely; the rest brings it back."""
    children = [f"x{k}" for k in range(1001)]
    tables = {"A": [0.5, 0.5], "veto": np.eye(2)} | dict.fromkeys(children, NOISY)
    net = binary({name: ["A"] for name in ["veto", *children]}, tables)
    evidence = {name: int(k >= 500 and not vetoed) for k, name in enumerate(children)}
    evidence |= {"veto": 1} if vetoed else {}
    both = np.log(0.5) + 500 * np.log(0.09)
    expected, log_p = (1.0, np.log(0.5) + 1001 * np.log(0.1)) if vetoed else (0.9, both)
    assert_allclose(net.marginals(evidence)["A"][1], expected)
    assert_allclose(net.query("A", evidence)[1], expected)
    assert_allclose(net.log_probability(evidence), log_p)
    assert net.most_probable(evidence)["A"] == 1
    frame = pd.DataFrame([evidence, {}])
    assert_allclose(net.batch_marginals(frame)["A"][:, 1], [expected, 0.5])
    assert_allclose(net.score_samples(frame), [log_p, 0], atol=1e-10)


def grid(side):
    rng, cells = np.random.default_rng(0), list(itertools.product(range(side), repeat=2))
    parents = {
        f"{r},{c}": [f"{r - 1},{c}"] * (r > 0) + [f"{r},{c - 1}"] * (c > 0) for r, c in cells
    }
    tables = {name: rng.dirichlet([1, 1], [2] * len(some)) for name, some in parents.items()}
    return binary(parents, tables)


def test_a_grid_is_swept_with_a_front_as_wide_as_its_side():
    assert grid(16)._current().inference.tree.work < 16**2 * 2**17


def test_a_long_chain_under_two_hubs_is_planned_in_a_few_cells_a_variable():
    links = range(2, 5000)
    parents = {k: [0, 1, k - 1][: 2 + (k > 2)] for k in links}
    tables = {k: np.broadcast_to(NOISY, [2] * (len(some) + 1)) for k, some in parents.items()}
    net = binary(parents, {0: [0.5, 0.5], 1: [0.5, 0.5]} | tables)
    assert net._current().inference.tree.work < 64 * len(links)
    assert_allclose(net.marginals({4997: 1})[4999][1], 0.82)


def test_a_hopeless_query_is_refused_and_easier_ones_are_not():
    net = grid(36)
    with pytest.raises(lt.TooLargeError, match=r"GB.*likelihood-weighting"):
        net.marginals()
    with pytest.raises(lt.TooLargeError):
        net.query(list(net.states_)[:70])
    assert_allclose(net.query("0,1").values, net.tables_["0,0"] @ net.tables_["0,1"])
    rows = net.sample(2, random_state=0).astype(float)
    whole = net.score_samples(rows)
    rows.iloc[0, 700] = np.nan
    share = net.batch_marginals(rows)[rows.columns[700]][0]
    assert np.isclose(np.exp(whole[0] - net.score_samples(rows)[0]), share).any()


@pytest.mark.parametrize("seed", range(5))
def test_an_intervention_cuts_the_edges_into_a_variable(seed):
    net = random_network(seed, zeros=0)
    cut, before = net.parameters_, net.parameters_
    cut["parents"]["v3"], cut["tables"]["v3"] = [], np.eye(len(cut["states"]["v3"]))[0]
    expected = project(enumerate_joint(cut, {"v5": "s0"}), cut["states"], ["v6", "v0"])
    for found in (
        net.query(["v6", "v0"], {"v5": "s0"}, do={"v3": "s0"}),
        net.do({"v3": "s0"}).query(["v6", "v0"], {"v5": "s0"}),
    ):
        assert_allclose(found.values, expected / expected.sum())
    assert net.parents_ == before["parents"]


@pytest.mark.parametrize("method", ["likelihood-weighting", "forward"])
def test_sampling_errors_are_calibrated(method):
    net, evidence = random_network(4, zeros=0), {"v6": "s0", "v4": "s1"}
    truth, gaps = net.query(["v0", "v1"], evidence).values, []
    for seed in range(60):
        found = net.query(["v0", "v1"], evidence, method=method, n_draws=20_000, random_state=seed)
        gaps.append(((found.values - truth) / np.maximum(found.standard_error, 1e-9))[truth > 0.05])
    assert abs(np.mean(gaps)) < 0.3
    assert 0.8 < np.std(gaps) < 1.2
    found = net.marginals(evidence, method=method, n_draws=20_000, random_state=0)
    gap = found["v0"]["s0"] - net.marginals(evidence)["v0"]["s0"]
    assert abs(gap) < 4 * found.standard_error["v0"]["s0"]
    assert 1 < found.effective_draws < 20_000


def test_a_state_that_no_draw_shows_still_has_an_error():
    net = binary({"B": ["A"]}, {"A": [0.5, 0.5], "B": [[1e-9, 1 - 1e-9], [0.5, 0.5]]})
    found = net.marginals({"B": 0}, method="likelihood-weighting", n_draws=1, random_state=0)
    assert found.standard_error == {"A": {0: 0.5, 1: 0.5}, "B": {0: 0, 1: 0}}


def test_edited_tables_count_also_after_pickling():
    net = pickle.loads(pickle.dumps(binary({"B": ["A"]}, {"A": [0.5, 0.5], "B": NOISY})))
    net.tables_["A"][:] = [1, 0]
    assert_allclose(net.marginals()["B"][1], 0.1)
    net.tables_["A"] = [0, 1]
    assert_allclose(net.marginals()["B"][1], 0.9)


@pytest.mark.parametrize("seed", range(25))
def test_an_edit_to_any_row_of_a_large_table_counts(route, seed, monkeypatch):
    monkeypatch.setattr(base, "_LARGE_TABLE", 4)
    net, rng = random_network(seed, count=5, zeros=0), np.random.default_rng(seed)
    states, evidence = net.states_, random_evidence(net, rng)
    name = str(rng.choice(list(states)))
    net.query(name)
    for table in net.tables_.values():
        for row in table.reshape(-1, table.shape[-1]):
            was, row[:] = row.copy(), np.eye(len(row))[rng.integers(len(row))]
            joint = enumerate_joint(vars_of(net), evidence)
            assert_allclose(net.probability(evidence), joint.sum(), rtol=1e-11)
            if joint.any():
                expected = project(joint, states, [name]) / joint.sum()
                assert_allclose(net.query(name, evidence).values, expected, atol=1e-13)
                assert_allclose([*net.marginals(evidence)[name].values()], expected, atol=1e-13)
                best = net.most_probable(evidence, name)[name]
                assert_allclose(expected[states[name].index(best)], expected.max())
            else:
                with pytest.raises(lt.ImpossibleEvidenceError):
                    net.query(name, evidence)
            row[:] = was


def vars_of(net):
    """The parameters straight from the attributes, so that no check for edits has a say."""
    return {"states": net.states_, "parents": net.parents_, "tables": net.tables_}


def test_a_large_table_may_be_replaced_and_is_checked_where_it_is_read():
    tables = {"A": np.full(100, 0.01), "B": np.full((100, 100), 0.01)}
    net = lt.BayesianNetwork.from_params(
        states={"A": 100, "B": 100}, parents={"B": ["A"]}, tables=tables
    )
    net.tables_["B"][3, 7] = 0.5
    for ask in (lambda: net.probability({"A": 3, "B": 0}), net.marginals, net.sample):
        with pytest.raises(ValueError, match=r"row of 'B' given A=3 sums to 1\.49"):
            ask()
    for table in (np.eye(100), np.eye(100, dtype=int), np.eye(100).tolist()):
        net.tables_["B"] = table
        assert net.query("B", {"A": 3})[3] == net.query("B", do={"A": 3})[3] == 1
    del net.tables_["B"]
    with pytest.raises(ValueError, match="no table for 'B'"):
        net.query("B")


@pytest.mark.parametrize("kind", [list, np.array])
def test_edited_parents_count_in_questions_about_the_graph(kind):
    net = binary({"D": ["A", "B"]}, dict.fromkeys("ABC", (0.5, 0.5)) | {"D": XOR})
    net.parents_["D"] = kind(["A", "C"])
    assert net.markov_blanket("A") == ["C", "D"]
    assert net.d_separated("B", "D")


def test_names_and_labels_are_matched_or_listed():
    net = lt.BayesianNetwork.from_params(
        states={"on": ["TRUE", "FALSE"], "n": ["0", "1"]},
        parents={"n": "on"},
        tables={"on": [0.5, 0.5], "n": NOISY},
    )
    assert net.marginals({"on": True, "n": None}) == net.marginals({"on": "TRUE"})
    assert_allclose(net.score_samples(pd.DataFrame({"n": [1], "on": [True]})), np.log(0.05))
    assert_allclose(net.query("on", {"n": {"1": 3, "0": 0}})["FALSE"], 0.9)
    assert_allclose(net.predict_proba(pd.DataFrame({"n": [1], "id": [7]}), "on"), [[0.1, 0.9]])
    for ask, message in [
        (lambda: net.query("off"), "no variable 'off'. The variables are 'on', 'n'"),
        (lambda: net.marginals({"on": "yes"}), "no state 'yes'. Its states are 'TRUE', 'FALSE'"),
        (lambda: net.marginals({"on": [1, -1]}), "weight of at least 0"),
        (lambda: net.marginals(["on"]), "must be a dict"),
        (lambda: net.query(["on", "on"]), "more than once"),
        (lambda: net.query("on", method="loopy"), "method must be one of"),
        (lambda: net.score(pd.DataFrame({"n": [1], "On": [True]})), "lacks.*'on'.*unknown 'On'"),
        (lambda: net.score(pd.DataFrame({"n": [2]})), "'n', row 0, holds the unseen label 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            ask()
