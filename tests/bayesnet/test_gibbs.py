import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import latently as lt
from latently.bayesnet import blocks, sweeps
from latently.bayesnet.gibbs import Chains
from latently.bayesnet.guesses import loopy_beliefs
from tests.bayesnet.case import enumerate_joint, project, random_network
from tests.bayesnet.test_exact import NOISY, binary, grid
from tests.inference.calibration import assert_geweke

GIBBS = {"method": "gibbs", "n_draws": 20_000, "random_state": 0}
BOUNDS = {
    "usual": {},
    "no closed blocks": {"_CLOSED_CELLS": 0},
    "some closed blocks": {"_CLOSED_CELLS": 20},
    "only locks": {"_CLOSED_CELLS": 0, "_BONDS": [blocks.Potential.locks]},
}
SINGLES = {"_CLOSED_CELLS": 0, "_SPARE_CELLS": 0, "_CELLS_A_VARIABLE": 0}


@pytest.fixture
def bound(monkeypatch):
    def apply(name):
        for constant, value in (BOUNDS | {"singles": SINGLES})[name].items():
            monkeypatch.setattr(blocks, constant, value)

    return apply


def flat(marginals):
    return np.array([p for by_label in marginals.values() for p in by_label.values()])


def assert_within_errors(found, exact):
    assert np.all(abs(flat(found) - flat(exact)) <= 5 * flat(found.standard_error) + 1e-12)


def copies(count):
    parents = {k: [k - 1] for k in range(1, count)}
    return parents, {0: [0.3, 0.7]} | {k: np.eye(2) for k in parents}


@pytest.mark.parametrize("bounds", BOUNDS)
@pytest.mark.parametrize("seed", range(8))
def test_joints_match_enumeration(bound, bounds, seed):
    bound(bounds)
    net = random_network(seed, count=8, zeros=0.1 * (seed % 3))
    case = net.sample(1, random_state=seed).iloc[0]
    weights = [1.0 + k for k in range(len(net.states_["v5"]))]
    evidence, names = {"v7": case["v7"], "v6": case["v6"], "v5": weights}, ["v3", "v6", "v0"]
    exact = project(enumerate_joint(net.parameters_, evidence), net.states_, names)
    found = net.query(names, evidence, **GIBBS)
    assert np.all(abs(found.values - exact / exact.sum()) <= 5 * found.standard_error + 1e-12)
    assert not found.values[exact == 0].any()


@pytest.mark.parametrize("bounds", BOUNDS)
def test_a_sweep_passes_the_joint_distribution_test(bound, bounds):
    bound(bounds)
    net = random_network(3, count=6, zeros=0.15, most_states=3)
    joint, network = enumerate_joint(net.parameters_), net._current()
    leaf, redraws = list(net.states_).index("v5"), []
    for label in net.states_["v5"]:
        evidence = network.vocabulary.evidence({"v5": label})
        redraws.append(Chains(network, [[v] for v in range(6)], evidence).sweep)

    def draw_prior(rng):
        cell = rng.choice(joint.size, p=joint.ravel())
        return np.array(np.unravel_index(cell, joint.shape), np.uintp)

    def draw_data(states, rng):
        row = joint[(*states[:leaf], slice(None), *states[leaf + 1 :])]
        return rng.choice(len(row), p=row / row.sum())

    def sweep(states, seen, rng):
        states[leaf] = seen
        redraws[seen].run(states, 1, rng)
        return states

    def statistics(states, seen):
        hidden = np.delete(states, leaf).astype(float)
        return [hidden.sum(), hidden @ hidden, seen * hidden.sum(), seen]

    assert_geweke(draw_prior, draw_data, sweep, statistics)


def test_errors_allow_for_correlated_sweeps(bound):
    bound("no closed blocks")
    parents = {k: [k - 1] for k in range(1, 9)}
    net = binary(parents, {0: [0.4, 0.6]} | dict.fromkeys(parents, NOISY))
    truth = net.query(2, {8: 1})[1]
    runs = [net.query(2, {8: 1}, **GIBBS | {"random_state": seed}) for seed in range(50)]
    gaps = [(run[1] - truth) / run.standard_error[1] for run in runs]
    assert abs(np.mean(gaps)) < 0.5
    assert 0.75 < np.std(gaps) < 1.25
    assert runs[0].effective_draws < 5_000


@pytest.mark.parametrize("evidence", [{}, {299: [1, 1]}])
def test_copies_are_not_stuck(evidence):
    found = binary(*copies(300)).query(1, evidence, **GIBBS)
    assert abs(found[1] - 0.7) < 4 * found.standard_error[1] < 0.02


def test_a_hub_held_by_many_loose_ties_is_freed():
    spokes = dict.fromkeys(range(1, 60), (0,))
    net = binary(spokes, {0: [0.3, 0.7]} | dict.fromkeys(spokes, NOISY))
    evidence = {spoke: [1, 1.01] for spoke in spokes}
    assert_within_errors(net.marginals(evidence, **GIBBS), net.marginals(evidence))


def test_a_narrow_mode_that_single_moves_would_miss_is_found():
    """Two alarms are far likelier to mean that all 24 switches are on than that both are false."""
    parents = {f"gate{g}": [f"switch{g}{k}" for k in range(8)] for g in range(3)}
    tables = {name: [0.5, 0.5] for switches in parents.values() for name in switches}
    parents |= {"a": [*parents], "b": [*parents], "a rings": ["a"], "b rings": ["b"]}
    for name, some in parents.items():
        is_on = np.arange(2 ** len(some)).reshape([2] * len(some)) == 2 ** len(some) - 1
        tables[name] = np.where(np.stack([~is_on, is_on], axis=-1), 1 - 1e-5, 1e-5)
    net, evidence = binary(parents, tables), {"a rings": 1, "b rings": 1}
    for seed in range(8):
        found = net.marginals(evidence, method="gibbs", n_draws=2000, random_state=seed)
        assert_within_errors(found, net.marginals(evidence))


def conjunction(noise):
    """Three alarms, which most likely mean that 28 switches are on. No chain would walk there."""
    parents = {f"gate{g}": [f"switch{g}{k}" for k in range(7)] for g in range(4)}
    tables = {name: [0.6, 0.4] for switches in parents.values() for name in switches}
    parents |= {alarm: [*parents] for alarm in "abc"}
    for name, some in parents.items():
        is_on = np.arange(2 ** len(some)).reshape([2] * len(some)) == 2 ** len(some) - 1
        slip = 1e-5 if name in ("a", "b", "c") else noise
        tables[name] = np.where(np.stack([~is_on, is_on], axis=-1), 1 - slip, slip)
    return binary(parents, tables), dict.fromkeys("abc", 1)


@pytest.mark.parametrize("noise", [0, 1e-12, 1e-5, 1e-3])
def test_locked_variables_too_many_for_a_block_are_refused(bound, noise):
    bound("singles")
    net, evidence = conjunction(noise)
    with pytest.raises(ValueError, match=r"miss a mode.*lock 8 variables.*'switch00'.*exact"):
        net.marginals(evidence, **GIBBS)


def test_weighted_draws_that_miss_the_mode_are_refused():
    net, evidence = conjunction(0)
    with pytest.raises(ValueError, match="missed 100% of the posterior"):
        net.marginals(evidence, method="likelihood-weighting", n_draws=2000, random_state=0)


@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_mode_that_no_one_table_walls_off_is_not_missed(bound, seed):
    """Each of 24 switches is rarely on, but every ten in a row are far likelier all on."""
    bound("singles")
    parents = {f"seen{k}": [(k + step) % 24 for step in range(10)] for k in range(24)}
    chance = np.where(np.arange(1024).reshape([2] * 10) == 1023, 0.9, 0.003)
    tables = dict.fromkeys(range(24), (0.99, 0.01))
    net = binary(parents, tables | dict.fromkeys(parents, np.stack([1 - chance, chance], axis=-1)))
    evidence = dict.fromkeys(parents, 1)
    assert net.query(0, evidence)[1] > 0.9
    with pytest.raises(ValueError, match="not mixed"):
        net.query(0, evidence, method="gibbs", n_draws=2000, random_state=seed)


def test_zeros_that_can_be_walked_around_need_no_block(bound):
    bound("singles")
    parents = {f"either{k}": [k, (k + 1) % 8, (k + 3) % 8] for k in range(8)}
    silent = 0.4 ** np.indices([2] * 3).sum(axis=0)
    tables = dict.fromkeys(range(8), (0.8, 0.2))
    net = binary(parents, tables | dict.fromkeys(parents, np.stack([silent, 1 - silent], axis=-1)))
    evidence = dict.fromkeys(parents, 1)
    assert_within_errors(net.marginals(evidence, **GIBBS), net.marginals(evidence))


def test_a_table_locks_unless_likely_moves_lead_from_every_cell_to_the_greatest():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(200):
        logs = rng.choice([0, -4, -9, -30, -np.inf], (2, 3, 2)) - rng.random((2, 3, 2))
        logs -= logs.max()
        moves = nx.DiGraph()
        for cell in filter(lambda cell: logs[cell] > -np.inf, np.ndindex(logs.shape)):
            for axis, size in enumerate(logs.shape):
                line = [(*cell[:axis], state, *cell[axis + 1 :]) for state in range(size)]
                least = max(logs[other] for other in line) + np.log(2e-3)
                moves.add_edges_from((cell, other) for other in line if logs[other] > least)
        top = np.unravel_index(logs.argmax(), logs.shape)
        verdicts.append(blocks.Potential((0, 1, 2), logs).locks())
        assert verdicts[-1] == (len(nx.ancestors(moves, top)) + 1 < len(moves))
    assert 20 < sum(verdicts) < 180


@pytest.mark.parametrize(("combine", "reduce"), [(np.logaddexp, np.sum), (np.maximum, np.max)])
def test_loopy_beliefs_are_exact_on_a_tree(combine, reduce):
    rng, sizes, parents = np.random.default_rng(0), [2, 3, 4, 2, 3], {2: [1, 0], 3: [2], 4: [2]}
    shapes = [[sizes[parent] for parent in parents.get(v, [])] for v in range(5)]
    tables = {v: rng.dirichlet(np.ones(sizes[v]), shapes[v]) for v in range(5)}
    net = lt.BayesianNetwork.from_params(
        states=dict(enumerate(sizes)), parents=parents, tables=tables
    )
    network, evidence = net._current(), {4: [0.0, 1.0, 3.0]}
    graph, joint = network.graph, enumerate_joint(net.parameters_, evidence)
    factors = blocks.potentials(
        graph, network.cells, range(5), network.vocabulary.evidence(evidence)
    )
    beliefs = loopy_beliefs(graph, factors, combine)
    for variable, span in enumerate(graph.state_spans):
        found, exact = np.exp(beliefs[span]), reduce(joint, tuple({*range(5)} - {variable}))
        assert_allclose(found / found.sum(), exact / exact.sum(), atol=2e-3)


def test_working_a_block_out_in_pieces_changes_no_draw(monkeypatch):
    net, evidence = random_network(4, zeros=0), {"v6": "s0"}
    whole = net.marginals(evidence, **GIBBS)
    monkeypatch.setattr(sweeps, "_COST_AT_ONCE", 20)
    assert net.marginals(evidence, **GIBBS) == whole


@pytest.mark.parametrize("bounds", [*BOUNDS, "singles"])
@pytest.mark.parametrize("clash", [{0: 0, 1: 1}, {0: 0, 5: 1}, {3: [0, 0]}])
def test_impossible_evidence_is_an_error_even_where_it_is_irrelevant(bound, bounds, clash):
    bound(bounds)
    parents, tables = copies(6)
    with pytest.raises(lt.ImpossibleEvidenceError):
        binary(parents, tables | {"lone": [0.5, 0.5]}).query("lone", clash, **GIBBS)


def test_plentiful_evidence_does_not_underflow():
    children = dict.fromkeys(range(1, 2002), (0,))
    net = binary(children, {0: [0.5, 0.5]} | dict.fromkeys(children, NOISY))
    assert_allclose(net.query(0, {k: k % 2 for k in children}, **GIBBS)[1], 0.9, atol=0.01)


def test_a_network_too_large_for_exact_inference_is_answered():
    net, rng = grid(36), np.random.default_rng(0)
    with pytest.raises(lt.TooLargeError, match="gibbs"):
        net.query("0,0", {"35,35": 0})
    # Under one observation, likelihood weighting is an independent and efficient check.
    ours = net.query("35,34", {"35,35": 0}, **GIBBS | {"n_draws": 8000})
    other = net.query(
        "35,34", {"35,35": 0}, method="likelihood-weighting", n_draws=8000, random_state=rng
    )
    assert abs(ours[0] - other[0]) < 4 * np.hypot(ours.standard_error, other.standard_error)[0]


def test_the_seed_alone_decides_the_draws():
    net, evidence = random_network(4, zeros=0), {"v6": "s0"}
    one, two = (net.set_params(n_jobs=n).marginals(evidence, **GIBBS) for n in (1, 2))
    assert one == two != net.marginals(evidence, **GIBBS | {"random_state": 1})
    assert (one["v6"]["s0"], one.standard_error["v6"]["s0"]) == (1, 0)


@pytest.mark.parametrize("name", ["asia", "alarm", "hepar2", "pigs", "link", "diabetes"])
def test_public_networks_are_right(data_folder, name):
    net = lt.load(data_folder / "networks" / f"{name}.bif.gz")
    leaves = [name for name in net.states_ if not any(name in p for p in net.parents_.values())]
    evidence = net.sample(1, random_state=0).iloc[0][leaves[::3]].to_dict()
    assert_within_errors(net.marginals(evidence, **GIBBS), net.marginals(evidence))


@pytest.mark.parametrize("method", ["exact", "gibbs"])
def test_marginals_answer_to_labels_as_evidence_does(method):
    net = lt.BayesianNetwork.from_params(
        states={"on": ["TRUE", "FALSE"], 7: 2}, tables={"on": [0.2, 0.8], 7: [0, 1]}
    )
    found = net.marginals(method=method, random_state=0)
    assert found["on"][True] == found["on"].get(np.True_) == found["on"]["TRUE"] < 0.3
    assert found["7"]["1"] == 1
    assert (False in found["on"], "no" in found["on"]) == (True, False)
    with pytest.raises(KeyError):
        found["on"]["maybe"]
