"""The maximum-likelihood fit from which a sampler takes its checks, its scales and its start."""

import warnings
from typing import Any

from sklearn.base import clone

from latently._core.errors import ConvergenceWarning
from latently._core.partitioned.partitions import is_partitioned


def first_fit(model: Any, X: Any, **arguments: Any) -> Any:
    """A fitted copy of the model, which reads all its rows into memory. It need not converge."""
    if is_partitioned(X):
        raise TypeError("sample_posterior needs all the rows in memory, not in partitions.")
    fit = clone(model).set_params(verbose=False)
    fit._fits_partitions = False  # or a large memory map would be read as a stream
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return fit.fit(X, **arguments)
