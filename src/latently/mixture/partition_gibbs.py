"""A Markov chain over the partitions of a Dirichlet process mixture.

A sweep draws the weights and parameters of the occupied clusters and of some empty ones, and then
every row's cluster at once. That alone would take very long to divide or join large clusters, so
every few sweeps comes a split-merge move with the parameters integrated out (Jain and Neal, 2004).
Small tables also get scans of one row at a time, in which clusters open and close far more freely.
"""

import functools
import math
import operator
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.quadratic import has_gaps
from latently._core.table import row_spans
from latently.distributions.conjugate import ConjugateFamily
from latently.distributions.mixing import Mixed, memberships
from latently.distributions.mixing_gibbs import informative
from latently.distributions.priors import GammaPrior
from latently.inference.variates import draw_components, draw_probs
from latently.mixture.partition_scans import Scans

_UNBROKEN = 1e-3  # the share of the empty clusters' weight that the last of them stands for
_SWEEPS_A_MOVE, _WITH_SCANS = 2, 8  # scans bring splits and merges of their own
_LLOYD_STEPS, _LAUNCH_SWEEPS, _LAUNCH_KEPT = 2, 10, 7


class PartitionChain:
    """`features` are the rows as points; `concentration` is a number, or the prior on one."""

    def __init__(
        self,
        family: ConjugateFamily,
        X: Array,
        features: Array,
        concentration: float | GammaPrior,
        rng: np.random.Generator,
        scans: Scans | None = None,
    ) -> None:
        self._scans = scans
        self.family, self._X, self.features, self._rng = family, X, features, rng
        self._prior = concentration if isinstance(concentration, GammaPrior) else None
        self.alpha: Any = self._prior.mean() if self._prior else concentration
        self.labels, self.n_sweeps = np.zeros(len(X), np.intp), 0
        self._counted = informative(X)
        self._draws_gaps = not family._gaps_drop_out() and has_gaps(X)
        self._filled = X
        whole = family._typical(family._update(self._statistics(slice(None), self.labels, 1)))
        self.mixed = Mixed(np.ones(1), whole)
        self._fill_gaps()

    @property
    def n_clusters(self) -> int:
        return int(self.labels.max()) + 1

    def sweep(self) -> None:
        """Leaves in `mixed` the weights and parameters from which the new labels were drawn."""
        self.n_sweeps += 1
        if self.n_sweeps % (_WITH_SCANS if self._scans else _SWEEPS_A_MOVE) == 0:
            self.move()
        self.scan()
        self.reassign()

    def scan(self) -> None:
        """Reseat the rows one at a time, if they are few enough."""
        if self._scans:
            self._scans.run(self._filled, self.labels, self.alpha, self._rng)
            self._renumber()

    def reassign(self) -> None:
        """Draw the weights and parameters, and then every row's cluster."""
        rng, family, sizes = self._rng, self.family, np.bincount(self.labels)
        self._draw_concentration(len(sizes))
        shares = draw_probs(np.append(sizes, self.alpha), rng)
        weights = np.concatenate([shares[:-1], shares[-1] * self._break_stick()])
        spans = row_spans(len(self._X), len(weights) + family.n_columns)
        parts = (self._statistics(rows, self.labels[rows], len(weights)) for rows in spans)
        params = family.draw_parameters(functools.reduce(operator.add, parts), None, (), rng)
        self.mixed = mixed = Mixed(weights, params)
        for rows in spans:
            log_densities = family.log_density(params, self._X[rows])
            self.labels[rows] = draw_components(log_densities, mixed.log_weights, rng)
        self._fill_gaps()
        self._renumber()

    def _draw_concentration(self, n_clusters: int) -> None:
        """Given an auxiliary beta variable, it is a mix of two gammas (Escobar and West, 1995)."""
        if self._prior is not None:
            rng, n_rows = self._rng, len(self.labels)
            rate = self._prior.rate - math.log(rng.beta(self.alpha + 1, n_rows))
            shape = self._prior.shape + n_clusters - 1
            shape += rng.random() * (shape + n_rows * rate) < shape
            self.alpha = max(rng.standard_gamma(shape) / rate, 1e-300)

    def _break_stick(self) -> Array:
        """The shares of the empty clusters. Two rows all but never meet in the last."""
        n_breaks = math.ceil(-math.log(_UNBROKEN) / math.log1p(1 / self.alpha))
        left = np.exp(-np.cumsum(self._rng.standard_exponential(n_breaks)) / self.alpha)
        return np.concatenate([[1.0], left]) - np.concatenate([left, [0.0]])

    def _fill_gaps(self) -> None:
        if self._draws_gaps:
            filled = self.family._completed(self.mixed.components, self._X, self.labels, self._rng)
            self._filled = np.asfortranarray(filled)

    def _renumber(self) -> None:
        self.labels = (np.cumsum(np.bincount(self.labels) > 0) - 1)[self.labels]

    def _statistics(self, rows: Any, labels: Array, count: int) -> Any:
        shares = memberships(labels, self._counted[rows], count)
        return self.family.statistics(self._filled[rows], shares, None)

    # Splits and merges

    def move(self) -> None:
        """Propose a split or a merge. Small clusters are chosen as often as large ones."""
        rng, count = self._rng, self.n_clusters
        if rng.random() < 0.5:
            rows = np.flatnonzero(self.labels == rng.integers(count))
            if len(rows) > 1:
                self.split(*rng.choice(rows, 2, replace=False))
        elif count > 1:
            pair = rng.choice(count, 2, replace=False)
            self._try_merge(*(rng.choice(np.flatnonzero(self.labels == one)) for one in pair))

    def split(self, first: Any, second: Any, along: Any = slice(None), bonus: float = 0.0) -> None:
        """Propose to part two rows' cluster between them, beginning from the features `along`.

        A search may add a `bonus` to the log chance of accepting it.
        """
        rng, rows = self._rng, np.flatnonzero(self.labels == self.labels[first])
        odds = self._launch(rows, rows.searchsorted([first, second]), along)
        sides = (rng.choice(odds) > rng.logistic(size=len(rows))).astype(np.intp)
        margin = self._gain(rows, sides) + _choice_ratio(sides, self.n_clusters + 1) + bonus
        if margin - _log_chance(odds, sides) + rng.standard_exponential() > 0:
            self.labels[rows[sides == 1]] = self.n_clusters

    def _try_merge(self, first: Any, second: Any) -> None:
        rows, sides = self._pair(first, second)
        margin = self._rng.standard_exponential() - self._gain(rows, sides)
        margin -= _choice_ratio(sides, self.n_clusters)
        # The chance of the way back is at most 1, so most merges fail before it is needed.
        if margin > 0:
            odds = self._launch(rows, rows.searchsorted([first, second]), slice(None))
            if margin + _log_chance(odds, sides) > 0:
                self._merge(rows)

    def _pair(self, first: Any, second: Any) -> tuple[Array, Array]:
        """The rows of two rows' clusters, with 0 for those of the first and 1 for the others."""
        labels = self.labels
        rows = np.flatnonzero((labels == labels[first]) | (labels == labels[second]))
        return rows, (labels[rows] != labels[first]).astype(np.intp)

    def merge_if_better(self, first: Any, second: Any) -> None:
        """Join two rows' clusters if that raises the posterior. Only a search may do so."""
        rows, sides = self._pair(first, second)
        if sides.any() and self._gain(rows, sides) < 0:
            self._merge(rows)

    def _merge(self, rows: Array) -> None:
        self.labels[rows] = self.labels[rows[0]]
        self._renumber()

    def log_posterior(self) -> float:
        """Of the present partition, up to a constant."""
        sizes = np.bincount(self.labels).tolist()
        of_prior = len(sizes) * math.log(self.alpha) + sum(map(math.lgamma, sizes))
        return of_prior + self._log_evidence(np.arange(len(self.labels)), self.labels)

    def _launch(self, rows: Array, anchors: Array, along: Any) -> Array:
        """Some ways to split, as each row's log odds on the second anchor's side, (ways, rows).

        They come from Gibbs sweeps of these rows alone, which know nothing of their present labels.
        """
        family, points = self.family, self.features[rows][:, along]
        X, counted = np.asfortranarray(self._filled[rows]), self._counted[rows]
        centres = points[anchors]
        for _ in range(_LLOYD_STEPS):
            sides = ((points - centres.mean(axis=0)) @ (centres[1] - centres[0]) > 0).astype(
                np.intp
            )
            sides[anchors] = 0, 1
            centres = np.array([1 - sides, sides]) @ points / np.bincount(sides)[:, None]
        odds = np.empty((_LAUNCH_SWEEPS, len(rows)))
        for way, noise in zip(odds, self._rng.logistic(size=odds.shape), strict=True):
            statistics = family.statistics(X, memberships(sides, counted, 2), None)
            params = family.draw_parameters(statistics, None, (), self._rng)
            scores, n_second = np.maximum(family.log_density(params, X), -1e300), sides.sum()
            way[:] = scores[:, 1] - scores[:, 0] + math.log(n_second / (len(rows) - n_second))
            way[anchors] = -np.inf, np.inf
            sides = (way > noise).astype(np.intp)
        return odds[-_LAUNCH_KEPT:]

    def _gain(self, rows: Array, sides: Array) -> float:
        """The log posterior of these rows as two clusters, less that of them as one."""
        sizes = np.bincount(sides).tolist()
        of_prior = math.log(self.alpha) + sum(map(math.lgamma, sizes)) - math.lgamma(len(rows))
        apart, together = sides, 0 * sides
        if self.family.shared_names():  # then the other clusters have their say too
            others = self.labels + 2
            apart, together = others.copy(), others
            apart[rows], together[rows], rows = sides, 0, np.arange(len(others))
        return of_prior + self._log_evidence(rows, apart) - self._log_evidence(rows, together)

    def _log_evidence(self, rows: Array, labels: Array) -> float:
        """By Bayes' rule, p(X) = p(X | θ) p(θ) / p(θ | X) at any θ."""
        family = self.family
        posterior = family._update(self._statistics(rows, labels, int(labels.max()) + 1))
        point = family._typical(posterior)
        own = family.log_density(point, self._filled[rows])[np.arange(len(labels)), labels]
        fit = float(own @ self._counted[rows])
        return fit + family.log_prior(point) - family._log_conjugate(posterior, point)


def _choice_ratio(sides: Array, n_clusters: int) -> float:
    """The log chance of choosing two anchors to merge, less that of choosing them to split."""
    size, second = len(sides), int(sides.sum())
    return math.log(size * (size - 1) / (n_clusters * second * (size - second)))


def _log_chance(odds: Array, sides: Array) -> float:
    """Of proposing these sides, by any of the ways."""
    by_way = -np.logaddexp(0, odds * (1 - 2 * sides)).sum(axis=1)
    return float(np.logaddexp.reduce(by_way)) - math.log(len(odds))
