"""A move that changes the state's basis against the columns that anchor it.

Given the states, the loadings of the other columns are all but known, and given those so is the
states' scale. With many columns it would hardly move. Here the states and every parameter change
together, so that only the anchors' fit does. This is Liu and Sabatti's generalised Gibbs step.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from latently._core.arrays import Array
from latently.inference.normals import draw_normals
from latently.statespace.basis import in_basis
from latently.statespace.parameters import OF_START, Parameters
from latently.statespace.priors import NoisePrior, NormalPrior, Prior

_OUTSIDE_THE_BASIS = {"observation_cov", "observation_offset"}


@dataclass(frozen=True)
class Rebasing:
    """For a model whose `anchors` each show one state, and whose other cells are all free."""

    priors: Mapping[str, Prior]  # of the parameters that depend on the basis
    anchors: Array

    @classmethod
    def of(cls, params: Parameters, priors: Mapping[str, Prior]) -> "Rebasing | None":
        """The move, if the model allows it."""
        names, n = params.values.keys() - _OUTSIDE_THE_BASIS, params.n_states
        own = {name: prior for name, prior in priors.items() if name in names}
        loadings = own.get("observation")
        if names - own.keys() - {*OF_START} or not isinstance(loadings, NormalPrior):
            return None
        anchors = np.flatnonzero(~loadings.free.all(axis=1))
        cells = sum(
            n * (n + 1) // 2 if isinstance(prior, NoisePrior) else prior.free.size
            for prior in own.values()
        )
        is_free = cells - n * n == sum(prior.size for prior in own.values())
        is_anchored = np.array_equal(params.observation[anchors], np.eye(n))
        return cls(own, anchors) if is_free and is_anchored else None

    def __call__(
        self,
        params: Parameters,
        states: Array,
        errors: Array,
        firsts: Array,
        rng: np.random.Generator,
    ) -> tuple[Parameters, Array, Array]:
        """New parameters, states and errors, proposed by regressing the anchors on the states."""
        n, weights = params.n_states, np.linalg.inv(params.observation_cov)[self.anchors]
        precision = np.kron(weights[:, self.anchors], states.T @ states)
        step = draw_normals(precision, (weights @ errors.T @ states).ravel(), rng).reshape(n, n)
        change = np.eye(n) + step
        moved = in_basis(params, change, self.priors)
        moved.observation[self.anchors] = np.eye(n)
        # The Jacobians of what moves, less that of the change itself. Those of all but the first
        # states cancel against their density.
        powers = {"transition": 0, "observation": n - params.n_outputs, "control": params.n_inputs}
        powers |= {"transition_cov": n + 1, "initial_cov": n + 1}
        power = sum(powers.get(name, 1) for name in self.priors) + len(firsts) - n
        gain = self._height(moved, states[firsts] @ change.T) - self._height(params, states[firsts])
        if gain + power * np.linalg.slogdet(change)[1] + rng.standard_exponential() > 0:
            errors = errors.copy()
            errors[:, self.anchors] -= states @ step.T
            return moved, states @ change.T, errors
        return params, states, errors

    def _height(self, params: Parameters, starts: Array) -> float:
        gaps, cov = starts - params.initial_mean, params.initial_cov
        misfit = len(gaps) * np.linalg.slogdet(cov)[1] + np.vdot(
            gaps.T, np.linalg.solve(cov, gaps.T)
        )
        return (
            sum(p.log_density(getattr(params, name)) for name, p in self.priors.items())
            - misfit / 2
        )
