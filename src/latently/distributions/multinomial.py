"""The multinomial family."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import bdtr, gammaln, xlogy

from latently._core.arrays import Array, divide, log
from latently._core.cached import cached_property
from latently._core.checks import whole_number
from latently._core.quadratic import partial_gaps
from latently._core.table import Block, Table
from latently._core.workers import Workers
from latently.distributions.columnwise import weigh
from latently.distributions.conjugate import ConjugateFamily
from latently.distributions.counts import log_factorial, require_counts, row_log_factorials
from latently.distributions.priors import Dirichlet, likeliest_probs
from latently.distributions.scales import sample_rows
from latently.inference.domains import Domain, Simplex
from latently.inference.variates import draw_probs


@dataclass(frozen=True)
class MultinomialParameters:
    """The probability of each column, (K, d)."""

    probs: Array

    @cached_property
    def _logs(self) -> Array:
        return log(self.probs)


class _Counts(NamedTuple):
    """A block's rows, with each row's missing columns lumped into one."""

    seen: Array  # (n, d), with zeros in the gaps
    gaps: Array | None
    rest: Array  # (n, 1): the trials that fell in the gaps
    totals: Array  # (n, 1), of the cells that are seen

    def log_in_order(self, params: MultinomialParameters) -> Array:
        """The log-probability of any one order of the trials, (n, K)."""
        total = weigh(self.seen, params._logs)
        if self.gaps is not None:
            total += xlogy(self.rest, self.gaps @ params.probs.T)
        return total

    def log_orderings(self) -> Array:
        """The logarithm of the multinomial coefficient, (n, 1)."""
        parts = row_log_factorials(self.seen) + log_factorial(self.rest)
        return log_factorial(self.totals + self.rest) - parts


class Multinomial(ConjugateFamily):
    """Rows of counts, given their totals: x ~ Multinomial(sum(x), probs[k]).

    A row costs O(K d).

    Parameters
    ----------
    n_trials : int, optional
        The total of every row. Partly missing rows need it. Without it totals may differ, and
        draws and moments use the median total of the fitted rows.
    prior : Dirichlet or "weak", optional

    Attributes
    ----------
    probs_ : ndarray of shape (1, d)

    Examples
    --------
    >>> import latently as lt
    >>> lt.Multinomial().fit([[3, 1, 0], [2, 1, 3]]).probs_
    array([[0.5, 0.2, 0.3]])
    """

    parameter_type = MultinomialParameters
    prior_type = Dirichlet
    _takes_any_layout = True
    _is_discrete = True

    def __init__(
        self, n_trials: int | None = None, *, prior: Dirichlet | str | None = None
    ) -> None:
        self.n_trials = n_trials
        self.prior = prior

    def prepare(self, table: Table) -> Self:
        prepared = super().prepare(table)
        totals = sample_rows(table.without_weightless(), any_layout=True).sum(axis=1)
        totals = totals[~np.isnan(totals)]
        prepared._usual_total = self.n_trials or (int(np.median(totals)) if len(totals) else None)
        if (prior := self._given_prior(table)) is not None:
            prepared._prior = prior.sized(prepared.n_columns)
        return prepared

    def check(self, table: Table) -> None:
        may_have_gaps = require_counts(table, "Multinomial needs whole counts from 0 up")
        if self.n_trials is not None:
            whole_number("n_trials", self.n_trials)
            Workers(1).map(self._check_totals, table.blocks(any_layout=True))
        elif may_have_gaps:
            table.refuse_cells(partial_gaps, "a partly missing row needs its total. Give n_trials")

    def _check_totals(self, block: Block) -> None:
        counts, is_whole = self._read_block(block.X), ~np.isnan(block.X).any(axis=1)
        wrong = (counts.rest[:, 0] < 0) | (counts.rest[:, 0] > 0) & is_whole
        if wrong.any():
            row = int(np.argmax(wrong))
            raise ValueError(
                f"Row {block.rows.start + row} has {counts.seen[row].sum():g} trials, "
                f"but n_trials is {self.n_trials}."
            )

    def domains(self, *components: int) -> dict[str, Domain]:
        return {"probs": Simplex((*components, self.n_columns))}

    def _read_block(self, X: Array) -> _Counts:
        ones, gaps = np.ones((X.shape[1], 1)), None
        if np.isnan(totals := X @ ones).any():
            X = np.where(gaps := np.isnan(X), 0.0, X)
            totals = X @ ones
        return _Counts(X, gaps, (self.n_trials or totals) - totals, totals)

    def log_density(self, params: MultinomialParameters, X: Array) -> Array:
        counts = self._read_block(X)
        return counts.log_in_order(params) + counts.log_orderings()

    def _log_odds(self, params: MultinomialParameters, X: Array) -> Array:
        return self._read_block(X).log_in_order(params)

    def statistics(self, X: Array, weights: Array, params: MultinomialParameters | None) -> Array:
        """Expected counts, (K, d)."""
        if not np.isnan(sums := weights.T @ X).any():
            return sums
        counts, informative = self._read_block(X), partial_gaps(X)
        probs = np.ones_like(sums) if params is None else params.probs
        unseen = divide(weights * counts.rest, informative @ probs.T).T @ informative
        return weights.T @ counts.seen + probs * unseen

    def estimate(
        self, statistics: Array, current: MultinomialParameters | None, fixed: Collection[str]
    ) -> MultinomialParameters:
        kept = 1 / self.n_columns if current is None else current.probs
        return MultinomialParameters(likeliest_probs(statistics, self._prior, kept))

    def features(self, X: Array, weights: Array) -> Array:
        seen = self._read_block(X).seen
        roots = np.sqrt(divide(seen, seen.sum(axis=1, keepdims=True)))
        centred = roots - weights @ roots / weights.sum()
        return centred * divide(1.0, np.sqrt((centred**2).mean()))

    def _precisions(self, X: Array) -> Array:
        return np.nansum(X, axis=1, keepdims=True)

    def _n_trials(self) -> int:
        if self._usual_total is None:
            raise ValueError("This needs the total of a row. Give Multinomial its n_trials.")
        return self._usual_total

    def draw(
        self, params: MultinomialParameters, components: Array, rng: np.random.Generator
    ) -> Array:
        return rng.multinomial(self._n_trials(), params.probs[components])

    def moments(self, params: MultinomialParameters | None = None) -> tuple[Array, Array]:
        family, params = self._own(params)
        means = family._n_trials() * params.probs
        return means, means * (1 - params.probs)

    def cdf(self, params: MultinomialParameters, X: Array) -> Array:
        counts = np.floor(np.clip(X[:, None], 0, self._n_trials()))
        return np.where(X[:, None] < 0, 0.0, bdtr(counts, self._n_trials(), params.probs))

    def conditional_moments(self, params: MultinomialParameters, X: Array) -> tuple[Array, Array]:
        if self.n_trials is None:
            raise ValueError("To impute a row, Multinomial needs its total. Give n_trials.")
        gaps = np.isnan(X)
        rows, columns = np.nonzero(gaps)
        shares = np.minimum(divide(params.probs.T[columns], (gaps @ params.probs.T)[rows]), 1.0)
        means = self._read_block(X).rest[rows] * shares
        return means, means * (1 - shares)

    def natural_parameters(self, params: MultinomialParameters | None = None) -> tuple[Array]:
        """The log-probabilities, which go with the counts."""
        return (log(self._own(params)[1].probs),)

    def log_normalizer(self, params: MultinomialParameters | None = None) -> Array:
        """Zeros (K,), since the natural parameters are normalised."""
        return np.zeros(len(self._own(params)[1].probs))

    def _check_conjugate(self, table: Table) -> None:
        table.refuse_cells(
            partial_gaps, "the posterior then has no closed form. Use fit for the MAP"
        )

    def draw_parameters(
        self, statistics: Array, current: Any, fixed: Collection[str], rng: np.random.Generator
    ) -> MultinomialParameters:
        return MultinomialParameters(draw_probs(self._update(statistics).concentration, rng))

    def draw_gaps(
        self, params: MultinomialParameters, X: Array, components: Array, rng: np.random.Generator
    ) -> Array:
        counts, gaps = self._read_block(X), np.isnan(X)
        rest = np.where(gaps.all(axis=1), self._usual_total or 0, counts.rest[:, 0])
        probs = params.probs[components] * gaps
        shares = divide(probs, probs.sum(axis=1, keepdims=True))
        return counts.seen + rng.multinomial(rest.astype(np.int64), shares)

    def _gaps_drop_out(self) -> bool:
        return self.n_trials is None  # without it, only whole rows can be missing

    def _log_priors(self, params: MultinomialParameters) -> Array:
        return self._prior.log_densities(params.probs)

    def _update(self, statistics: Array) -> Dirichlet:
        return self._prior.updated(statistics)

    def _typical(self, posterior: Dirichlet) -> MultinomialParameters:
        return MultinomialParameters(posterior.mean())

    def _log_conjugate(self, distribution: Dirichlet, params: MultinomialParameters) -> float:
        return distribution.log_density(params.probs)

    def _log_predictive(self, posterior: Dirichlet, X: Array) -> Array:
        counts, alpha = self._read_block(X), posterior.concentration[0]  # Dirichlet-multinomial
        rest = counts.rest[:, 0]
        lumped = np.where(rest > 0, np.isnan(X) @ alpha, 1.0)
        rising = (gammaln(alpha + counts.seen) - gammaln(alpha)).sum(axis=1)
        rising += gammaln(lumped + rest) - gammaln(lumped)
        whole = gammaln(alpha.sum() + counts.seen.sum(axis=1) + rest) - gammaln(alpha.sum())
        return counts.log_orderings()[:, 0] + rising - whole

    def _draw_predictive(self, posterior: Dirichlet, count: int, rng: np.random.Generator) -> Array:
        return rng.multinomial(self._n_trials(), rng.dirichlet(posterior.concentration[0], count))
