import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from scipy.spatial.transform import Rotation

import latently as lt
from latently.decomposition import gaps
from latently.decomposition.profile import Profile
from tests.decomposition.oracles import covariance, log_likelihood

both_models = pytest.mark.parametrize("kind", [lt.ProbabilisticPCA, lt.FactorAnalysis])


def rows(n_rows=300, size=7, count=2, missing=0.0, seed=0, noise=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, count)) @ rng.normal(size=(count, size)) + rng.normal(size=size)
    X += noise * rng.uniform(0.6, 1, size) * rng.normal(size=X.shape)
    return np.where(rng.random(X.shape) < missing, np.nan, X)


@pytest.fixture(scope="module")
def pupils(table):
    return table("holzinger_swineford")[[f"x{j}" for j in range(1, 10)]]


@pytest.mark.parametrize("solver", ["auto", "em"])
def test_holzinger_swineford(pupils, solver):
    model = lt.FactorAnalysis(3, solver=solver).fit(pupils)
    published = [0.512528, 0.748736, 0.542775, 0.279193, 0.242877, 0.305216, 0.502208, 0.46855]
    assert_allclose(model.uniquenesses_, [*published, 0.543247], atol=2e-6)
    assert_allclose(model.log_likelihood(pupils), -3706.540533, atol=1e-6)
    assert_allclose((model.loadings_**2).sum(axis=1) + model.uniquenesses_, 1)
    model = lt.ProbabilisticPCA(3, solver=solver).fit(pupils)
    assert_allclose(model.noise_variance_, 0.577933, atol=1e-6)
    assert_allclose(model.log_likelihood(pupils), -3752.411041, atol=1e-6)


def test_bfi_with_and_without_its_gaps(table):
    items = table("bfi")[[f"{trait}{j}" for trait in "ACENO" for j in range(1, 6)]]
    complete = lt.FactorAnalysis(5).fit(items.dropna())
    assert_allclose(complete.log_likelihood(items.dropna()), -98506.9511, atol=1e-4)
    model = lt.FactorAnalysis(5, rotation="varimax").fit(items)
    assert model.converged_
    assert model.log_likelihood(items) > complete.log_likelihood(items) + 5
    traits = abs(model.loadings_).argmax(axis=1).reshape(5, 5)
    assert (traits == traits[:, :1]).all()


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("rotation", [None, "promax"])
def test_units_and_offsets_do_not_matter(missing, rotation):
    X, units = rows(missing=missing), np.array([1e-9, 1, 1e3, 1e12, 1, 1, 1e-3])
    model = lt.FactorAnalysis(2, rotation=rotation).fit(X)
    other = lt.FactorAnalysis(2, rotation=rotation).fit((X + 1e6) * units)
    assert_allclose(other.loadings_, model.loadings_, atol=1e-5)
    assert_allclose(other.transform((X + 1e6) * units), model.transform(X), atol=1e-4)


def test_newtons_step_follows_from_finite_differences():
    X = rows(2000, 6)
    root = np.linalg.cholesky(np.cov(X.T)).T
    noise = lt.FactorAnalysis(2).fit(X).noise_variance_ * np.linspace(0.97, 1.03, 6)

    def slope(change):
        def loss(step):
            return Profile(root, 2, noise * (1 + step)).loss

        return np.array([(loss(change + h) - loss(change - h)) / 2e-4 for h in 1e-4 * np.eye(6)])

    hessian = np.array([(slope(h) - slope(-h)) / 2e-3 for h in 1e-3 * np.eye(6)])
    step, _ = next(Profile(root, 2, noise).steps(1e-8 * noise))
    assert_allclose(step, -np.linalg.solve(hessian, slope(np.zeros(6))), atol=1e-4)


@both_models
def test_plain_steps_are_the_textbooks(kind):
    X, W = rows(), np.random.default_rng(1).normal(size=(7, 2))
    init = {"components": W.T, "mean": X.mean(axis=0), "noise_variance": 2.0}
    with pytest.warns(lt.ConvergenceWarning):
        model = kind(2, init=init, tol=0, max_iter=3, accelerate=False).fit(X)
    S, noise = np.cov(X.T, bias=True), np.full(7, 2.0)
    for _ in range(3):
        gain = W.T @ np.linalg.inv(W @ W.T + np.diag(noise))
        W = S @ gain.T @ np.linalg.inv(np.eye(2) - gain @ W + gain @ S @ gain.T)
        noise = np.diag(S - W @ gain @ S)
        noise = np.full(7, noise.mean()) if kind is lt.ProbabilisticPCA else noise
    assert_allclose(model.components_, W.T)
    assert_allclose(model.noise_variance_, noise)


@both_models
@pytest.mark.parametrize("fixed", [(), ("mean",), ("components",), ("noise_variance",)])
def test_both_ways_with_gaps_reach_one_optimum(kind, fixed, monkeypatch):
    X, weights = rows(120, missing=0.25), np.arange(120) % 3
    start = kind(2).fit(rows(120)).parameters_
    model = kind(2, init={name: start[name] for name in fixed}, fixed=fixed)
    dense = model.fit(X, sample_weight=weights).history_[-1]
    monkeypatch.setattr(gaps, "_MOST_DENSE_COLUMNS", 0)
    history = model.fit(X, sample_weight=weights).history_
    assert np.diff(history).min() > -1e-9
    assert_allclose(history[-1], dense, atol=1e-6)
    assert_allclose(history[-1], log_likelihood(model.parameters_, X.repeat(weights, axis=0)))


@pytest.mark.parametrize("rotation", [None, "varimax", "promax"])
def test_the_posterior_and_the_gaps_follow_from_the_joint_gaussian(rotation):
    X = rows(60, missing=0.2)
    X[3] = np.nan
    model = lt.FactorAnalysis(2, rotation=rotation).fit(X)
    cross = model.factor_correlation_ @ model.components_
    joint = np.block([[model.factor_correlation_, cross], [cross.T, covariance(model.parameters_)]])
    (means, covariances), (filled, std) = model.latent_posterior(X), model.impute(X, True)
    assert_allclose(model.transform(X), means, atol=1e-12)
    for r, row in enumerate(X):
        seen = np.append([False, False], ~np.isnan(row))
        gain = np.linalg.solve(joint[np.ix_(seen, seen)], joint[seen]).T
        mean, rest = gain @ (row - model.mean_)[seen[2:]], joint - gain @ joint[seen]
        assert_allclose(np.append(means[r], filled[r] - model.mean_), mean, atol=1e-7)
        assert_allclose(covariances[r], rest[:2, :2], atol=1e-7)
        assert_allclose(std[r] ** 2, rest.diagonal()[2:], atol=1e-7)
    drawn, latent = model.sample(100_000)
    assert_allclose(np.cov(np.hstack([latent, drawn]).T), joint, atol=0.1)


@pytest.mark.parametrize("rotation", ["varimax", "quartimax", "promax"])
def test_rotation_leaves_the_likelihood_alone(rotation):
    X = rows(size=9, count=3)
    plain, model = lt.FactorAnalysis(3).fit(X), lt.FactorAnalysis(3, rotation=rotation).fit(X)
    assert_allclose(model.score_samples(X), plain.score_samples(X))
    assert_allclose(
        model.inverse_transform(model.transform(X)), plain.inverse_transform(plain.transform(X))
    )
    assert_allclose(model.factor_correlation_.diagonal(), 1)
    assert_allclose(
        lt.FactorAnalysis.from_params(**model.parameters_).transform(X), model.transform(X)
    )


def test_no_rotation_beats_varimax():
    def criterion(loadings):
        return (loadings**2 / (loadings**2).sum(axis=1, keepdims=True)).var(axis=0).sum()

    loadings = lt.FactorAnalysis(3, rotation="varimax").fit(rows(size=9, count=3)).loadings_
    for start in np.random.default_rng(0).normal(size=(4, 3)):
        turned = optimize.minimize(
            lambda angles: -criterion(loadings @ Rotation.from_rotvec(angles).as_matrix()), start
        )
        assert -turned.fun < criterion(loadings) + 1e-10


def test_promax_recovers_correlated_factors():
    pattern, correlation = np.kron(np.eye(2), np.full(4, 0.8)), [[1, 0.4], [0.4, 1]]
    truth = lt.FactorAnalysis.from_params(
        components=pattern, mean=np.zeros(8), noise_variance=0.36, factor_correlation=correlation
    )
    model = lt.FactorAnalysis(2, rotation="promax").fit(truth.sample(20_000)[0])
    assert_allclose(model.factor_correlation_, correlation, atol=0.03)
    assert_allclose(np.sort(model.loadings_), np.sort(pattern.T), atol=0.03)


def test_a_heywood_case_reaches_its_bound():
    # One factor would need a loading of sqrt(0.8 * 0.8 / 0.5) > 1 on the first column.
    correlation = np.array([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]])
    white = lt.PCA(whiten=True).fit_transform(rows(size=3))
    frame = pd.DataFrame(white @ np.linalg.cholesky(correlation).T, columns=list("abc"))
    model = lt.FactorAnalysis(1).fit(frame)
    assert_allclose(model.loadings_[:, 0], [1, 0.8, 0.8], atol=1e-7)
    assert (model.heywood_, model.converged_, model.collapsed_) == (["a"], True, False)
    assert "Heywood case: no noise is left in 'a'" in model.summary()
    frame.iloc[::10, 1] = np.nan
    assert lt.FactorAnalysis(1).fit(frame).heywood_ == ["a"]


def test_little_noise_is_no_heywood_case():
    X = rows(2000, noise=0.003)
    assert_allclose(lt.FactorAnalysis(2).fit(X).noise_variance_ ** 0.5, 0.0024, rtol=0.35)


@both_models
def test_a_constant_column_is_harmless_and_a_copied_one_is_reported(kind):
    X = rows()
    model = kind(2).fit(np.column_stack([X, np.full(len(X), 0.1)]))
    assert_allclose(model.components_[:, -1], 0, atol=1e-12)
    if kind is lt.FactorAnalysis:
        assert_allclose(model.loadings_[:-1], kind(2).fit(X).loadings_, atol=1e-6)
    with pytest.warns(lt.CollapseWarning, match="fit some columns exactly"):
        assert kind(2).fit(X[:, [0, 1, 1]]).collapsed_


@both_models
@pytest.mark.parametrize(("n_rows", "missing"), [(150, 0), (150, 0.05), (40, 0)])
def test_constant_columns_have_no_say_in_the_dimension(kind, n_rows, missing):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 2)) @ [[1.5] * 8, [0.8, -0.8] * 4] + rng.normal(size=(n_rows, 8))
    X[rng.random(X.shape) < missing] = np.nan
    padded = np.column_stack([np.full((n_rows, 50), 0.1), X])
    assert kind("bic").fit(padded).n_components_ == kind("bic").fit(X).n_components_ == 2
    held = kind("bic", init={"mean": np.nanmean(padded, axis=0)}, fixed=("mean",))
    assert held.fit(padded).n_components_ == 2


@both_models
@pytest.mark.parametrize("missing", [0, 0.1])
def test_wide_data_ends_where_em_cannot_improve(kind, missing):
    X = rows(30, 200, missing=missing)
    model = kind(2).fit(X)
    assert model.converged_
    assert model.n_iter_ < 60
    assert_allclose(model.score_samples(X[:3]).sum(), log_likelihood(model.parameters_, X[:3]))
    further = kind(2, init=model.parameters_, solver="em").fit(X)
    assert_allclose(further.history_[-1], model.history_[-1], atol=1e-6)


@both_models
@pytest.mark.parametrize("missing", [0, 0.1])
def test_the_dimension_is_found(kind, missing):
    X = rows(200, 8, count=2, missing=missing)
    assert kind("bic", tol=1e-5).fit(X).n_components_ == 2
    criterion = "bic" if missing else "heldout"
    selection = lt.select_components(
        kind(), X, range(1, 3 + (kind is lt.FactorAnalysis)), criterion=criterion
    )
    assert selection.n_components == 2


def test_ppca_with_little_noise_is_pca():
    X = rows(noise=1e-4)
    model, pca = lt.ProbabilisticPCA(2).fit(X), lt.PCA(2, whiten=True).fit(X)
    assert_allclose(model.transform(X), pca.transform(X) * (300 / 299) ** 0.5, atol=1e-6)
    assert_allclose(model.explained_variance_ratio_, pca.explained_variance_ratio_)


@both_models
def test_as_many_factors_as_columns_is_a_full_gaussian(kind):
    X = rows(size=4)
    model, gaussian = kind().fit(X), lt.Gaussian().fit(X)
    assert_allclose(model.get_covariance(), gaussian.covariances_[0], atol=1e-6)
    assert model.n_parameters_ == gaussian.n_parameters_


@both_models
def test_a_warm_start_keeps_the_factors_in_place(kind):
    X = rows(missing=0.1)
    model = kind(2, warm_start=True).fit(X)
    model.components_ = flipped = -model.components_[::-1]
    assert_allclose(model.fit(X).components_, flipped, atol=1e-5)
    assert_array_equal(model.sample(3)[0], model.sample(3)[0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 8}, "more than the columns"),
        ({"n_components": "aic"}, "n_components must be"),
        ({"rotation": "oblimin"}, "rotation must be"),
        ({"init": {"means": 0}}, "unknown parameter 'means'"),
        ({"init": {"noise_variance": -1}}, "positive"),
        ({"fixed": ("mean",)}, "no value to hold"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        lt.FactorAnalysis(**{"n_components": 2} | settings).fit(rows())


@pytest.mark.parametrize(
    ("kind", "missing"), [(lt.PCA, 0), (lt.ProbabilisticPCA, 0), (lt.FactorAnalysis, 0.1)]
)
def test_chunks_give_the_fit_in_memory(kind, missing):
    X = rows(missing=missing)
    model = kind(2).fit(lt.Chunks(np.array_split(X, 3)))
    assert_allclose(model.transform(X), kind(2).fit(X).transform(X), atol=1e-5)


@pytest.mark.parametrize("seed", [58, 76])
def test_too_many_factors_reach_the_best_of_many_optima(seed):
    rng = np.random.default_rng(seed)
    size, n_rows = rng.choice([8, 12, 20, 40]), rng.choice([60, 200, 1000])
    true_count = rng.integers(1, 4)
    count = int(min(true_count + rng.integers(0, 5), size // 2))
    X = rng.normal(size=(n_rows, size)) * rng.uniform(0.5, 1.5, size)
    X += rng.normal(size=(n_rows, true_count)) @ rng.normal(size=(true_count, size))
    best = max(
        lt.FactorAnalysis(count, init={"noise_variance": noise}).fit(X).history_[-1]
        for noise in rng.uniform(0.02, 1, (25, size)) ** 2 * X.var(axis=0)
    )
    model = lt.FactorAnalysis(count).fit(X)
    assert_allclose(model.history_[-1], model.log_likelihood(X))
    assert model.history_[-1] > best - 1e-6


@pytest.mark.parametrize("seed", [1, 6, 22])
def test_too_few_factors_reach_the_best_of_many_optima(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 12))
    X += rng.normal(size=X.shape) * 10 ** rng.uniform(-1.5, 0.3, 12)
    best = max(
        lt.FactorAnalysis(1, init={"noise_variance": noise}).fit(X).history_[-1]
        for noise in (1 - 0.999 * np.eye(12)) * X.var(axis=0)
    )
    assert lt.FactorAnalysis(1).fit(X).history_[-1] > best - 1e-6


@pytest.mark.parametrize("prior", [None, "weak"])
@pytest.mark.parametrize("kind", [lt.ProbabilisticPCA, lt.FactorAnalysis])
def test_a_wide_fit_with_weak_factors_is_where_em_stays(kind, prior):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(130, 2)) @ rng.normal(size=(2, 200)) + rng.normal(size=(130, 200))
    model = kind(4, prior=prior).fit(X)
    again = kind(4, prior=prior, init=model.parameters_, accelerate=False).fit(X)
    assert_allclose(again.history_[-1], model.history_[-1], rtol=0, atol=1e-6)


def test_bic_passes_over_fits_that_collapse_on_a_table_of_gaps():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 2)) @ rng.normal(size=(2, 20)) + 0.5 * rng.normal(size=(150, 20))
    gappy = np.where(rng.random(X.shape) < 0.8, np.nan, X)
    assert lt.ProbabilisticPCA("bic", random_state=0).fit(gappy).n_components_ == 2


def test_selection_names_the_models_that_it_takes():
    with pytest.raises(ValueError, match=r"takes mixtures.*got PCA"):
        lt.select_components(lt.PCA(), np.random.default_rng(0).normal(size=(30, 4)))
