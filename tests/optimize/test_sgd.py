"""Stochastic gradient descent."""

import collections
import itertools

import numpy as np
import pytest

from latently.optimize import Ball, Simplex, projected_gradient_descent, sgd

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 4))
TRUTH = np.array([2.0, -1, 0, 0])
Y = X @ TRUTH + 0.3 * RNG.normal(size=200)


def squares(w, X, y):
    errors = X @ w - y
    return errors @ errors / (2 * len(y)), errors @ X / len(y)


def run(data=(X, Y), **options):
    return sgd(squares, np.zeros(4), data, **{"jac": True, "random_state": 0} | options)


def stream():
    rng = np.random.default_rng(1)
    while True:
        rows = rng.normal(size=(10, 4))
        yield rows, rows @ TRUTH + rng.normal(size=10)


def by_hand(update, n_steps=8):
    path, memory = [np.zeros(4)], np.zeros((2, 4))
    for t in range(n_steps):
        rows = slice(t % 4 * 64, t % 4 * 64 + 64)
        gradient = squares(path[-1], X[rows], Y[rows])[1] * len(Y[rows]) / 64
        path.append(path[-1] + update(t, gradient, memory))
    return np.array(path)


def heavy_ball(t, g, memory):
    memory[0] = 0.9 * memory[0] - 0.1 * g
    return memory[0]


def adam(t, g, memory):
    memory[:] = [[0.9], [0.999]] * memory + [0.1 * g, 0.001 * g * g]
    mean, square = memory[0] / (1 - 0.9 ** (t + 1)), memory[1] / (1 - 0.999 ** (t + 1))
    return -0.1 * mean / (np.sqrt(square) + 1e-8)


@pytest.mark.parametrize(
    ("options", "update"),
    [
        ({}, lambda t, g, _: -0.1 * g),
        ({"schedule": "inverse", "decay_steps": 2}, lambda t, g, _: -0.1 * g / (1 + t / 2)),
        ({"schedule": "sqrt"}, lambda t, g, _: -0.1 * g / np.sqrt(1 + t)),
        ({"schedule": "exponential"}, lambda t, g, _: -0.1 * g / 2**t),
        ({"learning_rate": lambda t: 0.01 * t}, lambda t, g, _: -0.01 * t * g),
        ({"momentum": 0.9}, heavy_ball),
        ({"momentum": 0.9, "nesterov": True}, lambda t, g, m: 0.9 * heavy_ball(t, g, m) - 0.1 * g),
        ({"adam": True}, adam),
    ],
)
def test_each_rule_step_for_step(options, update):
    result = run(
        **{"learning_rate": 0.1, "batch_size": 64, "epochs": 2, "shuffle": False} | options
    )
    np.testing.assert_allclose(result.path, by_hand(update), rtol=1e-11, atol=1e-15)
    assert (result.reason, result.nit) == ("finished", 8)
    assert result.fun == squares(result.x, X, Y)[0]


@pytest.mark.parametrize("skipped", [True, 5])
def test_averaging(skipped):
    result = run(average=skipped, epochs=3)
    start = 1 if skipped is True else 6
    np.testing.assert_allclose(result.x, result.path[start:].mean(axis=0), rtol=1e-12)


def test_each_epoch_meets_every_row_once_in_a_new_order():
    seen = []

    def note(x, rows):
        seen.extend(rows)
        return 0.0, 0.0

    sgd(note, 0.0, np.arange(50), jac=True, batch_size=8, epochs=2, random_state=0)
    assert sorted(seen[:50]) == sorted(seen[50:100]) == list(range(50))
    assert seen[:50] != seen[50:100]


@pytest.mark.parametrize("penalty", [{"l2": 0.5}, {"penalty": lambda w: (w @ w / 4, w / 2)}])
def test_ridge(penalty):
    result = run(learning_rate=0.05, average=100, batch_size=20, **penalty)
    exact = np.linalg.solve(X.T @ X / 200 + 0.5 * np.eye(4), X.T @ Y / 200)
    np.testing.assert_allclose(result.x, exact, atol=3e-3)
    assert result.fun == pytest.approx(squares(result.x, X, Y)[0] + result.x @ result.x / 4)


@pytest.mark.parametrize("rule", [{}, {"momentum": 0.5}, {"adam": True, "learning_rate": 0.03}])
def test_lasso_meets_its_conditions(rule):
    result = run(**{"l1": 0.2, "batch_size": 200, "learning_rate": 0.3, "epochs": 600} | rule)
    np.testing.assert_array_equal(result.x[2:], 0)
    np.testing.assert_allclose(squares(result.x, X, Y)[1][:2], [-0.2, 0.2], atol=1e-6)


def test_an_endless_stream():
    result = run(stream(), maxiter=2000, learning_rate=0.05, average=100)
    np.testing.assert_allclose(result.x, TRUTH, atol=0.03)
    assert result.nit == 2000
    assert run(stream(), tol=1e-3).reason == "plateau"
    assert run(itertools.islice(stream(), 7)).nit == 7


def test_steps_stay_in_a_set():
    assert np.linalg.norm(
        run(within=Ball(), learning_rate=0.1).path, axis=1
    ).max() == pytest.approx(1)


def test_it_says_why_it_stopped():
    def stop(x):
        raise StopIteration

    assert run(tol=1e-4).reason == "plateau"
    assert run(tol=1e-4, epochs=2).reason == "maxiter"
    assert run(callback=stop).reason == "callback"
    for epochs in (2, 100):
        result = run(learning_rate=10.0, epochs=epochs)
        assert (result.reason, result.success) == ("diverged", False)
    assert run((X, np.where(Y > 4, np.nan, Y))).reason == "not finite"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": (X, Y[:5])}, "same rows"),
        ({"data": iter(())}, "no minibatch"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"momentum": 1}, "below 1"),
        ({"momentum": 0.9, "adam": True}, "own momentum"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        run(**options)


def test_adam_finds_the_minimum_within_a_set_that_ties_the_cells():
    rows = X * [10, 1, 1, 1]
    y = rows @ [0.8, 0.8, 0.3, 0]
    best = projected_gradient_descent(squares, np.zeros(4), Simplex(1), args=(rows, y), jac=True)
    found = run((rows, y), within=Simplex(1), adam=True, batch_size=200, epochs=2000)
    np.testing.assert_allclose(found.x, best.x, atol=0.02)


@pytest.mark.parametrize("l1", [0.1, 1.0])
def test_l1_is_constant_on_a_simplex_and_leaves_adam_at_its_minimum(l1):
    y = X @ [0.5, 0.3, 0.15, 0.1]
    best = projected_gradient_descent(squares, np.zeros(4), Simplex(1), args=(X, y), jac=True)
    steps = {"batch_size": 200, "maxiter": 2000, "learning_rate": 0.003}
    found = run((X, y), within=Simplex(1), adam=True, l1=l1, **steps)
    np.testing.assert_allclose(found.x, best.x, atol=0.01)


def test_a_source_that_can_be_read_again_has_epochs():
    batches = collections.deque((X[at : at + 50], Y[at : at + 50]) for at in range(0, 200, 50))
    expected = run(batch_size=50, shuffle=False, epochs=7)
    np.testing.assert_array_equal(run(batches, epochs=7).path, expected.path)
    with pytest.raises(ValueError, match="only once"):
        run(iter(batches), epochs=7)


def test_maxiter_is_not_cut_short_by_the_usual_epochs():
    assert run(batch_size=200, maxiter=300).nit == 300


def test_a_set_that_is_never_reached_leaves_adam_as_it_is():
    np.testing.assert_array_equal(run(adam=True, within=Ball([0] * 4, 100)).x, run(adam=True).x)
