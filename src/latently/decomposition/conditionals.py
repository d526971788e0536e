"""A factor model's Gibbs sweep, on columns of about unit size.

Each column's loadings are N(0, Ω), and Ω is inverse Wishart. No direction is favoured, and the
loadings' size is learned: under any set size, wide data would stretch them to it. Each noise
variance v has density 1 / (1 + v)², and each mean is normal.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently.decomposition.factors import Factors
from latently.inference.normals import draw_normals, inverse_wishart_root, wishart_root

MEAN_SPREAD, LOADING_SCATTER = 10.0, 0.5


class State(NamedTuple):
    """The parameters, and Ω."""

    factors: Factors
    loading_cov: Array


class Data(NamedTuple):
    """Rows x = intercept * mean + z @ components + e, and `n_blank` more in which x is all zero.

    Any rotation of complete rows is such a set, so many of them shrink to about one a column.
    """

    complete: Array
    intercepts: Array  # of the complete rows; those of the blank ones are 0, and of the others 1
    n_blank: int
    gappy: Array


def draw_factors(factors: Factors, X: Array, rng: np.random.Generator) -> Array:
    """The factors (n, q) of rows that may have gaps, given their observed cells."""
    count, seen = len(factors.components), ~np.isnan(X)
    pulls = factors.components / factors.noise
    information = (pulls[:, None] * factors.components).reshape(count**2, -1)
    precisions = (seen @ information.T).reshape(-1, count, count) + np.eye(count)
    return draw_normals(precisions, np.where(seen, X - factors.mean, 0.0) @ pulls.T, rng)


def draw_gaps(factors: Factors, X: Array, latent: Array, rng: np.random.Generator) -> Array:
    """The missing cells, row by row, given the factors."""
    rows, columns = np.nonzero(np.isnan(X))
    means = factors.mean[columns] + np.vecdot(latent[rows], factors.components.T[columns])
    return rng.normal(means, np.sqrt(factors.noise[columns]))


@dataclass(frozen=True)
class Sweep:
    """A block that redraws every field of `Factors` that is not `held`.

    The `sharp` columns, which tie the factors to themselves, are also drawn free of the factors.
    No noise gets far under `floor`, even where the factors fit exactly.
    """

    data: Data
    shares_noise: bool
    held: Collection[str] = ()
    sharp: Sequence[int] = ()
    floor: float = 0.0

    def __call__(self, state: State, rng: np.random.Generator) -> State:
        factors, loading_cov = state
        rows, design = self._augmented(factors, rng)
        factors = self._regress(factors, loading_cov, rows, design, rng)
        if len(self.sharp):
            factors = self._free_columns(State(factors, loading_cov), design[len(rows) :, :-1], rng)
            design = self._augmented(factors, rng)[1]
        if "mean" not in self.held:
            factors, design = _recentred(factors, design, rng)
        if "components" in self.held:
            return State(factors, loading_cov)
        return _rescaled(factors, design[:, :-1], self._n_rows, rng)

    @cached_property
    def _n_rows(self) -> int:
        return len(self.data.complete) + self.data.n_blank + len(self.data.gappy)

    def _augmented(self, factors: Factors, rng: np.random.Generator) -> tuple[Array, Array]:
        """The rows without gaps, and [factors, intercept] for those and then for the others."""
        rows, intercepts, n_blank, gappy = self.data
        gain, covariance, _ = factors.given_complete
        shocks = rng.standard_normal((len(rows), len(covariance)))
        if n_blank:  # their factors matter only through their scatter
            shocks = np.vstack([shocks, wishart_root(n_blank, len(covariance), rng)])
            rows = np.vstack([rows, np.zeros(factors.components.shape)])
            intercepts = np.append(intercepts, np.zeros(len(covariance)))
        latent = (rows - np.outer(intercepts, factors.mean)) @ gain
        latent += shocks @ np.linalg.cholesky(covariance).T
        if len(gappy):
            latent = np.vstack([latent, draw_factors(factors, gappy, rng)])
        return rows, np.column_stack([latent, np.append(intercepts, np.ones(len(gappy)))])

    def _regress(
        self,
        factors: Factors,
        loading_cov: Array,
        rows: Array,
        design: Array,
        rng: np.random.Generator,
    ) -> Factors:
        """Each column's loadings, mean and noise, from its observed cells."""
        count, gappy = len(loading_cov), self.data.gappy
        cells, seen = np.vstack([rows, gappy]), ~np.isnan(gappy)
        weights, noise = np.vstack([factors.components, factors.mean]), factors.noise

        def errors() -> Array:
            return np.nan_to_num(cells - design @ weights, copy=False)

        free = np.flatnonzero(["components" not in self.held] * count + ["mean" not in self.held])
        if len(free):
            prior = np.diag(np.full(count + 1, MEAN_SPREAD**-2))
            prior[:count, :count] = np.linalg.inv(loading_cov)
            prior, inputs = prior[free[:, None], free], design[:, free]
            whole, partial = inputs[: len(rows)], inputs[len(rows) :]
            products = (partial[:, :, None] * partial[:, None]).reshape(-1, len(free) ** 2)
            grams = whole.T @ whole + (seen.T @ products).reshape(-1, *prior.shape)
            pulls = errors().T @ inputs / noise[:, None] - weights[free].T @ prior
            weights[free] += draw_normals(grams / noise[:, None, None] + prior, pulls, rng).T
        if "noise" not in self.held:
            counts = self._n_rows - (~seen).sum(axis=0)
            squares = (errors() ** 2).sum(axis=0) + self.floor * self._n_rows
            if self.shares_noise:
                noise, counts, squares = noise[0], counts.sum(), squares.sum()
            # The prior is a mixture of inverse gammas, whose strength is drawn first.
            strength = 2 * rng.gamma(2, noise / (1 + noise))
            noise = np.full(len(cells.T), (squares + strength) / rng.chisquare(2 + counts))
        return Factors(weights[:-1], weights[-1], noise)

    def _free_columns(self, state: State, latent: Array, rng: np.random.Generator) -> Factors:
        """Redraw each sharp column's loadings and noise, as a regression on the other columns.

        Its errors' variance is its noise plus what those leave in doubt of its factors.
        """
        (factors, loading_cov), (complete, intercepts, _, gappy) = state, self.data
        filled, prior = gappy.copy(), np.linalg.inv(loading_cov)
        filled[np.isnan(gappy)] = draw_gaps(factors, gappy, latent, rng)
        centred = np.vstack([complete - np.outer(intercepts, factors.mean), filled - factors.mean])
        components, noise = factors.components.copy(), factors.noise.copy()
        for j in self.sharp:
            pulls, own = components / noise, components[:, j]
            pulls[:, j] = 0.0
            doubt = np.linalg.inv(pulls @ components.T + np.eye(len(own)))
            guesses, cells = centred @ (pulls.T @ doubt), centred[:, j]
            if "components" not in self.held:  # new loadings, at the same variance of the errors
                total = noise[j] + own @ doubt @ own
                moved = draw_normals(
                    guesses.T @ guesses / total + prior, cells @ guesses / total, rng
                )
                rest = total - moved @ doubt @ moved
                if self._log_prior(rest) + rng.standard_exponential() > self._log_prior(noise[j]):
                    own[:], noise[j] = moved, rest
            errors = cells - guesses @ own
            noise[j] = self._slice(noise[j], float(own @ doubt @ own), float(errors @ errors), rng)
        return Factors(components, factors.mean, noise)

    def _log_prior(self, noise: float) -> float:
        if noise <= 0:
            return -math.inf
        return -2 * math.log1p(noise) - self.floor * self._n_rows / noise / 2

    def _slice(self, noise: float, doubt: float, squares: float, rng: np.random.Generator) -> float:
        """A slice-sampling step for the noise of errors whose variance is `doubt` more than it."""

        def height(share: float) -> float:  # of noise / (1 + noise)
            own = share / (1 - share)
            misfit = self._n_rows * math.log(own + doubt) + squares / (own + doubt)
            return self._log_prior(own) - misfit / 2 + 2 * math.log1p(own)

        here, low, high = noise / (1 + noise), 0.0, 1.0
        level = height(here) - rng.standard_exponential()
        while height(share := rng.uniform(low, high)) < level:
            low, high = (share, high) if share < here else (low, share)
        return share / (1 - share)


# Many columns pin the factors down, and the factors the parameters. Both moves below change the two
# together, and leave the fitted rows as they are.


def _recentred(factors: Factors, design: Array, rng: np.random.Generator) -> tuple[Factors, Array]:
    components, intercepts = factors.components / MEAN_SPREAD, design[:, -1]
    precision = intercepts @ intercepts * np.eye(len(components)) + components @ components.T
    pull = components @ factors.mean / MEAN_SPREAD - intercepts @ design[:, :-1]
    shift = draw_normals(precision, pull, rng)
    moved = design + np.outer(intercepts, np.append(shift, 0.0))
    return replace(factors, mean=factors.mean - shift @ factors.components), moved


def _rescaled(factors: Factors, latent: Array, n_rows: int, rng: np.random.Generator) -> State:
    """Draw Ω as the loadings' covariance, then as that of factors whose loadings are N(0, I)."""

    def symmetric_root(rows: Array, count: int) -> Array:
        scatter = rows.T @ rows + LOADING_SCATTER * np.eye(rows.shape[1])
        axes, spreads, _ = np.linalg.svd(
            inverse_wishart_root(len(scatter) + 1 + count, scatter, rng)
        )
        return axes * spreads @ axes.T

    before = symmetric_root(factors.components.T, len(factors.mean))
    after = symmetric_root(latent @ before, n_rows)
    components = after @ np.linalg.solve(before, factors.components)
    return State(replace(factors, components=components), after @ after)
