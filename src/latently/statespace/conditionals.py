"""A linear model's full conditionals: the states and missing cells, then three regressions."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently.inference.kalman.passes import SMOOTHED, Series
from latently.inference.kalman.system import root
from latently.inference.normals import draw_normals
from latently.statespace.collapsed import Values
from latently.statespace.gaps import OutputNoise
from latently.statespace.parameters import COEFFICIENTS, Parameters, apply, varies
from latently.statespace.priors import NoisePrior, NormalPrior, Prior
from latently.statespace.rebasing import Rebasing


def draw_latents(
    params: Parameters, series: Series, rng: np.random.Generator
) -> tuple[Array, Array]:
    """A path of the states (T, n), and the outputs' noise (T, p), in missing cells too."""
    run = params.start(series, SMOOTHED)
    run.run()
    states = run.draw_paths(1, rng)[:, 0]
    params = params.at(series, np.arange(len(states)))
    errors, cov = series.y - params.signal(states), params.observation_cov
    gaps = np.isnan(errors)
    if len(at := np.flatnonzero(gaps.any(axis=1))):
        # A fresh draw, less what its own seen cells predict, has the conditional spread.
        own = cov[at] if cov.ndim > 2 else cov
        fresh = apply(root(own).mT, rng.standard_normal((len(at), params.n_outputs)))
        differences = errors[at] - fresh
        for unseen in OutputNoise(own).unseen(gaps[at]):
            fresh[unseen.cells] += unseen.expected(differences)
        errors[at] = np.where(gaps[at], fresh, errors[at])
    return states, errors


def regular_noises(params: Parameters) -> list[str]:
    """The noises that are constant and of full rank, and so leave their regression conjugate."""
    covs = {name: getattr(params, name) for name in COEFFICIENTS}
    if params.noise_loading is not None:
        del covs["transition_cov"]
    return [
        name
        for name, cov in covs.items()
        if not varies(name, cov) and np.isfinite(cov).all() and root(cov).any(axis=1).all()
    ]


class _Regression(NamedTuple):
    residuals: Array  # (rows, size)
    regressors: dict[str, Array]  # (rows, width), by the name of their coefficient


@dataclass(frozen=True)
class Conditionals:
    """A block that draws the states, and given them the `noises` and their coefficients."""

    params: Parameters
    series: Series
    priors: Mapping[str, Prior]
    noises: list[str]

    def __call__(self, values: Values, rng: np.random.Generator) -> Values:
        drawn: dict[str, Any] = dict(values)
        params = replace(self.params, **drawn)
        states, errors = draw_latents(params, self.series, rng)
        # Whether floats can hold a conditional does not depend on the value that it replaces.
        with contextlib.suppress(np.linalg.LinAlgError):
            if self._rebasing:
                firsts = self.series.bounds[:-1]
                params, states, errors = self._rebasing(params, states, errors, firsts, rng)
                drawn = {name: getattr(params, name) for name in drawn}
            if self._can_shift:
                shift = self._shift(params, self._regressions(params, states, errors), rng)
                states += shift
                drawn["observation_offset"] = params.offset - params.observation @ shift
        regressions = self._regressions(params, states, errors)
        for noise in self.noises:
            cov, (residuals, regressors) = getattr(params, noise), regressions[noise]
            with contextlib.suppress(np.linalg.LinAlgError):
                if free := {name: rows for name, rows in regressors.items() if name in drawn}:
                    residuals = self._regress(_Regression(residuals, free), cov, drawn, rng)
                if isinstance(prior := self.priors.get(noise), NoisePrior):
                    drawn[noise] = prior.redraw(cov, residuals, rng)
        return drawn

    def _regressions(
        self, params: Parameters, states: Array, errors: Array
    ) -> dict[str, _Regression]:
        series, ones = self.series, np.ones((len(states), 1))
        firsts, seen = series.bounds[:-1], ~np.isnan(series.y).all(axis=1)
        later = np.delete(np.arange(len(states)), firsts)
        causes = states[later - 1], series.inputs[later], ones[later]
        shocks = states[later] - apply(params.at(series, later).effects, np.hstack(causes))
        parts = [
            (states[firsts] - params.initial_mean, [ones[firsts]]),
            (shocks, causes),
            (errors[seen], [states[seen], ones[seen]]),
        ]
        return {
            noise: _Regression(residuals, dict(zip(names, regressors, strict=True)))
            for (noise, names), (residuals, regressors) in zip(
                COEFFICIENTS.items(), parts, strict=True
            )
        }

    def _regress(
        self, regression: _Regression, cov: Array, drawn: dict[str, Array], rng: np.random.Generator
    ) -> Array:
        """Redraw the coefficients in `drawn`, and return what they leave of the residuals."""
        residuals, by_name = regression
        regressors, m = np.hstack(list(by_name.values())), len(cov)
        priors: list[Any] = [self.priors[name] for name in by_name]
        pairs = zip(by_name, priors, strict=True)
        scores = np.hstack([((drawn[n] - p.mean) / p.spread).reshape(m, -1) for n, p in pairs])
        spreads = np.hstack([(prior.spread * prior.free).reshape(m, -1) for prior in priors])
        # In units of the prior's spread, where a held cell has no bearing on the rows.
        weights, gram = np.linalg.inv(cov), regressors.T @ regressors
        pull = weights @ residuals.T @ regressors * spreads - scores
        if np.count_nonzero(cov) == m:
            precision, units = weights.diagonal()[:, None, None] * gram, spreads
        else:
            precision, units = np.kron(weights, gram)[None], spreads.reshape(1, -1)
        precision = precision * units[:, None] * units[:, :, None] + np.eye(units.shape[1])
        change = spreads * draw_normals(precision, pull.reshape(units.shape), rng).reshape(m, -1)
        cuts = np.cumsum([rows.shape[1] for rows in by_name.values()])
        for name, part in zip(by_name, np.hsplit(change, cuts), strict=False):
            drawn[name] = drawn[name] + part.reshape(drawn[name].shape)
        return residuals - regressors @ change.T

    @cached_property
    def _rebasing(self) -> Rebasing | None:
        is_regular = len(self.noises) == len(COEFFICIENTS)
        return Rebasing.of(self.params, self.priors) if is_regular else None

    @cached_property
    def _can_shift(self) -> bool:
        params = self.params
        has_density = "initial_cov" in self.noises or np.isinf(params.initial_cov.diagonal()).all()
        is_constant = not params.varying.keys() & {"transition", "observation"}
        is_free = "observation_offset" in self.priors and "transition_cov" in self.noises
        return bool(has_density and is_constant and is_free)

    def _shift(
        self, params: Parameters, regressions: Mapping[str, _Regression], rng: np.random.Generator
    ) -> Array:
        """A draw of what to add to every state, while the offset keeps the outputs as they are.

        Where the states are persistent, they and the offset can otherwise trade only by inches.
        """
        prior, unit = self.priors["observation_offset"], np.eye(params.n_states)
        assert isinstance(prior, NormalPrior)
        effect = params.observation / prior.spread[:, None]
        precision, pull = effect.T @ effect, (params.offset - prior.mean) / prior.spread @ effect
        for noise, effect in (("initial_cov", unit), ("transition_cov", unit - params.transition)):
            if noise in self.noises:
                residuals = regressions[noise].residuals
                weighted = np.linalg.solve(getattr(params, noise), effect)
                precision = precision + len(residuals) * effect.T @ weighted
                pull = pull - residuals.sum(axis=0) @ weighted
        return draw_normals(precision, pull, rng)
