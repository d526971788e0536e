"""The variance floor, and telling a collapsed component from a sound one."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from latently._core.arrays import Array, everywhere
from latently._core.cached import cached_property
from latently._core.devices import beside, column_sums, namespace, to_host
from latently._core.moments import Moments
from latently._core.quadratic import has_gaps
from latently._core.table import Table
from latently._core.workers import Workers
from latently.distributions.gaussian.ellipsoids import heights, raised_to_floor
from latently.distributions.gaussian.forms import Form, GaussianParameters
from latently.distributions.scales import Scales

_RESTING = 2.0  # a variance within this factor of the floor rests on it
# Among another component's rows, a handful can lie in a thin sliver by chance, above the floor.
_HANDFUL, _THIN = 3, 1e-2


@dataclass(frozen=True)
class Floor:
    """Least variances (d,), and what is needed to tell when the data itself lies below them."""

    variances: Array
    constant: Array  # (d,): the columns that are flat by themselves
    covariance: Array | None = None  # of the others, to find those that are flat together

    @classmethod
    def measure(cls, form: Form, table: Table, sample: Array, scales: Scales) -> "Floor":
        """The floor for a table, of which `sample` has some rows."""
        constant = scales.constant
        if form.spherical:
            least = scales.floor[~constant].min() if not constant.all() else scales.floor.max()
            return cls(np.full(len(constant), least), constant & constant.all())
        if not form.dense:
            return cls(scales.floor, constant)
        floor = cls(scales.floor, constant, _covariance(_complete_moments(sample, constant)))
        if len(table) > len(sample) and floor.n_flat > constant.sum():
            # The sample may have missed the few rows that break the pattern.
            whole = Workers(1).fold(lambda b: _complete_moments(b.X, constant), table.blocks())
            return cls(scales.floor, constant, _covariance(whole))
        return floor

    @cached_property
    def n_flat(self) -> int:
        """Directions in which constant or collinear columns put every fit on the floor."""
        if self.covariance is None:
            return int(self.constant.sum())
        together = heights(self.covariance[None], self.variances[~self.constant]) < _RESTING
        return int(self.constant.sum() + together.sum())

    def apply(self, params: GaussianParameters) -> GaussianParameters:
        """The parameters, unchanged unless they lie below the floor."""
        form, covariances = params._form, params.covariances
        if not form.dense:
            least = self.variances[0] if form.spherical else self.variances
            if everywhere(covariances >= least):
                return params
            return replace(params, covariances=np.asarray(np.maximum(covariances, least)))
        with suppress(np.linalg.LinAlgError):
            if params.ellipsoids.clears(self.variances):
                return params
        raised = raised_to_floor(form.expand(covariances), self.variances)
        return replace(params, covariances=form.compact(raised))

    def has_collapsed(self, form: Form, params: GaussianParameters, sizes: Array) -> bool:
        """Whether a component rests on the floor, or is a sliver. `sizes` are in rows."""
        ellipsoids, occupied = params.ellipsoids, sizes > 1e-6
        if not ellipsoids.clears(self.variances):
            resting = (ellipsoids.heights(self.variances) < _RESTING).sum(axis=1)
            if (resting[occupied] > self.n_flat).any():
                return True
        least_rows = params.means.shape[1] + 1 if form.dense else 2
        few = occupied & (sizes < _HANDFUL * least_rows)
        if not few.any():
            return False
        distances = ellipsoids.measure(params.means, np.zeros(len(sizes)), 1.0).values
        np.fill_diagonal(distances, np.inf)
        amid_others = distances[:, occupied].min(axis=1) < (params.means.shape[1] ** 0.5 + 3) ** 2
        return bool((few & amid_others & (ellipsoids.thinness(sizes / sizes.sum()) < _THIN)).any())


def _complete_moments(X: Array, constant: Array) -> Moments:
    """Of the columns that vary, over the complete rows."""
    xp, varying = namespace(X), np.flatnonzero(~constant)
    rows = xp.take(X, beside(X, varying), axis=1) if constant.any() else X
    rows = rows[~np.isnan(rows).any(axis=1)] if has_gaps(rows) else rows
    count = rows.shape[0]
    mean = column_sums(rows) / max(count, 1)
    centred = rows - mean
    return Moments(
        np.full(1, float(count)), to_host(mean)[None], to_host(centred.T @ centred)[None]
    )


def _covariance(moments: Moments) -> Array | None:
    """If there are enough rows to tell."""
    count = moments.weight[0]
    return moments.scatter[0] / count if count > moments.mean.size > 1 else None
