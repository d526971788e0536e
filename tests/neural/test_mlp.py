"""Multilayer networks."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.special import expit, logsumexp, xlogy
from sklearn import neural_network
from sklearn.datasets import load_digits
from sklearn.model_selection import ShuffleSplit, cross_val_score

import latently as lt
from latently.neural.losses import LOSSES
from latently.neural.network import Backpropagation, Network
from latently.neural.scaling import Spread

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
assert_allclose = np.testing.assert_allclose

RNG = np.random.default_rng(0)
X = RNG.normal(size=(130, 3))
Y = np.sin(X[:, 0]) + X[:, 1] ** 2
ACTIVATIONS = {
    "identity": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "logistic": expit,
}
# Targets for 11 rows of 3 outputs, and the loss of each row.
OUTPUTS = {
    "identity": (RNG.normal(size=(11, 3)), lambda z, y: ((z - y) ** 2).sum(1) / 2),
    "exp": (
        RNG.poisson(1, (11, 3)) * 1.0,
        lambda z, y: (np.exp(z) - y + xlogy(y, y) - y * z).sum(1),
    ),
    "logistic": (
        RNG.integers(2, size=(11, 3)) * 1.0,
        lambda z, y: (np.log1p(np.exp(z)) - y * z).sum(1),
    ),
    "softmax": (RNG.integers(3, size=11), lambda z, y: logsumexp(z, 1) - z[np.arange(11), y]),
}


@pytest.mark.parametrize("hidden", [(), (5, 1, 4)])
@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_backpropagation_against_finite_differences(activation, output, hidden):
    (targets, row_losses), weights = OUTPUTS[output], np.linspace(0.1, 2, 11)
    network, single = (Network([3, *hidden, 3], activation, np.dtype(t)) for t in ("f8", "f4"))
    network.randomize(np.random.default_rng(1))
    single.load(network.layers.weights, network.layers.biases)
    start, backpropagation = network.layers.flat.copy(), Backpropagation(network, LOSSES[output])
    loss = backpropagation(X[:11], targets, weights, 0.3)

    def plain_loss(parameters):
        network.layers.flat[:], values = parameters, X[:11]
        for matrix, biases in zip(network.layers.weights, network.layers.biases, strict=True):
            values = ACTIVATIONS[activation](scores := values @ matrix + biases)
        penalty = 0.15 * sum(np.sum(matrix**2) for matrix in network.layers.weights)
        return weights @ row_losses(scores, targets) + penalty

    assert loss == pytest.approx(plain_loss(start), rel=1e-12)
    steps = 1e-6 * np.eye(len(start))
    slopes = [(plain_loss(start + step) - plain_loss(start - step)) / 2e-6 for step in steps]
    assert_allclose(backpropagation.gradient.flat, slopes, atol=1e-6)
    in_single = Backpropagation(single, LOSSES[output])
    in_single(X[:11].astype("f4"), targets, weights, 0.3)
    assert_allclose(in_single.gradient.flat, slopes, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "adam", "epsilon": 1e-30},
        {"solver": "sgd", "learning_rate": "constant"},
        {"solver": "sgd", "nesterovs_momentum": False},
    ],
)
@pytest.mark.parametrize("y", [Y, Y > 1, X.argmax(axis=1)], ids=["numbers", "two", "three"])
def test_from_one_start_it_follows_scikit_learn(y, options):
    name = "MLPRegressor" if y is Y else "MLPClassifier"
    given = {"activation": "tanh", "batch_size": 26, "shuffle": False, "alpha": 0.5, "max_iter": 5}
    given |= {"learning_rate_init": 0.01, "warm_start": True} | options
    theirs = getattr(neural_network, name)(hidden_layer_sizes=(6, 4), **given).fit(X, y)
    ours = getattr(lt, name)((6, 4), standardize=False, **given).fit(X, y)
    ours.coefs_, ours.intercepts_ = theirs.coefs_, theirs.intercepts_
    ours.optimizer_state_ = None
    assert_allclose(ours.fit(X, y).loss_curve_[5:], theirs.fit(X, y).loss_curve_[5:], rtol=1e-9)
    assert_allclose(ours.coefs_[0], theirs.coefs_[0], atol=1e-9)


def test_digits_as_they_are():
    images, digits = load_digits(return_X_y=True)
    model, splits = (
        lt.MLPClassifier(random_state=0),
        ShuffleSplit(3, test_size=0.25, random_state=0),
    )
    assert cross_val_score(model, images.astype("f4"), digits, cv=splits).min() >= 0.97


def test_defaults_learn_a_curve_from_few_rows():
    t = np.linspace(0, 10, 200)
    y = np.sin(t) + 0.1 * np.random.default_rng(0).normal(size=200)
    assert lt.MLPRegressor(random_state=0).fit(t, y).score(t, np.sin(t)) > 0.97


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_defaults_stop_short_of_learning_the_noise(solver):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 7))
    y = rows[:, 0] + rng.normal(size=200)
    model = lt.MLPRegressor(30, solver=solver, random_state=0).fit(rows, y)
    assert model.converged_
    assert model.n_iter_ < 350
    assert model.set_params(max_iter=350).fit(rows, y).n_iter_ == 350


def test_defaults_go_on_while_there_is_much_to_gain():
    t = np.linspace(0, 10, 200)
    model = lt.MLPRegressor(random_state=0).fit(t, np.sin(3 * t))
    assert model.converged_
    assert model.score(t, np.sin(3 * t)) > 0.7


def test_defaults_fit_wide_rows():
    wide = np.random.default_rng(0).normal(size=(20, 3000))
    assert lt.MLPRegressor(random_state=0).fit(wide, Y[:20]).score(wide, Y[:20]) > 0.97


def test_units_of_inputs_and_targets_do_not_matter():
    moved = X * [1e-9, 1e9, 1] + [0, 0, 1e8]
    plain = lt.MLPRegressor(max_iter=20, random_state=0).fit(X, Y).predict(X)
    other = lt.MLPRegressor(max_iter=20, random_state=0).fit(moved, 1e-6 * Y + 5).predict(moved)
    assert_allclose((other - 5) * 1e6, plain, atol=1e-5)


def test_without_hidden_layers_it_is_ridge_regression():
    weights, design = np.arange(130) % 3, np.column_stack([X, np.ones(130)])
    exact = np.linalg.solve(
        design.T * weights @ design + np.diag([9, 9, 9, 0]), weights * Y @ design
    )
    model = lt.MLPRegressor(
        (), solver="lbfgs", alpha=9, tol=1e-10, standardize=False, random_state=0
    )
    assert_allclose(model.fit(X, Y, weights).predict(X), design @ exact, atol=1e-4)


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_weights_are_repeated_rows(solver):
    counts, y = np.arange(130) % 3, X.argmax(axis=1)
    model = lt.MLPClassifier(5, solver=solver, alpha=1, max_iter=8, random_state=0)
    repeated = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict_proba(X)
    assert_allclose(model.fit(X, y, counts).predict_proba(X), repeated, atol=1e-9)


def test_weights_count_even_in_minibatches_of_one():
    model = lt.MLPRegressor((), solver="sgd", batch_size=1, momentum=0, max_iter=30, random_state=0)
    y = np.arange(130) % 2
    assert model.fit(X, y, 1 + 8 * y).predict(X).mean() == pytest.approx(0.9, abs=0.03)


def test_poisson_rates():
    groups = np.arange(130) % 2
    counts = np.random.default_rng(0).poisson(np.where(groups, 900, 30))
    model = lt.MLPRegressor((), loss="poisson", solver="lbfgs", alpha=0, tol=1e-9, random_state=0)
    means = [counts[::2].mean(), counts[1::2].mean()]
    assert_allclose(model.fit(groups, counts).predict([0, 1]), means, rtol=1e-3)


def test_several_labels_a_row():
    labels = pd.DataFrame(X > 0, columns=["a", "b", "c"])
    model = lt.MLPClassifier(8, solver="lbfgs", random_state=0).fit(X, labels)
    np.testing.assert_array_equal(model.predict(X), labels)
    assert model.score(X, labels[["c", "a", "b"]]) == 1
    assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))


def test_early_stopping_keeps_the_best_epoch():
    noise = np.random.default_rng(1).normal(size=130)
    options = {"early_stopping": True, "learning_rate_init": 0.02, "random_state": 0}
    stopped = lt.MLPRegressor(**options).fit(X, Y + noise)
    best = int(np.argmax(stopped.validation_scores_)) + 1
    assert stopped.converged_
    assert best < stopped.n_iter_ < 200
    until_best = lt.MLPRegressor(max_iter=best, **options).fit(X, Y + noise)
    np.testing.assert_array_equal(stopped.predict(X), until_best.predict(X))


def test_schedules():
    def fit(**options):
        given = {"solver": "sgd", "learning_rate_init": 0.01, "momentum": 0, "random_state": 0}
        return lt.MLPRegressor(3, **given | options).fit(X, Y)

    # Six divisions by 5 bring the rate below 1e-6, and each plateau takes three epochs.
    assert fit(learning_rate="adaptive", tol=10, n_iter_no_change=2).n_iter_ == 1 + 7 * 3
    first, second = (fit(max_iter=count).coefs_[0] for count in (1, 2))
    slowed = fit(max_iter=2, learning_rate="invscaling").coefs_[0]
    assert_allclose(slowed - first, (second - first) / 131**0.5, atol=1e-14)


def test_partial_fit_continues_the_epochs():
    options = {"batch_size": 32, "shuffle": False, "random_state": 0}
    stepped = lt.MLPRegressor(**options)
    for _ in range(3):
        stepped.partial_fit(X, Y)
    whole = lt.MLPRegressor(max_iter=3, **options).fit(X, Y)
    assert_allclose(stepped.predict(X), whole.predict(X), atol=1e-9)
    assert not hasattr(lt.MLPRegressor(solver="lbfgs"), "partial_fit")


def test_a_stream_may_start_with_one_row():
    raw, y = 1e4 * X + 1e6, X[:, 0] > 0
    model = lt.MLPClassifier(random_state=0).partial_fit(raw[:1], y[:1], classes=[False, True])
    for _ in range(60):
        model.partial_fit(raw, y)
    assert model.score(raw, y) > 0.95


def test_float32_stays_float32():
    single = lt.MLPRegressor(max_iter=20, random_state=0).fit((X + 100).astype("f4"), Y)
    double = lt.MLPRegressor(max_iter=20, random_state=0).fit(X, Y)
    assert single.coefs_[0].dtype == np.float32
    assert_allclose(single.predict(X + 100), double.predict(X), atol=1e-2)


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "sgd", "learning_rate_init": 10},
        {"solver": "sgd", "learning_rate_init": 1e4, "max_iter": 1},
        {"solver": "sgd", "standardize": False},
        {"solver": "adam", "learning_rate_init": 1e3},
    ],
)
def test_divergence_is_an_error_and_leaves_the_last_fit(options):
    model = lt.MLPRegressor(max_iter=30, random_state=0).fit(X, Y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=r"diverged.*learning_rate_init"):
        model.set_params(**options).fit(1e3 * X, Y)
    np.testing.assert_array_equal(model.predict(X), before)


def test_scales_merge_and_spare_rare_values():
    values = np.column_stack(
        [X[:, 0] + 1e8, np.arange(130) == 7, np.arange(130) != 9, np.full(130, 0.1)]
    )
    merged = (Spread.of(values[:50], None) + Spread.of(values[50:], None)).scaling()
    rare = (129 / 130) ** 0.5
    assert_allclose(merged.scale, [X[:, 0].std(ddof=1), rare, rare, 0], rtol=1e-7)


def test_the_limit_is_reported():
    with pytest.warns(lt.ConvergenceWarning, match="max_iter"):
        assert not lt.MLPRegressor(max_iter=2).fit(X, Y).converged_
    with pytest.raises(lt.TooLargeError):
        lt.MLPRegressor((10**6, 10**6)).fit(X, Y)


@pytest.mark.parametrize(
    "settings", [{}, {"solver": "lbfgs"}, {"early_stopping": True}, {"hidden_layer_sizes": ()}]
)
@pytest.mark.parametrize("form", ["frame", "sparse", "single"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_many_labels_learn_as_their_indicators_do(settings, form):
    rng = np.random.default_rng(0)
    town, size = rng.permutation(900) % 300, 5 + rng.normal(size=900)
    table = pd.DataFrame({"size": size + 1e6 * (form == "frame"), "town": pd.Categorical(town)})
    dense = pd.get_dummies(table).to_numpy("f4" if form == "single" else "f8")
    X, y = table if form == "frame" else scipy.sparse.csr_array(dense), np.sin(town) + size
    settings = {"max_iter": 4, "activation": "tanh", "random_state": 0} | settings
    expected, model = (lt.MLPRegressor(**settings).fit(rows, y) for rows in (dense, X))
    tolerance = 2e-3 if form == "single" else 1e-6
    np.testing.assert_allclose(model.loss_curve_, expected.loss_curve_, tolerance)
    np.testing.assert_allclose(model.predict(X), expected.predict(dense), tolerance)
    assert model.predict(X).dtype == expected.predict(dense).dtype


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_one_row_past_a_whole_minibatch_does_not_spoil_the_fit(solver):
    rows = np.random.default_rng(1).normal(size=(1201, 3))
    y = np.sin(2 * rows[:, 0]) + rows[:, 1] * rows[:, 2]
    model = lt.MLPRegressor(solver=solver, random_state=0)
    even, odd = (model.fit(rows[:n], y[:n]).score(rows[500:], y[500:]) for n in (400, 401))
    assert odd > even - 0.02
