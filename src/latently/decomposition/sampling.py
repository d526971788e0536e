"""A factor model's posterior, by Gibbs sampling."""

import copy
import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from latently._core.arrays import Array, Seed
from latently._core.checks import fits_in_memory
from latently._core.table import Table
from latently._core.workers import Workers
from latently.decomposition.conditionals import Data, State, Sweep, draw_factors, draw_gaps
from latently.decomposition.factors import LEAST_UNIQUENESS, Factors
from latently.decomposition.learning import Rows, shared_noise_scales
from latently.decomposition.parameters import Parameters
from latently.decomposition.rotation import rotation_matrix
from latently.inference.chains import N_CHAINS, N_DRAWS, Schedule
from latently.inference.first_fit import first_fit
from latently.inference.gibbs import Sweeps
from latently.inference.posterior import Posterior
from latently.inference.settings import held_values, named_values

_SHARP, _MOST_SHARP = 0.9, 12  # a share of noise, below which a column counts; and how many may


class SampledFactors:
    """Adds `sample_posterior`."""

    def sample_posterior(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        n_draws: int = N_DRAWS,
        n_chains: int = N_CHAINS,
        n_warmup: int | None = None,
        thin: int = 1,
        keep_latent: bool = False,
        random_state: Seed = None,
    ) -> Posterior:
        """Draws of `components`, `mean` and `noise_variance`. It needs no fit.

        The likelihood cannot tell rotations of the factors apart, so each draw is turned to lie
        closest to what `fit` reports. The priors are weak, and scaled to the columns. Complete rows
        are read once, and a row with gaps costs O(d q²) in each sweep.

        Parameters
        ----------
        X : array or frame
            Any cell may be missing.
        sample_weight : array of whole numbers, optional
            How many times each row was seen.
        n_draws, n_chains, n_warmup, thin, random_state
            As in `gibbs`.
        keep_latent : bool
            Also draw each row's "factors", and the "missing" cells.

        Examples
        --------
        >>> import numpy as np, latently as lt
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(5000, 1)) * [1, 2, 3] + rng.normal(size=(5000, 3))
        >>> posterior = lt.ProbabilisticPCA(1).sample_posterior(X, n_draws=200)
        >>> posterior.mean("components").round(1)
        array([[1., 2., 3.]])
        """
        if vars(self)["prior"] not in (None, "weak"):
            raise ValueError(
                'sample_posterior has weak priors of its own, so prior must be None or "weak".'
            )
        schedule = Schedule.of(self, n_draws, n_chains, n_warmup, thin, random_state)
        fit = first_fit(self, X, sample_weight=sample_weight)
        table = fit._read_new(X, sample_weight)
        if table.weights is not None and (table.weights % 1).any():
            raise ValueError("To sample a posterior, sample_weight must count rows: whole numbers.")
        if keep_latent:
            size = len(table) * fit.n_components_ + int(np.isnan(table.values).sum())
            fits_in_memory(n_chains * n_draws * size, "Keeping every row's draws", "Take fewer.")
        draws = _sample(fit, table, schedule)
        latents = _latent_draws(fit, draws, table, schedule.rng) if keep_latent else {}
        names = table.schema.names
        labels = {"components": (None, names), "mean": (names,)}
        return Posterior(
            draws | latents,
            labels=labels if fit._shares_noise else labels | {"noise_variance": (names,)},
            latent=tuple(latents),
            simulate=functools.partial(_simulate, fit, len(table)),
        ).checked("Take more draws, or use fewer components.")


def _sample(fit: Any, table: Table, schedule: Schedule) -> dict[str, Array]:
    best, shares_noise = fit._factors(), fit._shares_noise
    count, size = best.components.shape
    fixed = held_values(fit.fixed, named_values(fit.init))
    held = Parameters(count, size, shares_noise).field_names(fixed)
    units = np.sqrt(np.full(size, best.variances.mean()) if shares_noise else best.variances)
    centre = Factors(best.components / units, np.zeros(size), best.noise / units**2)
    sharp = [] if shares_noise or "noise" in held else _sharp_columns(centre)
    data = _reduced(table, best.mean, units, count)
    variances = best.variances / units**2
    floor = shared_noise_scales(variances, count)[1] if shares_noise else LEAST_UNIQUENESS
    sweep = Sweep(data, shares_noise, held, sharp, floor)

    def begin(index: int, rng: np.random.Generator) -> Sweeps:
        spread = 3 * np.sqrt(
            np.maximum(centre.noise, 0.01 * (not shares_noise)) / table.total_weight
        )
        moved = {
            "components": rng.normal(centre.components, spread),
            "noise": (np.sqrt(centre.noise) + rng.random() * spread) ** 2,
        }
        start = replace(centre, **{name: v for name, v in moved.items() if name not in held})
        return Sweeps([sweep], State(start, np.eye(count)), rng, _kept)

    found = schedule.run(begin)
    components, noise = found["components"], found["noise"] * units**2
    draws = {"mean": best.mean + found["mean"] * units}
    draws["noise_variance"] = noise[..., 0] if shares_noise else noise
    if "components" not in held:
        left, _, right = np.linalg.svd(centre.components @ components.mT)
        components = left @ right @ components  # Procrustes' rotation
        if getattr(fit, "rotation", None) == "promax":
            reference = fit.components_ / units
            draws["factor_correlation"] = _to_promax(components, found["noise"], reference)
    draws = {"components": components * units} | draws
    leading = schedule.n_chains, schedule.n_draws
    return draws | {name: np.add.outer(np.zeros(leading), fit.parameters_[name]) for name in fixed}


def _kept(state: State) -> dict[str, Array]:
    return {name: getattr(state.factors, name) for name in ("components", "mean", "noise")}


def _sharp_columns(factors: Factors) -> list[int]:
    """Those whose noise is the least share of what the other columns cannot predict of them."""
    shares = 1 - np.vecdot(factors.given_complete.gain, factors.components.T)
    return [int(j) for j in np.argsort(shares)[:_MOST_SHARP] if shares[j] < _SHARP]


def _reduced(table: Table, mean: Array, units: Array, count: int) -> Data:
    """The rows in these units, with the complete ones summarised if they are many."""
    copies = np.ones(len(table), int) if table.weights is None else table.weights.astype(int)
    is_complete: Any = ~np.isnan(table.values).any(axis=1)

    def listed(chosen: Array) -> Array:
        cells = int(copies[chosen].sum()) * (len(mean) + count**2)
        fits_in_memory(8 * cells, "Sampling these rows", "Use fewer rows or components.")
        return ((table.values[chosen] - mean) / units).repeat(copies[chosen], axis=0)

    n_complete, gappy = int(copies[is_complete].sum()), listed(~is_complete)
    if n_complete <= len(mean) + count + 1:
        return Data(listed(is_complete), np.ones(n_complete), 0, gappy)
    with Workers(1) as workers:
        spread = Rows.measure(table.take(is_complete), workers).spread
    rows = np.vstack([spread.mean - mean, spread.root]) * np.sqrt(n_complete) / units
    intercepts = np.sqrt(n_complete) * (np.arange(len(rows)) == 0)
    return Data(rows, intercepts, n_complete - len(rows), gappy)


def _to_promax(components: Array, noise: Array, reference: Array) -> Array:
    """Turn each draw in place, in the reference's order and signs. Returns the correlations."""
    correlations = np.empty((*components.shape[:3], len(reference)))
    for place in np.ndindex(components.shape[:2]):
        own = components[place]
        turn = rotation_matrix((own / np.sqrt((own**2).sum(axis=0) + noise[place])).T, "promax")
        likeness = reference @ own.T @ turn
        pairs = scipy.optimize.linear_sum_assignment(abs(likeness), maximize=True)
        turn = turn[:, pairs[1]] * np.where(likeness[pairs] < 0, -1, 1)
        components[place], correlations[place] = turn.T @ own, np.linalg.inv(turn.T @ turn)
    return correlations


def _model_at(fit: Any, values: Mapping[str, Array]) -> Any:
    model = copy.copy(fit)
    vars(model).update({f"{name}_": values[name] for name in fit.parameters_ if name in values})
    return model


def _latent_draws(
    fit: Any, draws: Mapping[str, Array], table: Table, rng: np.random.Generator
) -> dict[str, Array]:
    X, shape = table.values, draws["mean"].shape[:2]
    scores = np.empty((*shape, len(X), fit.n_components_))
    missing = np.empty((*shape, np.isnan(X).sum()))
    for place in np.ndindex(shape):
        model = _model_at(fit, {name: values[place] for name, values in draws.items()})
        factors = model._factors()
        latent = draw_factors(factors, X, rng)
        scores[place], missing[place] = latent @ model._turn(), draw_gaps(factors, X, latent, rng)
    return {"factors": scores, "missing": missing}


def _simulate(
    fit: Any, usual: int, values: Mapping[str, Array], rng: Any, n_samples: int | None = None
) -> Any:
    return _model_at(fit, values).sample(usual if n_samples is None else n_samples, rng)[0]
