"""A prior precision for each feature, by the evidence. Ratios are as in `evidence`.

With a free ratio for each feature, the evidence keeps those that fit the noise by chance and drops
the weak ones that matter, and both make the bands too narrow. So a coefficient's prior variance is
a part that all share, plus a part of its own, and each part must add a price to the log evidence.
The rows that picked the features also flatter the fit, for which the noise makes up.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently._core.progress import Report
from latently._core.roots import column_squares
from latently.linear.evidence import Evidence, Optimum, shared_prior
from latently.linear.factors import triangle

_RAMP = 10  # sweeps
_FEW_ROWS, _MANY_ROWS = 2, 10  # a feature
_UNEXPLAINED = 1.5  # times the residual variance
_DOUBT = 3  # rows, whose loss gives normal bands the cover of those of an unknown noise
_PRUNED = 1e8  # a prior this much more precise than the data holds its coefficient at zero
_RESOLVED = 1e-12  # as a share of the numbers that a difference is taken of


class Conditional(NamedTuple):
    """The posterior under given ratios. Its covariance is root @ root.T / noise precision."""

    mean: Array
    root: Array
    misfit: float
    log_volume: float


def condition(A: Array, z: Array, ratios: Array) -> Conditional:
    """The posterior of b in z = A b + noise, where the priors act as further rows."""
    size = len(ratios)
    rows = np.zeros((len(A) + size + 1, size + 1))
    rows[: len(A), :size], rows[: len(A), size] = A, z
    rows[len(A) : -1].flat[:: size + 2] = np.sqrt(ratios)
    upper = triangle(rows)
    root = lapack.dtrtri(upper[:size, :size])[0] if size else np.empty((0, 0))
    log_volume = np.log(upper.diagonal()[:size] ** 2 / ratios).sum()
    return Conditional(root @ upper[:size, size], root, upper.item(-1) ** 2, log_volume)


def own_priors(
    evidence: Evidence, A: Array, z: Array, max_iter: int, tol: float, report: Report
) -> tuple[Optimum, Conditional]:
    """A ratio for each of A's unit columns, infinite if needless, and the others' posterior."""
    size, n_rows = A.shape[1], evidence.n_rows
    # Prior odds of one in `size`, and a little for a tuned ratio. Two rows could never pay that.
    price = math.log(size) + 0.5 if size and n_rows > 2 else 0.0
    search = _Search(evidence, _Rows(A, z), price, max_iter, tol, report)
    is_crowded = bool(price) and n_rows < _FEW_ROWS * size
    best = search.climb(np.full(size, max(size / 10, 1) / max(n_rows, 1)), _RAMP * is_crowded)
    if is_crowded:  # the way down from all may end in a fit of the noise
        best = max(best, search.climb(np.full(size, np.inf)), key=lambda peak: peak.worth)
    if price and not is_crowded and _leaves_too_much(evidence, size, best.optimum):
        # Columns that tell only together, as by their difference, must all start free.
        best = max(best, search.climb(np.full(size, 1 / _PRUNED)), key=lambda peak: peak.worth)
    if price and n_rows <= size and np.isinf(best.optimum.ratio).all():
        # So few rows cannot tell weak features from noise, and so cannot rule them all out.
        best = replace(search, shared_price=-np.inf).climb(best.own)
    is_ample = n_rows >= _MANY_ROWS * size
    if price and is_ample and np.isinf(best.optimum.ratio).any():
        best = replace(search, price=0.0).climb(best.own)  # chance fits now cost next to nothing
    optimum, is_kept = best.optimum, np.isfinite(best.optimum.ratio)
    posterior = condition(A[:, is_kept], z, optimum.ratio[is_kept])
    if price and not is_ample and evidence.beliefs.noise is None:
        spent = _DOUBT + np.count_nonzero(best.own < np.inf) * math.log(size) / 2
        noise = optimum.noise_precision / (1 + spent / (n_rows + 2 * evidence.beliefs.noise_shape))
        value = evidence.log(noise, posterior.misfit, posterior.log_volume)
        optimum = optimum._replace(noise_precision=noise, log_evidence=value)
    return optimum, posterior


def _leaves_too_much(evidence: Evidence, size: int, optimum: Optimum) -> bool:
    """Whether the fit's noise is far above what least squares on all the columns would leave."""
    spare = evidence.n_rows - size
    return bool(evidence.residual * optimum.noise_precision < spare / _UNEXPLAINED)


class _Peak(NamedTuple):
    optimum: Optimum
    own: Array  # the ratios of the features' own parts
    worth: float  # the log evidence, less the prices


@dataclass(frozen=True)
class _Rows:
    """z = A b + noise, after other terms have been integrated out. A is square or wide."""

    A: Array
    z: Array
    log_volume: float = 0.0

    def absorbing(self, columns: Array) -> "_Rows":
        """With the noise white again, after it has taken in `columns` @ N(0, I)."""
        height, count = columns.shape
        rows = np.zeros((height + count, count + self.A.shape[1] + 1))
        rows[:height, :count], rows[:height, count:-1], rows[:height, -1] = columns, self.A, self.z
        np.fill_diagonal(rows[height:], 1.0)
        upper = triangle(rows)
        log_volume = self.log_volume + 2 * np.log(abs(upper.diagonal()[:count])).sum()
        return _Rows(upper[count:, count:-1], upper[count:, -1], log_volume)

    def sharing(self, ratio: float) -> "_Rows":
        """`absorbing` A / √ratio, which only shrinks the rows along A's principal axes."""
        values, A, z = self._on_axes
        kept = 1 / np.hypot(1, values / math.sqrt(ratio))
        return _Rows(kept[:, None] * A, kept * z, self.log_volume - 2 * np.log(kept).sum())

    @cached_property
    def _on_axes(self) -> tuple[Array, Array, Array]:
        left, values, _ = np.linalg.svd(self.A, full_matrices=False)
        return values, left.T @ self.A, self.z @ left


@dataclass(frozen=True)
class _Search:
    """Each ratio in turn moves to its best given the others. `price` is that of an own part."""

    evidence: Evidence
    plain: _Rows
    price: float
    max_iter: int
    tol: float
    report: Report
    shared_price: float = 1.0  # that of a tuned number, which features that are noise seldom pay

    def climb(self, own: Array, n_ramp: int = 0) -> _Peak:
        """The price rises over `n_ramp` sweeps, so that the first to go are those least missed."""
        plain = rows = self.plain
        evidence, shared, last, n_iter = self.evidence, np.inf, -np.inf, 0
        judged = np.ones(len(own), dtype=bool)  # a shared part is wanted only as features drop out
        while True:
            kept = np.isfinite(own)
            is_due = self.price and (n_iter >= max(n_ramp, 1) or not kept.any())
            has_changed = (judged & ~kept).any() or (shared < np.inf and kept.any())
            if is_due and has_changed:
                judged = kept
                shared = self._shared_ratio(plain.absorbing(plain.A[:, kept] / np.sqrt(own[kept])))
                rows = plain.sharing(shared) if shared < np.inf else plain
            if n_iter >= _RAMP and kept.any():  # one at a time, they creep where noise vanishes
                own *= _common_ratio(evidence, rows.A[:, kept] / np.sqrt(own[kept]), rows.z).ratio
            posterior = condition(rows.A[:, kept], rows.z, own[kept])
            noise = evidence.noise_precision(posterior.misfit)
            value = evidence.log(noise, posterior.misfit, posterior.log_volume + rows.log_volume)
            self.report(value)
            is_settled = n_iter > n_ramp and abs(value - last) <= self.tol
            converged = bool(is_settled or not evidence.n_rows)
            if converged or n_iter == self.max_iter:
                optimum = Optimum(noise, 1 / (1 / own + 1 / shared), value, n_iter, converged)
                paid = self.price * kept.sum() + (self.shared_price if shared < np.inf else 0.0)
                return _Peak(optimum, own, value - paid)
            price = self.price * min((n_iter + 1) / max(n_ramp, 1), 1)
            if _readmit(evidence, rows, posterior, price, own):
                kept = np.isfinite(own)
                posterior = condition(rows.A[:, kept], rows.z, own[kept])
            own[kept] = _sweep(evidence, posterior, price, own[kept])
            last, n_iter = value, n_iter + 1

    def _shared_ratio(self, rows: _Rows) -> float:
        best = _common_ratio(self.evidence, rows.A, rows.z)
        without = self.evidence.at_best_noise(rows.z @ rows.z, 0.0)
        return best.ratio if best.log_evidence - without > self.shared_price else np.inf


def _common_ratio(evidence: Evidence, A: Array, z: Array) -> Optimum:
    """The best one for all these columns."""
    left, values, _ = np.linalg.svd(A, full_matrices=False)
    rank = int(np.count_nonzero(values > _RESOLVED * values[0]))
    targets = z @ left[:, :rank]
    rest = evidence._replace(
        residual=evidence.residual + np.square(z - left[:, :rank] @ targets).sum()
    )
    return shared_prior(rest, values[:rank], targets, is_saturated=rank > evidence.n_rows - 1)


def _best_odds(
    evidence: Evidence, with_it: float, without: float, explained: float, price: float
) -> float:
    """A feature's best prior variance over that of its estimate, or 0 if it cannot pay the price.

    It takes the misfits with the feature and without, and what a free coefficient would explain.
    """
    odds = evidence.noise_precision(with_it) * explained - 1
    if not odds > 1 / _PRUNED:
        return 0.0
    if price:  # judged at each side's own best noise, which few rows let differ widely
        left = abs(without - explained) + explained / (1 + odds)
        gain = evidence.at_best_noise(left, math.log1p(odds)) - evidence.at_best_noise(without, 0.0)
        return odds if gain >= price else 0.0
    return odds


def _readmit(
    evidence: Evidence, rows: _Rows, posterior: Conditional, price: float, ratios: Array
) -> bool:
    """Give the dropped features that are missed a finite ratio, and say if there are any."""
    if not len(dropped := np.isinf(ratios).nonzero()[0]):
        return False
    inside, outside = rows.A[:, np.isfinite(ratios)], rows.A[:, dropped]
    squares = column_squares(outside)
    precisions = squares - column_squares((inside @ posterior.root).T @ outside)
    explained = ((rows.z - inside @ posterior.mean) @ outside) ** 2 / precisions
    misfit, is_resolved = posterior.misfit, precisions > _RESOLVED * squares
    missed = [
        j
        for j, own in enumerate(explained.tolist())
        if is_resolved[j] and _best_odds(evidence, max(misfit - own, 0.0), misfit, own, price)
    ]
    ratios[dropped[missed]] = precisions[missed] * _PRUNED
    return bool(missed)


def _sweep(evidence: Evidence, posterior: Conditional, price: float, ratios: Array) -> Array:
    """Update each ratio, and the posterior with it by a change of rank one."""
    # The covariance, with the mean as a last column, so that one update serves both.
    both = np.vstack([posterior.root @ posterior.root.T, posterior.mean]).T
    misfit = posterior.misfit
    for j, ratio in enumerate(ratios.tolist()):
        mean, variance = both.item(j, -1), both.item(j, j)
        # What the data says of this coefficient, with its own prior taken away.
        precision = 1 / variance - ratio if variance else 0.0
        if not precision > _RESOLVED * ratio:
            ratios[j] = np.inf
            continue
        pull = mean / variance
        explained = pull * pull / precision
        odds = _best_odds(evidence, misfit, misfit + mean * pull, explained, price)
        misfit = max(misfit + explained * (1 / (1 + odds) - ratio * variance), 0.0)
        ratios[j] = precision / odds if odds else np.inf
        change, row = odds / (1 + odds) / precision / variance - 1, both[j].copy()
        blas.dger(change / variance, row[:-1], row, a=both, overwrite_a=True)
    return ratios
