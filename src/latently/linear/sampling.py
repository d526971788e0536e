"""Bayesian regression's posterior with its precisions unknown too, by Gibbs sampling.

The rows are summarised once, so a sweep costs nothing a row. The intercept is integrated out of the
sweeps, as are the directions that no row probes, and they are drawn afterwards.
"""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from latently._core.arrays import Array, divide
from latently._core.checks import fits_in_memory
from latently.inference.chains import Schedule
from latently.inference.gibbs import Sweeps
from latently.linear.evidence import Beliefs, Evidence
from latently.linear.factors import System, spectrum, square
from latently.linear.relevance import condition
from latently.linear.root import Root
from latently.linear.unseen import drawn_effects

State = dict[str, Any]

_GRADED = 30  # a ratio of singular values
_WEAK_SHAPE = 0.5  # as much as one observation tells


@dataclass(frozen=True)
class Conditionals:
    """Of z = A b + noise. Under a shared prior, `A` is a diagonal, and b's precision one number."""

    A: Array
    z: Array
    evidence: Evidence

    def coefficients(self, state: State, rng: np.random.Generator) -> State:
        """b, given the precisions."""
        noise, ratios = state["alpha"], state["lambda"] / state["alpha"]
        normal = rng.standard_normal(self.A.shape[-1]) / np.sqrt(noise)
        if self.A.ndim == 1:
            curvature = self.A**2 + ratios
            return {"b": self.A * self.z / curvature + normal / np.sqrt(curvature)}
        posterior = condition(self.A, self.z, ratios)
        return {"b": posterior.mean + posterior.root @ normal}

    def precisions(self, state: State, rng: np.random.Generator) -> State:
        """Those that are not held, given b."""
        (count, residual, beliefs), b, is_shared = self.evidence, state["b"], self.A.ndim == 1
        errors, drawn = self.z - (self.A * b if is_shared else self.A @ b), {}
        if beliefs.noise is None:
            rate = beliefs.noise_rate + (residual + errors @ errors) / 2
            drawn["alpha"] = rng.gamma(beliefs.noise_shape + count / 2, 1 / rate)
        if beliefs.prior is None:
            size, squares = (len(b), b @ b) if is_shared else (1, b * b)
            rate = beliefs.prior_rate + squares / 2
            drawn["lambda"] = rng.gamma(beliefs.prior_shape + size / 2, 1 / rate)
        return drawn

    def trade(self, state: State, rng: np.random.Generator) -> State:
        """A Metropolis step that moves variance between noise and signal, with b integrated out.

        Few rows fix only the sum of the two, along which draws given b would creep.
        """
        noise, prior, size = state["alpha"], state["lambda"], np.mean(self.A**2)
        step = np.exp(rng.normal() * 4 * rng.random())
        growth = (step / noise + size / prior) / (1 / noise + size / prior)
        moved = {"alpha": noise * growth / step, "lambda": prior * growth}
        gain = self._log_marginal(moved) - self._log_marginal(state)
        return moved if gain > -rng.exponential() else {}

    def leap(self, state: State, rng: np.random.Generator) -> State:
        """A long Metropolis step of the prior's precision, with b integrated out.

        Each scale among the features may give it a mode, and draws given b cannot leave one.
        """
        reach = 2 * np.log(self.A.max() / self.A.min())
        moved = {"lambda": state["lambda"] * np.exp(rng.uniform(-reach, reach))}
        gain = self._log_marginal(state | moved) - self._log_marginal(state)
        return moved if gain > -rng.exponential() else {}

    def _log_marginal(self, state: State) -> float:
        """The posterior density of the precisions' logarithms, up to a constant."""
        noise, prior, beliefs = state["alpha"], state["lambda"], self.evidence.beliefs
        odds = self.A**2 * (noise / prior)
        value = self.evidence.log(noise, self.z**2 @ (1 / (1 + odds)), np.log1p(odds).sum())
        value += beliefs.noise_shape * np.log(noise) - beliefs.noise_rate * noise
        return float(value + beliefs.prior_shape * np.log(prior) - beliefs.prior_rate * prior)

    @property
    def blocks(self) -> list[Any]:
        """The steps of a sweep, in order."""
        beliefs = self.evidence.beliefs
        is_free = self.A.ndim == 1 and self.A.size and beliefs.prior is None
        trades = [self.trade] * 2 if is_free and beliefs.noise is None and self._is_crowded else []
        leaps = [self.leap] * 2 if is_free and self.A.max() > _GRADED * self.A.min() else []
        return [self.precisions, *trades, *leaps, self.coefficients]

    def run(self, schedule: Schedule) -> State:
        """Chains from starts that are scattered about the priors' means."""
        beliefs = self.evidence.beliefs

        def begin(_: int, rng: np.random.Generator) -> Sweeps:
            noise, prior = np.exp(rng.normal(size=2))
            state = {
                "alpha": beliefs.noise or noise * beliefs.noise_shape / beliefs.noise_rate,
                "lambda": beliefs.prior or prior * beliefs.prior_shape / beliefs.prior_rate,
            }
            # Where the rows decide b, start there: b near 0 would be held by the prior it draws.
            vague = state["lambda"] * (1.0 if self._is_crowded else 1e-20)
            state |= self.coefficients(state | {"lambda": vague}, rng)
            return Sweeps(self.blocks, state, rng, None, schedule.n_warmup)

        return schedule.run(begin)

    @property
    def _is_crowded(self) -> bool:
        return self.evidence.n_rows <= 2 * len(self.z)


class Problem(NamedTuple):
    """The data in the coordinates of the sweeps, where coef = basis @ b + what is unprobed."""

    A: Array
    Z: Array
    residuals: Array
    basis: Array | None
    spreads: Any  # of the coordinates' own features, as root sums of squares
    units: Array | None = None  # which the system's features were divided by

    @classmethod
    def of(cls, system: System, ard: bool, units: Array | None = None) -> "Problem":
        """With a prior for each feature, the coordinates are the features."""
        size = system.n_features
        if ard:
            fits_in_memory(8 * size**2, "A prior for each feature", "Use ard=False.")
            A, Z, residuals = square(*system.split(np.arange(size)))
            return cls(A, Z, residuals, None, np.sqrt(size) * system.norms[:size])
        values, vectors, Z, residuals = spectrum(system)
        return cls(values, Z, residuals, vectors, np.linalg.norm(values), units)

    def draw(self, output: int, evidence: Evidence, schedule: Schedule) -> State:
        """One output's "coef", "alpha" and "lambda"."""
        z, rng = self.Z[:, output], schedule.rng
        evidence = evidence._replace(beliefs=self._weak(evidence, z))
        draws = Conditionals(self.A, z, evidence).run(schedule)
        coef = draws.pop("b")
        if self.basis is not None:
            coef = coef @ self.basis.T
            if self.basis.shape[1] < len(self.basis):
                free = rng.standard_normal(coef.shape) / np.sqrt(draws["lambda"])[..., None]
                coef += free - free @ self.basis @ self.basis.T
        return draws | {"coef": coef if self.units is None else coef / self.units}

    def _weak(self, evidence: Evidence, z: Array) -> Beliefs:
        """Priors for what the settings leave open, each worth one observation.

        The noise's is at the residual variance, or at a tenth of y's if no rows are spare. The
        coefficients' is where the features would together explain y's variance.
        """
        count, residual, beliefs = evidence
        total, spare = residual + z @ z, count - len(z)
        noise = residual / spare if spare >= 1 else total / max(count, 1) / 10
        prior = divide(total, self.spreads**2, total)[()]
        noise_shape, prior_shape = (
            shape or _WEAK_SHAPE for shape in (beliefs.noise_shape, beliefs.prior_shape)
        )
        return beliefs._replace(
            noise_shape=noise_shape,
            noise_rate=beliefs.noise_rate or noise_shape * noise,
            prior_shape=prior_shape,
            prior_rate=np.full_like(prior, beliefs.prior_rate)
            if beliefs.prior_rate
            else prior_shape * prior,
        )


def draw_outputs(
    problem: Problem, evidences: list[Evidence], schedule: Schedule, root: Root | None
) -> State:
    """Draws shaped (chain, draw, output, ...). With a `root`, they include the intercept."""
    parts = [problem.draw(output, evidence, schedule) for output, evidence in enumerate(evidences)]
    coef, noise, prior = (
        np.stack([p[name] for p in parts], 2) for name in ("coef", "alpha", "lambda")
    )
    draws, size = {"coef": coef}, coef.shape[-1]
    if root is not None:
        errors = schedule.rng.standard_normal(noise.shape) / np.sqrt(noise * root.weight)
        draws["intercept"] = root.mean[size:] - coef @ root.mean[:size] + errors
    return draws | {"noise_variance": 1 / noise, "lambda": prior}


def simulate(template: Any, values: State, rng: np.random.Generator, X: Any) -> Array:
    """New targets for X under one draw. `template` is a model that knows the columns."""
    model = copy.copy(template)
    model.coef_, model.intercept_ = values["coef"], values.get("intercept", 0.0)
    mean = model.predict(X)
    if model._usual is not None and model._schema.categories:
        rows, coef = model._read_new(X, scan=False).read(), np.atleast_2d(model.coef_).T
        mean += drawn_effects(model._design, model._usual, coef, rows, rng).reshape(mean.shape)
    return mean + np.sqrt(values["noise_variance"]) * rng.standard_normal(mean.shape)
