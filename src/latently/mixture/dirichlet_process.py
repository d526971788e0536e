"""The Dirichlet process mixture."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import clone

from latently._core import containers
from latently._core.arrays import Array, Seed
from latently._core.cached import cached_property
from latently._core.checks import fits_in_memory
from latently._core.columns import Columns
from latently._core.estimator import TableEstimator
from latently._core.schema import Schema
from latently._core.table import Table
from latently.distributions.conjugate import ConjugateFamily
from latently.distributions.family import Family
from latently.distributions.mixing import Mixing
from latently.distributions.mixing_posterior import counted_rows
from latently.distributions.priors import GammaPrior
from latently.inference.chains import N_CHAINS, N_DRAWS, Schedule
from latently.inference.posterior import Posterior
from latently.mixture import partition_summary
from latently.mixture.base_measure import base_measure
from latently.mixture.mixture import Mixture
from latently.mixture.partition_draws import (
    ADVICE,
    draw_partitions,
    is_precise,
    read_concentration,
)

_UNTIED = {"tied": "full", "tied_spherical": "spherical"}


class DirichletProcessMixture(TableEstimator):
    """A mixture whose number of clusters is inferred, by sampling.

        G ~ DP(concentration, prior),    θ[i] ~ G,    x[i] ~ p(x | θ[i])

    Scores, `impute` and `sample` average over the posterior. `predict` uses one summary
    clustering. On many rows, a sweep costs a few steps of EM with as many components as clusters.

    Parameters
    ----------
    family : Family, optional
        A conjugate one. By default, chosen from the columns as in `Mixture`.
    concentration : float or GammaPrior, optional
        How readily new clusters open. By default it is inferred, under `GammaPrior(1, 1)`.
    prior : a prior, optional
        On each cluster's parameters. By default the weak one.
    categorical, numeric, ignore, handle_unknown
        As in `Mixture`.
    n_draws, n_chains, n_warmup, thin, random_state, n_jobs, verbose
        As in `gibbs`.

    Attributes
    ----------
    labels_ : ndarray of shape (n,)
        The summary clustering, by falling size.
    n_clusters_ : int
    weights_ : ndarray of shape (n_clusters_,)
        The summary's shares. The family's parameters stand beside it, as in `Mixture`.
    n_clusters_probs_ : ndarray
        The posterior probability of each number of clusters, from 0. It counts stray rows too.
    draws_, posterior_
        Of `n_clusters`, `concentration` and `largest_share`: as a dict, and as a `Posterior`.
    mixtures_ : list of dict
        Up to 400 draws of all the weights and parameters.
    converged_ : bool
        Whether the chains mixed, or at least fix each of `n_clusters_probs_` to about 0.05.

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> x = np.random.default_rng(0).normal(size=180) + np.repeat([0, 10, 20], [80, 60, 40])
    >>> model = lt.DirichletProcessMixture(concentration=0.1, n_draws=200, random_state=0).fit(x)
    >>> model.n_clusters_, model.means_.round().ravel().tolist()
    (3, [0.0, 10.0, 20.0])
    >>> model.co_clustering([[0], [1], [20]]).round(1)
    array([[1., 1., 0.],
           [1., 1., 0.],
           [0., 0., 1.]])
    """

    def __init__(
        self,
        family: Family | None = None,
        *,
        concentration: float | GammaPrior | None = None,
        prior: Any = None,
        categorical: Sequence[Hashable] | None = None,
        numeric: Sequence[Hashable] | None = None,
        ignore: Sequence[Hashable] | None = None,
        handle_unknown: Literal["error", "missing"] = "error",
        n_draws: int = N_DRAWS,
        n_chains: int = N_CHAINS,
        n_warmup: int | None = None,
        thin: int = 1,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.family = family
        self.concentration = concentration
        self.prior = prior
        self.categorical = categorical
        self.numeric = numeric
        self.ignore = ignore
        self.handle_unknown = handle_unknown
        self.n_draws = n_draws
        self.n_chains = n_chains
        self.n_warmup = n_warmup
        self.thin = thin
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Sample the posterior, and summarise it. Weights must be whole numbers."""
        schedule = Schedule.of(self, self.n_draws, self.n_chains, self.n_warmup, self.thin, None)
        family, prepared, rows = self._prepare(X, sample_weight, schedule.rng)
        draws, mixtures = draw_partitions(prepared, rows, self.concentration, schedule, False)
        converged = is_precise(draws) or Posterior(draws).checked(ADVICE).converged
        mixing = Mixing(prepared, 1)
        values = mixing.export(partition_summary.summarise(prepared, mixtures, rows, schedule.rng))
        summary, counts = self._mixture(family, rows.schema, values), draws["n_clusters"].ravel()
        fitted = {f"{name}_": value for name, value in values.items()} | {
            "labels_": summary.predict(X),
            "n_clusters_": len(values["weights"]),
            "n_clusters_probs_": np.bincount(counts) / len(counts),
            "draws_": draws,
            "mixtures_": [mixing.export(mixed) for mixed in mixtures],
            "converged_": converged,
            "family_": family,
        }
        self.__dict__.pop("_predictive", None)
        self._publish(rows.schema, fitted)
        return self

    def sample_posterior(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        n_draws: int | None = None,
        n_chains: int | None = None,
        n_warmup: int | None = None,
        thin: int | None = None,
        keep_latent: bool = False,
        random_state: Seed = None,
    ) -> Posterior:
        """Draws of `n_clusters`, `concentration` and `largest_share`, with no fit.

        The arguments default to the settings. `keep_latent` adds each row's cluster as `labels`,
        numbered in each draw by falling size.
        """
        given = {"n_draws": n_draws, "n_chains": n_chains, "n_warmup": n_warmup, "thin": thin}
        sizes: Any = {name: getattr(self, name) if v is None else v for name, v in given.items()}
        schedule = Schedule.of(self, **sizes, random_state=random_state)
        if keep_latent and sample_weight is not None:
            raise ValueError("keep_latent needs rows without weights. Repeat the rows instead.")
        family, prepared, rows = self._prepare(X, sample_weight, schedule.rng)
        draws, mixtures = draw_partitions(prepared, rows, self.concentration, schedule, keep_latent)
        models = [Mixing(prepared, 1).export(mixed) for mixed in mixtures]
        simulate = functools.partial(_new_rows, clone(self), family, rows.schema, models, len(rows))
        return Posterior(draws, latent=("labels",), simulate=simulate).checked(ADVICE)

    def _prepare(
        self, X: Any, sample_weight: Any, rng: np.random.Generator
    ) -> tuple[Family, ConjugateFamily, Table]:
        """The family as chosen, the same under its prior and prepared, and the rows."""
        read_concentration(self.concentration)
        reader, columns = self._blank_mixture(), Columns(X)
        names = reader._modelled_columns(columns)
        family = reader._choose_family(columns, names)
        table = reader._read_for_fit(family, columns, names, sample_weight)
        with_prior = family if self.prior is None else family.with_prior(self.prior)
        if with_prior is None:
            raise ValueError(f"prior must be one that {family} takes; got {self.prior!r}.")
        rows = counted_rows(table, None, True)[0]
        return family, base_measure(with_prior._with_some_prior().prepare(rows), rows, rng), rows

    def _blank_mixture(self) -> Mixture:
        shared = "family", "categorical", "numeric", "ignore", "handle_unknown", "n_jobs"
        return _Drawn(**{name: getattr(self, name) for name in shared})

    def _mixture(self, family: Family, schema: Schema, values: Mapping[str, Any]) -> Mixture:
        """A ready mixture of these columns."""
        count, model = len(values["weights"]), self._blank_mixture()
        mixing = Mixing(family.prepare(Table.empty(schema)), count)
        model._install(schema, mixing, mixing.assemble(values), (), {})
        model.n_components, model.family_, model.component_labels_ = count, family, np.arange(count)
        return model

    @property
    def _summary(self) -> Mixture:
        self._require_fit()
        values = {name: getattr(self, f"{name}_") for name in self.mixtures_[0]}
        return self._mixture(self.family_, self._schema, values)

    @cached_property
    def _predictive(self) -> Mixture:
        """The average of the drawn mixtures, which is the posterior predictive."""
        self._require_fit()
        values = partition_summary.pool(self._summary._mixing.family, self.mixtures_)
        settings = self.family_.get_params().items()
        untied = {n: _UNTIED.get(v, v) for n, v in settings if n.endswith("covariance_type")}
        return self._mixture(clone(self.family_).set_params(**untied), self._schema, values)

    def __getstate__(self) -> dict[str, Any]:
        return {name: v for name, v in super().__getstate__().items() if name != "_predictive"}

    @property
    def posterior_(self) -> Posterior:
        self._require_fit()
        given = clone(self), self.family_, self._schema, self.mixtures_, len(self.labels_)
        return Posterior(self.draws_, simulate=functools.partial(_new_rows, *given))

    def predict(self, X: Any) -> Array:
        """Each row's likeliest cluster of the summary, (n,)."""
        return self._summary.predict(X)

    def predict_proba(self, X: Any) -> Array:
        """Each row's probability of each cluster of the summary, (n, n_clusters_)."""
        return self._summary.predict_proba(X)

    def fit_predict(self, X: Any, y: None = None, sample_weight: Any = None) -> Array:
        """`fit`, then `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def co_clustering(self, X: Any) -> Array:
        """The posterior probability that two rows share a cluster, (n, n), for old rows or new."""
        table = self._summary._read_new(Columns(X))
        what = f"The co-clustering of {len(table):,} rows"
        fits_in_memory(2 * len(table) ** 2, what, "Ask for fewer rows.")
        return self._co_clustering(table.read())

    def _co_clustering(self, rows: Array) -> Array:
        mixing = self._summary._mixing
        mixtures = [mixing.assemble(values) for values in self.mixtures_]
        return partition_summary.co_clustering(mixing.family, mixtures, rows)

    def score_samples(self, X: Any) -> Array:
        """The log posterior predictive density of each row's observed cells, (n,)."""
        return self._predictive.score_samples(X)

    def log_likelihood(self, X: Any, sample_weight: Any = None) -> float:
        """The total of `score_samples`."""
        return self._predictive.log_likelihood(X, sample_weight)

    def score(self, X: Any, y: None = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples`."""
        return self._predictive.score(X, sample_weight=sample_weight)

    def impute(self, X: Any, return_std: bool = False) -> Any:
        """Fill each missing cell as `Mixture.impute` does, with the parameters integrated out."""
        return self._predictive.impute(X, return_std)

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> tuple[Any, Array]:
        """Draw rows from the posterior predictive, each with its likeliest cluster."""
        rows = self._predictive._draw(n_samples, self._rng(random_state))[0]
        own, summary = self._summary._current()
        blocks = Table(self._schema, rows.astype(np.float64)).blocks(own.n_components)
        shares = (own.posterior(summary, block).responsibilities for block in blocks)
        clusters = np.concatenate([part.argmax(axis=1) for part in shares])
        return containers.new_rows(self._schema, rows), clusters

    def summary(self) -> str:
        """A readable table of the summary's clusters, and the posterior of their number."""
        table, probs = self._summary.summary(), self.n_clusters_probs_
        shown = (f"{count}: {probs[count]:.0%}" for count in np.flatnonzero(probs >= 0.005))
        verdict = "" if self.converged_ else "\nThe chains have not mixed."
        return f"{table}\nClusters, stray rows included: {', '.join(shown)}{verdict}"


class _Drawn(Mixture):
    """A mixture that a Dirichlet process reads rows with, and whose errors go by its name."""


_Drawn.__name__ = DirichletProcessMixture.__name__


def _new_rows(
    model: DirichletProcessMixture,
    family: Family,
    schema: Schema,
    mixtures: Sequence[Mapping[str, Any]],
    usual: int,
    values: Mapping[str, Any],
    rng: np.random.Generator,
    n_samples: int | None = None,
) -> Any:
    """A new data set. Only some draws keep their whole mixture, so it comes from one of those."""
    mixture = model._mixture(family, schema, mixtures[int(rng.integers(len(mixtures)))])
    return mixture.sample(usual if n_samples is None else n_samples, rng)[0]
