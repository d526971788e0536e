import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.naive_bayes as peer
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import latently as lt
from latently.classify import by_class
from latently.classify.labelled import LabelledProblem
from tests.contract.families import FAMILIES

every_family = pytest.mark.parametrize("case", FAMILIES.values(), ids=FAMILIES)


def labelled(case, n_rows=120, missing=0.15):
    return case.data(n_rows, missing), (np.random.default_rng(0).random(n_rows) < 0.4).astype(int)


@pytest.mark.filterwarnings("ignore::latently.CollapseWarning")
@every_family
def test_any_family_classifies_by_bayes_rule_at_its_optimum(case):
    X, y = labelled(case)
    model = lt.GenerativeClassifier(case.family, random_state=0, n_init=1).fit(X, y)
    p = model.parameters_
    joint = np.log(p["weights"]) + [[case.log_density(p, k, row) for k in (0, 1)] for row in X]
    assert_allclose(model.predict_proba(X), special.softmax(joint, axis=1), atol=1e-9)
    assert_allclose(model.score_samples(X), special.logsumexp(joint, axis=1), atol=1e-9)
    assert_allclose(model.history_[-1], joint[np.arange(len(X)), y].sum())
    assert_allclose(model.log_likelihood(X, y), model.history_[-1])
    further = lt.GenerativeClassifier(case.family, init=p).fit(X, y)
    assert further.history_[-1] == pytest.approx(model.history_[-1], abs=1e-5)
    rebuilt = lt.GenerativeClassifier.from_params(family=case.family, classes=["a", "b"], **p)
    assert_array_equal(rebuilt.predict(X) == "b", pickle.loads(pickle.dumps(model)).predict(X))
    assert np.isfinite(model.impute(X)).all()


@pytest.mark.parametrize("name", ["gaussian-diag", "gaussian-full", "categorical"])
def test_weights_count_rows(name):
    X, y = labelled(FAMILIES[name])
    counts, model = np.arange(len(X)) % 3, lt.GenerativeClassifier(FAMILIES[name].family)
    weighted = model.fit(X, y, counts).score_samples(X, y)[counts > 0]
    repeated = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).score_samples(X, y)[counts > 0]
    assert_allclose(weighted, repeated, atol=1e-5)


@pytest.mark.filterwarnings("ignore::latently.CollapseWarning")
@pytest.mark.parametrize("name", ["gaussian-diag", "categorical", "poisson"])
def test_partial_fit_equals_one_fit(name):
    (X, y), model = labelled(FAMILIES[name]), lt.GenerativeClassifier(FAMILIES[name].family)
    for rows in (np.flatnonzero(y == 0), *np.array_split(np.flatnonzero(y), 2)):
        model.partial_fit(X[rows], y[rows], classes=[0, 1])
    streamed = model.predict_proba(X)
    assert_allclose(streamed, model.fit(X, y).predict_proba(X), atol=1e-10)


@pytest.mark.parametrize("setting", [{"max_iter": 0}, {"tol": "x"}])
@pytest.mark.parametrize("kind", [lt.GenerativeClassifier, lt.LinearDiscriminantAnalysis])
def test_ems_settings_are_checked_without_gaps(kind, setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must be"):
        kind(**setting).fit(np.arange(12.0) ** 1.5, np.arange(12) % 2)


def test_naive_bayes_is_scikit_learns():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=200)
    counts = rng.poisson(rng.uniform(1, 4, (3, 5))[y])
    for family, theirs in [
        (lt.Gaussian("diag"), peer.GaussianNB(var_smoothing=0)),
        (lt.Multinomial(prior=lt.Dirichlet(2.0)), peer.MultinomialNB()),
    ]:
        ours = lt.GenerativeClassifier(family).fit(counts, y)
        assert_allclose(ours.predict_proba(counts), theirs.fit(counts, y).predict_proba(counts))


def test_a_mixture_in_each_class_solves_xor():
    rng = np.random.default_rng(0)
    corners = rng.integers(2, size=(200, 2))
    X, y = 6 * corners + rng.normal(size=(200, 2)), corners[:, 0] != corners[:, 1]
    model = lt.GenerativeClassifier(lt.MixtureOf(lt.Gaussian(), 2), random_state=0).fit(X, y)
    assert model.score(X, y) > 0.98
    assert model.predict(X).dtype == bool


def test_a_rare_class_survives_the_subsample():
    X, y = labelled(FAMILIES["gaussian-full"], 20_000)
    y[:25] = 2
    model = lt.GenerativeClassifier(lt.Gaussian(), random_state=0, tol=1e-13).fit(X, y)
    assert_allclose(model.means_[2:], lt.Gaussian().fit(X[:25]).means_, atol=1e-3)


def test_penguins_as_they_are(table):
    penguins = table("penguins")
    model = lt.GenerativeClassifier().fit(penguins, "species")
    assert model.score(penguins, "species") > 0.99
    assert model.families_["categorical"].columns == ["island", "sex", "year"]
    assert not model.impute(penguins).isna().any(axis=None)
    drawn, species = model.sample(300, random_state=0)
    assert model.score(drawn, species) > 0.97
    assert "Chinstrap" in model.summary()


def test_labels_that_no_class_has_shown():
    frame = pd.DataFrame({"a": list("xxyy"), "b": list("uuvv"), "kind": list("ppqq")})
    new = pd.DataFrame({"a": ["x", "z"], "b": ["v", "v"]})
    model = lt.GenerativeClassifier(handle_unknown="missing").fit(frame, "kind")
    with pytest.raises(lt.ImpossibleEvidenceError, match="Row 0"):
        model.predict(new)
    assert model.log_likelihood(new) == -np.inf
    chances = model.set_params(prior="weak").fit(frame, "kind").predict_proba(new)[:, 1]
    assert chances[0] == pytest.approx(0.5)
    assert chances[1] > 0.5
    with pytest.raises(lt.ColumnError, match="unseen label 'z'"):
        model.set_params(handle_unknown="error").predict(new)


@pytest.mark.parametrize("missing", [0, 0.15])
def test_priors_and_fixed_values_are_held(missing):
    X, y = labelled(FAMILIES["gaussian-full"], missing=missing)
    free = lt.GenerativeClassifier().fit(X, y)
    model = lt.GenerativeClassifier(priors=[0.9, 0.1]).fit(X, y)
    assert_array_equal(model.priors_, [0.9, 0.1])
    assert_allclose(model.means_, free.means_, atol=1e-5)
    model.set_params(init={"means": np.zeros((2, 3))}, fixed="means", warm_start=True).fit(X, y)
    assert not model.means_.any()
    assert model.n_parameters_ == free.n_parameters_ - 7


def test_a_class_that_is_a_spike_is_reported():
    X, y = labelled(FAMILIES["gaussian-full"], missing=0)
    y[0] = 2
    with pytest.warns(lt.CollapseWarning, match="too few rows"):
        lt.GenerativeClassifier(lt.Gaussian()).fit(X, y)
    assert not lt.GenerativeClassifier(prior="weak").fit(X, y).collapsed_


@pytest.mark.parametrize("seed", range(3))
def test_a_far_outlier_among_gaps_does_not_keep_em_going(seed):
    rng, y = np.random.default_rng(seed), np.arange(300) % 2
    X = np.where(rng.random((300, 4)) < 0.1, np.nan, rng.normal(size=(300, 4)) + y[:, None])
    X[5] = 1e9
    model = lt.GenerativeClassifier(max_iter=100).fit(X, y)
    assert_allclose(model.means_[0], lt.Gaussian().fit(X[y == 0]).means_[0], atol=0.02)


MIXED = {
    "a": (lt.Gaussian(), [*range(12)]),
    "b": (lt.Poisson(), [12]),
    "c": (lt.Categorical(), [13]),
}


@pytest.mark.filterwarnings("ignore:EM had not converged")
@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize(
    "model",
    [
        lt.GenerativeClassifier(lt.Independent(MIXED), prior="weak", random_state=0),
        lt.GenerativeClassifier(lt.Gaussian("tied"), random_state=0),
        lt.GenerativeClassifier(lt.Gaussian("diag")),
        lt.QuadraticDiscriminantAnalysis(),
        lt.LinearDiscriminantAnalysis(),
    ],
)
def test_many_classes_one_at_a_time_fit_as_all_at_once(model, missing, monkeypatch):
    rng, count = np.random.default_rng(0), 45
    y, weights = rng.integers(count, size=9000), rng.integers(3, size=9000)
    X = rng.normal(size=(count, 14))[y] + rng.normal(size=(9000, 14)).cumsum(axis=1)
    X[:, 12:] = rng.poisson(1 + y[:, None] % 3, (9000, 2)).clip(max=4)
    X[rng.random(X.shape) < missing] = np.nan
    model.set_params(max_iter=2, tol=0)
    monkeypatch.setattr(by_class, "_LEAST_WORK", 0)
    found = model.fit(X, y, weights).predict_log_proba(X[:50]), getattr(model, "history_", 0)
    monkeypatch.setattr(by_class.ByClass, "if_quicker", lambda *_: None)
    assert_allclose(model.fit(X, y, weights).predict_log_proba(X[:50]), found[0], atol=1e-8)
    assert_allclose(getattr(model, "history_", 0), found[1], rtol=1e-12)


def test_wide_naive_bayes_with_few_rows_a_class_has_each_class_moments():
    rng, y = np.random.default_rng(0), np.arange(240) % 12
    X, weights = rng.normal(size=(240, 1200)) + 1e6 * y[:, None], rng.integers(1, 4, size=240)
    model = lt.GenerativeClassifier(lt.Gaussian("diag")).fit(X, y, weights)
    members = [np.repeat(X[y == k], weights[y == k], axis=0) for k in range(12)]
    assert_allclose(model.means_, [rows.mean(axis=0) for rows in members], rtol=1e-12)
    assert_allclose(model.covariances_, [rows.var(axis=0) for rows in members], rtol=1e-7)


def test_batches_with_gaps_keep_the_exact_shares_of_the_classes():
    y, model = np.repeat([0, 1], [900, 100]), lt.GenerativeClassifier()
    X = np.random.default_rng(0).normal(size=(1000, 2))
    X[[450, 950], 0] = np.nan
    for rows in np.split(np.arange(1000), 10):
        model.partial_fit(X[rows], y[rows], classes=[0, 1])
    assert_allclose(model.priors_, [0.9, 0.1])


def _labelled_cells(kind, rng, y):
    if kind == "numbers":
        return 1e6 + 1e-3 * (rng.normal(size=(len(y), 4)) + y[:, None])
    if kind == "collinear":
        return rng.normal(size=(len(y), 2)) @ rng.normal(size=(2, 4)) + y[:, None]
    cells = (rng.random((len(y), 4)) < np.array([0.0, 0.4, 1.0])[y, None]).astype(float)
    cells[rng.random(cells.shape) < 0.1] = np.nan
    return cells


@pytest.mark.filterwarnings("ignore::latently.CollapseWarning")
@pytest.mark.parametrize("prior", [None, "weak"])
@pytest.mark.parametrize(
    ("family", "kind"),
    [
        *((lt.Gaussian(form), "numbers") for form in ("full", "tied", "diag", "tied_spherical")),
        (lt.Gaussian(), "collinear"),
        *((family, "flags") for family in (lt.Gaussian("diag"), lt.Bernoulli(), lt.Categorical())),
        (lt.Independent({"a": (lt.Bernoulli(), [0, 1]), "b": (lt.Categorical(), [2, 3])}), "flags"),
        (lt.Independent({"a": (lt.Bernoulli(), [0, 1]), "b": (lt.Poisson(), [2, 3])}), "flags"),
    ],
)
def test_the_objective_from_statistics_is_that_from_the_rows(family, kind, prior, monkeypatch):
    rng = np.random.default_rng(0)
    y, weights = rng.integers(3, size=300), rng.integers(3, size=300) / 2
    X = _labelled_cells(kind, rng, y)
    model = lt.GenerativeClassifier(family, priors=[0.2, 0.3, 0.5], prior=prior)
    quick = model.fit(X, y, weights).history_
    monkeypatch.setattr(LabelledProblem, "log_likelihood_from", lambda *_: None)
    assert_allclose(quick, model.fit(X, y, weights).history_, rtol=1e-7)


@pytest.mark.parametrize("n_rows", [10, 1000])
@pytest.mark.parametrize("cell", [np.inf, 1e200])
@pytest.mark.parametrize("family", [lt.Bernoulli(), lt.Poisson(), lt.Multinomial()])
def test_an_endless_count_is_named(family, cell, n_rows):
    X = np.ones((n_rows, 40))
    X[7, 3] = cell
    with pytest.raises(ValueError, match=r"(?s)3.*holds (inf|1e\+200)"):
        lt.GenerativeClassifier(family).fit(X, np.arange(n_rows) % 2)


@pytest.mark.parametrize("parent", [lt.Categorical, lt.Multinomial])
def test_a_subclass_is_scored_by_its_own_density(parent):
    class Tempered(parent):
        def log_density(self, params, X):
            return 0.5 * super().log_density(params, X)

    X, y = np.random.default_rng(0).integers(1, 4, size=(40, 3)), np.arange(40) % 2
    plain, own = (lt.GenerativeClassifier(kind()).fit(X, y) for kind in (parent, Tempered))
    assert_allclose(own.history_[-1], own.log_likelihood(X, y))
    assert_allclose(*(np.diff(m.predict_log_proba(X)) * k for m, k in ((own, 2), (plain, 1))))
