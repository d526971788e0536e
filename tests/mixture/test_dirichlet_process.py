import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import latently as lt
from latently.mixture import partition_draws, partition_scans
from latently.mixture.partition_gibbs import PartitionChain
from latently.mixture.partition_scans import Scans
from tests.inference.calibration import assert_mean_is

pytestmark = pytest.mark.filterwarnings("ignore::latently.ConvergenceWarning")  # short runs
QUICK = {"n_draws": 40, "n_chains": 2, "n_warmup": 10, "random_state": 0}
COUNTS = np.array([[0], [2], [3], [7], [11]])
POINTS = np.array([[0, 0.5], [1, 1], [2.5, np.nan], [3, 4], [-1, 3]])
POISSON = lt.Poisson(prior=lt.GammaPrior(2, 0.4))
PRIOR = lt.NormalInverseWishart(1.0, 0.5, 5.0, 3.0)
MIXED = lt.Independent(
    {
        "kind": (lt.Categorical(prior=lt.Dirichlet(1.0)), [2]),
        "size": (lt.Gaussian("diag", prior=PRIOR), [0, 1]),
    }
)


def partitions(n_rows):
    found = [[0]]
    for _ in range(n_rows - 1):
        found = [[*labels, new] for labels in found for new in range(max(labels) + 2)]
    return np.array(found)


def of_counts(rows, labels):
    shapes, rates = 2 + np.bincount(labels, rows[:, 0]), 0.4 + np.bincount(labels)
    return np.sum(special.gammaln(shapes) - shapes * np.log(rates) + 2 * np.log(0.4))


def of_points(rows, labels):
    """The first column is a t, and the second is a t given it, which a gap simply leaves out."""
    total = 0.0
    for x, y in (rows[labels == k].T - 1 for k in range(labels.max() + 1)):
        shape, seen = np.eye(len(x)) + 2, ~np.isnan(y)
        total += stats.multivariate_t(shape=shape * 3 / 4, df=4).logpdf(x)
        if seen.any():
            shape = (shape + np.outer(x, x) / 3)[np.ix_(seen, seen)]
            total += stats.multivariate_t(shape=shape * 3 / 5, df=5).logpdf(y[seen])
    return total


def of_mixed(rows, labels):
    """Two columns that are each a t, and a label of three kinds under a flat prior."""
    total = 0.0
    for *numbers, kinds in (rows[labels == k].T for k in range(labels.max() + 1)):
        seen = [x[~np.isnan(x), None] for x in numbers]
        total += sum(of_tied(x, np.zeros(len(x))) for x in seen if len(x))
        alphas = 1 + (kinds[:, None] == np.arange(3)).sum(axis=0)
        total += special.gammaln(alphas).sum() - special.gammaln(alphas.sum()) + np.log(2)
    return total


def of_tied(rows, labels):
    shape = np.eye(len(rows)) + 2 * (labels[:, None] == labels)
    return stats.multivariate_t(shape=shape * 3 / 5, df=5).logpdf(rows[:, 0] - 1)


CASES = {
    "poisson": (POISSON, COUNTS, of_counts),
    "full with a gap": (lt.Gaussian(prior=PRIOR), POINTS, of_points),
    "tied": (lt.Gaussian("tied", prior=PRIOR), POINTS[:, :1], of_tied),
    "mixed with gaps": (MIXED, np.column_stack([POINTS, [0, 0, 1, 2, np.nan]]), of_mixed),
}


def exact(rows, evidence, of_count):
    """Every partition, with its posterior probability."""
    every = partitions(len(rows))
    logs = [
        evidence(rows, z) + special.gammaln(np.bincount(z)).sum() + np.log(of_count(z.max() + 1))
        for z in every
    ]
    return every, special.softmax(logs)


def figures(labels):
    first, second = np.triu_indices(labels.shape[-1], 1)
    count = labels.max(axis=-1, keepdims=True) + 1
    return np.concatenate([labels[..., first] == labels[..., second], count], axis=-1)


@pytest.mark.parametrize("name", CASES)
def test_draws_match_the_sum_over_all_partitions(name):
    family, rows, evidence = CASES[name]
    every, chances = exact(rows, evidence, lambda count: 1.5**count)
    model = lt.DirichletProcessMixture(family, concentration=1.5, **QUICK)
    draws = model.sample_posterior(rows, n_draws=300, keep_latent=True).draws
    assert_mean_is(figures(draws["labels"]), chances @ figures(every))


@pytest.mark.parametrize("name", ["poisson", "tied"])
def test_splits_and_merges_alone_match_it_too(name):
    (family, rows, evidence), rng = CASES[name], np.random.default_rng(0)
    every, chances = exact(rows, evidence, lambda count: 1.5**count)
    _, prepared, table = lt.DirichletProcessMixture(family)._prepare(rows, None, None)
    chain, visited = PartitionChain(prepared, table.read(), table.read(), 1.5, rng), []
    for _ in range(800):
        chain.move()
        visited.append(chain.labels.copy())
    assert_mean_is(figures(np.array([visited])), chances @ figures(every))


@pytest.mark.parametrize("skipped", ["_scan", "_split_or_merge"])
@pytest.mark.parametrize("name", ["full with a gap", "mixed with gaps"])
def test_each_compiled_move_alone_matches_it_too(name, skipped, monkeypatch):
    monkeypatch.setattr(partition_scans, skipped, lambda *given: None)
    (family, rows, evidence), rng = CASES[name], np.random.default_rng(0)
    rows = np.nan_to_num(rows) if evidence is of_points else rows
    every, chances = exact(rows, evidence, lambda count: 1.5**count)
    _, prepared, table = lt.DirichletProcessMixture(family)._prepare(rows, None, None)
    X, visited = table.read(), []
    chain = PartitionChain(prepared, X, X, 1.5, rng, Scans.of(prepared, X))
    for _ in range(2000):
        chain.scan()
        visited.append(chain.labels.copy())
    assert_mean_is(figures(np.array([visited])), chances @ figures(every))


def test_a_chain_crosses_between_one_cluster_of_chinstraps_and_one_for_each_sex(table):
    model = lt.DirichletProcessMixture(**QUICK | {"n_chains": 1, "n_draws": 300})
    counts = model.sample_posterior(table("penguins")).draws["n_clusters"][0]
    assert np.count_nonzero(np.diff(counts > 5)) >= 15


def test_the_concentration_and_the_co_clustering_match_their_integrals():
    def weight(count):
        return integrate.quad(lambda a: a**count * np.exp(-a) / special.poch(a, 5), 0, 60)[0]

    every, chances = exact(COUNTS, of_counts, weight)
    model = lt.DirichletProcessMixture(POISSON, **QUICK | {"n_draws": 800}).fit(COUNTS)
    counts = every.max(axis=1) + 1
    alphas = np.array([weight(count + 1) / weight(count) for count in range(1, 6)])
    assert_mean_is(model.draws_["concentration"], chances @ alphas[counts - 1])
    np.testing.assert_allclose(model.n_clusters_probs_, np.bincount(counts, chances), atol=0.06)
    together = np.tensordot(chances, every[:, None] == every[..., None], 1)
    np.testing.assert_allclose(model.co_clustering(COUNTS), together, atol=0.06)
    assert np.exp(model.score_samples(np.arange(200))).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("count", "n_columns", "unit", "offset"), [(1, 3, 1, 0), (8, 2, 1e-7, 0), (4, 12, 1, 1e8)]
)
def test_the_number_of_clusters_is_found(count, n_columns, unit, offset):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(count), 150 - 15 * np.arange(count))
    centres = 12 * np.column_stack(
        [groups % 3, groups // 3, np.zeros((len(groups), n_columns - 2))]
    )
    rows = (rng.normal(size=centres.shape) + centres) * unit + offset
    model = lt.DirichletProcessMixture(**QUICK).fit(rows)
    np.testing.assert_array_equal(model.labels_, groups)
    assert model.n_clusters_ == count == model.n_clusters_probs_.argmax()


def test_chains_that_disagree_on_the_count_are_not_passed_off(monkeypatch):
    for step in "move", "scan":
        monkeypatch.setattr(PartitionChain, step, lambda *_: None)
    monkeypatch.setattr(partition_draws, "search", lambda chain, rng: divide.pop()(chain.labels))
    divide = [lambda labels: None, lambda labels: labels[30:].fill(1)]
    rows = np.random.default_rng(0).normal(size=(60, 4)) + 30 * (np.arange(60) >= 30)[:, None]
    with pytest.warns(lt.ConvergenceWarning, match="not mixed"):
        model = lt.DirichletProcessMixture(lt.Gaussian("diag"), **QUICK).fit(rows)
    assert "not mixed" in model.summary()


def test_the_galaxies_mix_in_a_fifth_of_the_usual_run(table):
    model = lt.DirichletProcessMixture(n_draws=200, n_warmup=20, random_state=0)
    assert model.fit(table("galaxies")).posterior_.converged
    assert np.bincount(model.labels_).tolist() == [72, 7, 3]


def test_a_wild_row_gets_a_cluster_of_its_own():
    rows = np.random.default_rng(0).normal(size=(101, 2)) + np.repeat(
        [[0], [9], [1e9]], [60, 40, 1], 0
    )
    assert np.bincount(lt.DirichletProcessMixture(**QUICK).fit_predict(rows)).tolist() == [
        60,
        40,
        1,
    ]


@pytest.mark.parametrize("form", ["full", "diag"])
def test_splits_and_scans_agree_where_the_rows_lie_in_a_plane(form):
    x, rng = np.array([0, 0.3, 1, 1.2, 2, 3.5]), np.random.default_rng(0)
    rows = np.column_stack([x, np.full(6, 7.0), 1 - 2 * x])
    _, family, table = lt.DirichletProcessMixture(lt.Gaussian(form))._prepare(rows, None, None)
    X, every, logs, visited = table.read(), partitions(6), [], []
    chain = PartitionChain(family, X, X, 1.5, rng, Scans.of(family, X))
    for chain.labels in every.copy():
        logs.append(chain.log_posterior())
    for _ in range(1500):
        chain.scan()
        visited.append(figures(chain.labels))
    chances = special.softmax(logs)
    np.testing.assert_allclose(np.mean(visited, 0), chances @ figures(every), atol=0.06)
    assert chances @ every.max(axis=1) > 1


def test_constant_and_collinear_columns_do_not_join_clusters():
    rows = np.random.default_rng(0).normal(size=(200, 2)) + np.repeat(
        [[0, 0], [7, 0]], [120, 80], 0
    )
    padded = np.column_stack([rows, rows @ [[1, 2], [1, -1]], np.full((200, 2), 2.5)])
    labels = lt.DirichletProcessMixture(**QUICK).fit_predict(padded)
    np.testing.assert_array_equal(labels, np.repeat([0, 1], [120, 80]))


@pytest.mark.parametrize("form", ["full", "tied"])
def test_a_frame_with_mixed_columns_and_gaps(form):
    rng, groups = np.random.default_rng(0), np.repeat([0, 1], [70, 50])
    frame = pd.DataFrame(rng.normal(size=(120, 2)) + 9 * groups[:, None], columns=["kg", "cm"])
    frame.insert(0, "sound", np.array(["purr", "bark"])[groups])
    frame.loc[0, "kg"] = frame.loc[119, "sound"] = None
    parts = {"size": (lt.Gaussian(form), ["kg", "cm"]), "kind": (lt.Categorical(), ["sound"])}
    model = lt.DirichletProcessMixture(lt.Independent(parts), **QUICK).fit(frame)
    np.testing.assert_array_equal(model.predict(frame[["cm", "sound", "kg"]]), groups)
    filled = model.impute(frame)
    assert abs(filled.loc[0, "kg"]) < 1
    assert filled.loc[119, "sound"] == "bark"
    rows, clusters = pickle.loads(pickle.dumps(model)).sample(200, random_state=0)
    assert np.mean((rows["kg"] > 4.5) == clusters) > 0.95
    assert model.posterior_.sample_predictive(n_draws=1)[0].shape == (120, 3)
    assert "sound=purr" in model.summary()
    assert not hasattr(model, "bic")
    before = model.score(frame)
    assert (
        model.fit(frame[:70].assign(sound=frame["sound"][::-1].values[:70])).score(frame) < before
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"concentration": 0}, "concentration must be .* above 0"),
        ({"family": lt.StudentT()}, "no conjugate prior"),
        ({"family": lt.Poisson(), "prior": lt.Beta()}, "prior must be one that"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        lt.DirichletProcessMixture(**settings).fit(COUNTS)


@parametrize_with_checks(
    [lt.DirichletProcessMixture(lt.Gaussian("diag"), n_draws=3, n_chains=1, n_warmup=0)],
    expected_failed_checks=lambda _: {
        "check_fit1d": "A 1-D array is one column, as a series is.",
    },
    xfail_strict=True,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("count", "n_noise"), [(3, 18), (3, 38), (1, 18)])
def test_columns_of_noise_neither_join_clusters_nor_make_them(count, n_noise):
    groups, rng = np.arange(240) % count, np.random.default_rng(0)
    X = rng.normal(size=(240, 2 + n_noise))
    X[:, :2] += 8 * np.eye(3, 2)[groups]
    model = lt.DirichletProcessMixture(n_draws=8, n_warmup=4, n_chains=1, random_state=0)
    assert adjusted_rand_score(groups, model.fit_predict(X)) == 1


@pytest.mark.parametrize(("count", "size", "apart"), [(4, 30, 1.0), (4, 200, 0.7), (1, 200, 0)])
def test_diagonal_clusters_that_differ_a_little_in_many_columns_are_found(count, size, apart):
    groups, rng = np.arange(200) % count, np.random.default_rng(0)
    X = apart * rng.normal(size=(count, size))[groups] + rng.normal(size=(200, size))
    short = {"n_draws": 8, "n_warmup": 4, "n_chains": 1, "random_state": 0}
    model = lt.DirichletProcessMixture(lt.Gaussian("diag"), **short)
    assert adjusted_rand_score(groups, model.fit_predict(X * np.logspace(-2, 2, size))) > 0.95


def test_errors_name_the_model_that_the_user_holds():
    model = lt.DirichletProcessMixture(POISSON, **QUICK).fit(COUNTS)
    with pytest.raises(ValueError, match="DirichletProcessMixture is expecting 1"):
        model.predict(np.ones((2, 5)))
