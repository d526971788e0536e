"""The mean and centred scatter of a whole table in one pass, which most linear models need."""

from typing import Any

import numpy as np

from latently._core.devices import as_float64, namespace, to_host
from latently._core.moments import Moments


def block_moments(X: Any, weights: Any = None, y: Any = None) -> Moments:
    """One component's moments of the columns of `X`, then those of `y` (n, m), on any device.

    A cell that is not finite makes its column's moments not finite, without a warning.
    """
    xp = namespace(X)
    rows = as_float64(X) if y is None else xp.concat([as_float64(X), y], axis=1)
    total = float(rows.shape[0] if weights is None else xp.sum(weights))
    with np.errstate(all="ignore"):
        sums = xp.sum(rows, axis=0) if weights is None else weights @ rows
        mean = sums / total if total else sums
        centred = rows - mean if weights is None else (rows - mean) * xp.sqrt(weights)[:, None]
        scatter = centred.T @ centred
    return Moments(np.array([total]), to_host(mean)[None], to_host(scatter)[None])
