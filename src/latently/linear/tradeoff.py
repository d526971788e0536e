"""A regressor's squared error, split into bias, variance and noise."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from latently._core.arrays import Array, Seed, divide, generator
from latently._core.checks import whole_number
from latently._core.column_types import as_numbers
from latently._core.columns import Columns
from latently._core.indexes import refuse_misaligned


class BiasVariance(NamedTuple):
    """Means over the test rows and outputs. `error` is the sum of the other three."""

    error: float
    bias_squared: float  # with the noise in it, unless the truth was given
    variance: float
    noise: float


def bias_variance(
    model: Any,
    X: Any,
    y: Any = None,
    X_test: Any = None,
    y_test: Any = None,
    *,
    truth: Any = None,
    n_rounds: int = 100,
    random_state: Seed = None,
) -> BiasVariance:
    """E (prediction − y)² = (E prediction − truth)² + var prediction + noise, over training sets.

    It costs `n_rounds` fits.

    Parameters
    ----------
    model : any regressor or pipeline
    X, y
        Rows to draw training sets from, with replacement. Or `X` is a function that draws a fresh
        `(X, y)` from the generator that it is given.
    X_test, y_test : optional
        Without them, each row of `X` tests the fits that did not draw it.
    truth : array or function of the test rows, optional
        The noise-free targets. Without them, noise cannot be told from bias.
    n_rounds : int
    random_state : int or Generator, optional

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(40, 10))
    >>> y = X.sum(axis=1) + rng.normal(size=40)
    >>> loose, tight = (lt.bias_variance(lt.Ridge(a), X, y, random_state=0) for a in (0.1, 300))
    >>> loose.variance > tight.variance, loose.bias_squared < tight.bias_squared
    (True, True)
    """
    n_rounds, rng = whole_number("n_rounds", n_rounds, 2), generator(random_state)
    is_left_out = X_test is None
    if is_left_out and callable(X):
        raise ValueError("Fresh training sets need X_test to be compared on.")
    if is_left_out:
        X_test, y_test = X, y
    elif y_test is None and isinstance(y, str):
        y_test = y
    if y_test is None and truth is None:
        raise ValueError("The test rows need their targets, or the truth.")
    refuse_misaligned(X, y=y)
    refuse_misaligned(X_test, y_test=y_test, truth=truth)
    counts, mean, squares = np.zeros((3, 1, 1))
    for X_train, y_train, drawn in _training_sets(X, y, n_rounds, rng):
        predicted = _as_matrix(clone(model).fit(X_train, y_train).predict(X_test))
        is_tested = np.ones((len(predicted), 1), dtype=bool)
        is_tested[drawn if is_left_out else []] = False
        # Welford's update, so that an offset in y costs no digits.
        counts, step = counts + is_tested, (predicted - mean) * is_tested
        mean = mean + divide(step, counts)
        squares = squares + step * (predicted - mean)
    if isinstance(y_test, str):
        y_test = as_numbers(y_test, Columns(X_test)[y_test])
    truth = truth(X_test) if callable(truth) else truth
    observed, exact = (
        _as_matrix(second if first is None else first)
        for first, second in [(y_test, truth), (truth, y_test)]
    )
    if not mean.shape == observed.shape == exact.shape:
        raise ValueError(
            f"The test targets and the truth must have the predictions' shape, {mean.shape}."
        )
    rows = counts[:, 0] > 1
    if not rows.any():
        raise ValueError("No row was left out of two training sets. Raise n_rounds.")
    parts = ((mean - exact) ** 2, divide(squares, counts), (observed - exact) ** 2)
    bias, variance, noise = (float(part[rows].mean()) for part in parts)
    return BiasVariance(bias + variance + noise, bias, variance, noise)


def _training_sets(
    X: Any, y: Any, n_rounds: int, rng: np.random.Generator
) -> Iterator[tuple[Any, Any, Any]]:
    """Each with the rows that it drew."""
    if callable(X):
        for _ in range(n_rounds):
            X_fresh, y_fresh = X(rng)
            yield X_fresh, y_fresh, []
        return
    X = X.tocsr() if scipy.sparse.issparse(X) else X
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    for _ in range(n_rounds):
        drawn = rng.integers(n_rows, size=n_rows)
        yield _safe_indexing(X, drawn), y if isinstance(y, str) else _safe_indexing(y, drawn), drawn


def _as_matrix(values: Any) -> Array:
    values = np.asarray(values, dtype=np.float64)
    return values.reshape(len(values), -1)
