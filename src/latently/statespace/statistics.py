"""EM's statistics and its M-step.

The start, the moves and the outputs are three regressions. Each is summed as the Gram matrix of
[residual, regressors] at the current parameters, so that an offset in the data costs no digits,
and any of its coefficients can be held.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.sums import Sums
from latently.inference.kalman.passes import Series, StateMoments
from latently.inference.kalman.system import pseudo_inverse
from latently.statespace.freedom import Freedom, semi_definite
from latently.statespace.gaps import OutputNoise
from latently.statespace.parameters import Parameters, apply


@dataclass(frozen=True)
class Statistics(Sums):
    """Expected Gram matrices. The last regressor of each is 1."""

    start: Array  # of [x[0] - initial_mean, 1]
    moves: Array  # of [x[t] - A x[t-1] - B u[t] - b, x[t-1], u[t], 1]
    outputs: Array  # of [y[t] - C x[t] - d, x[t], 1]


@dataclass(frozen=True)
class Origins:
    """What is taken from the regressors, where a free offset allows it, to centre them roughly."""

    moves: Array
    outputs: Array


def gather(
    params: Parameters, series: Series, states: StateMoments, origins: Origins
) -> Statistics:
    """The statistics of some sequences, from their smoothed states."""
    firsts, n = series.bounds[:-1], params.n_states
    rows = _variables(n, len(firsts))
    rows[:n] = (states.mean[firsts] - params.initial_mean).T
    start = rows @ rows.T
    start[:n, :n] += states.cov[firsts].sum(axis=0)
    params = params.at(series, np.arange(len(series.y))) if params.varying else params
    moves = _of_moves(params, series, states, origins.moves)
    return Statistics(start, moves, _of_outputs(params, series, states, origins.outputs))


def _variables(count: int, n_steps: int) -> Array:
    """Room for this many variables, a row each, with a row of ones below them."""
    rows = np.empty((count + 1, n_steps))
    rows[-1] = 1.0
    return rows


def _pooled(stack: Array, weights: Array, by_step: bool) -> Array:
    """The weighted matrices, summed already unless what multiplies them varies."""
    if by_step:
        return stack * weights[:, None, None]
    return (weights @ stack.reshape(len(stack), -1)).reshape(1, *stack.shape[1:])


def _add_covariances(gram: Array, residual: Array, cross: Array, state: Array) -> None:
    own, n = residual.shape[-1], state.shape[-1]
    gram[:own, :own] += residual.sum(axis=0)
    gram[:own, own : own + n] += cross.sum(axis=0)
    gram[own : own + n, :own] = gram[:own, own : own + n].T
    gram[own : own + n, own : own + n] += state.sum(axis=0)


def _of_moves(params: Parameters, series: Series, states: StateMoments, origin: Array) -> Array:
    mean, cov, lag_cov = states
    n, A, effects = params.n_states, params.transition, params.effects
    rows = _variables(n + len(origin), len(mean))
    rows[:n], rows[2 * n : -1] = mean.T, series.inputs.T
    rows[n : 2 * n, 1:] = rows[:n, :-1]
    rows[:, series.bounds[:-1]] = 0.0  # no move leads into a first step
    rows[:n] -= effects @ rows[n:] if effects.ndim == 2 else apply(effects, rows[n:].T).T
    weights, by_step = rows[-1], A.ndim > 2
    if origin.any():
        rows[n:-1] -= origin[:, None] * weights
    gram = rows @ rows.T
    later, lagged = _pooled(cov, weights, by_step), _pooled(lag_cov, weights, by_step)
    earlier = np.roll(_pooled(cov, np.roll(weights, -1), by_step), 1, axis=0)
    cross = lagged - A @ earlier
    _add_covariances(gram, later - A @ lagged.mT - cross @ A.mT, cross, earlier)
    return gram


def _of_outputs(params: Parameters, series: Series, states: StateMoments, origin: Array) -> Array:
    mean, cov, _ = states
    C, R, p = params.observation, params.observation_cov, params.n_outputs
    residuals = series.y - params.signal(mean)
    gaps = np.isnan(residuals)
    gappy = np.unique(np.flatnonzero(gaps) // p)
    weights = np.ones(len(mean))
    weights[gappy] = 0.0
    whole = _pooled(cov, weights, C.ndim > 2)
    seen = C @ whole
    spread = seen @ C.mT if C.ndim == 2 else np.tensordot(seen, C, ((0, 2), (0, 2)))[None]
    terms = [spread, -seen, whole]
    sums = [term.sum(axis=0, keepdims=True) for term in terms]
    for unseen in OutputNoise(R).unseen(gaps, 3 * params.n_states):
        at, columns = unseen.rows, unseen.columns
        residuals[unseen.cells] = unseen.expected(residuals)
        # How each residual moves with the state: a missing cell's through the observed ones.
        own = C[at] if C.ndim > 2 else C
        slopes = np.array(np.broadcast_to(own, (len(at), *C.shape[-2:])))
        slopes[np.arange(len(at))[:, None], columns] = unseen.weights @ own
        cross, pairs = slopes @ cov[at], columns[:, :, None] * p + columns[:, None]
        rest = np.bincount(pairs.ravel(), unseen.rest.ravel(), p * p).reshape(p, p)
        sums[0] += np.tensordot(cross, slopes, ((0, 2), (0, 2))) + rest
        sums[1] -= cross.sum(axis=0)
        sums[2] += cov[at].sum(axis=0)
    rows = _variables(p + len(origin), len(mean))
    rows[:p], rows[p:-1] = residuals.T, mean.T
    rows[p:-1] -= origin[:, None]
    gram = rows @ rows.T
    _add_covariances(gram, *sums)
    return gram


class _Regression(NamedTuple):
    """A Gram matrix, whose regressors' columns are each named by their coefficient."""

    gram: Array
    names: Array
    origin: Array

    @property
    def size(self) -> int:
        return len(self.gram) - len(self.names)

    def by_name(self, columns: Array, params: Parameters, free: Sequence[str]) -> dict[str, Array]:
        return {
            name: columns[:, self.names == name].reshape(getattr(params, name).shape)
            for name in free
            if name in self.names
        }

    def solve(self, params: Parameters, free: Sequence[str]) -> tuple[dict[str, Array], Array]:
        """The changes to the free coefficients, and the scatter that is then left."""
        gram, own, is_free = self.gram, self.size, np.array([name in free for name in self.names])
        chosen, change = own + np.flatnonzero(is_free), np.zeros((own, len(self.names)))
        if len(chosen):
            change[:, is_free] = gram[:own, chosen] @ pseudo_inverse(gram[chosen[:, None], chosen])
        scatter = gram[:own, :own] - change @ gram[own:, :own]
        change[:, -1] -= change[:, :-1] @ self.origin
        return self.by_name(change, params, free), scatter


def _regressions(
    statistics: Statistics, params: Parameters, origins: Origins
) -> dict[str, _Regression]:
    """By the name of each one's noise."""
    n, k = params.n_states, params.n_inputs
    moves = np.array(["transition"] * n + ["control"] * k + ["transition_offset"])
    outputs = np.array(["observation"] * n + ["observation_offset"])
    return {
        "initial_cov": _Regression(statistics.start, np.array(["initial_mean"]), np.empty(0)),
        "transition_cov": _Regression(statistics.moves, moves, origins.moves),
        "observation_cov": _Regression(statistics.outputs, outputs, origins.outputs),
    }


def likeliest(
    statistics: Statistics, params: Parameters, freedom: Freedom, origins: Origins
) -> dict[str, Any]:
    """The best values of the free parameters."""
    best = {name: getattr(params, name) for name in freedom.free}
    scatters, counts = {}, {}
    for noise, regression in _regressions(statistics, params, origins).items():
        changes, scatters[noise] = regression.solve(params, freedom.free)
        counts[noise] = regression.gram[-1, -1]
        best |= {name: best[name] + change for name, change in changes.items()}
    if freedom.tied:
        scatters["transition_cov"] += scatters["initial_cov"]
        counts["transition_cov"] += counts["initial_cov"]
    for noise in scatters:
        if noise in freedom.free and counts[noise]:
            cov = scatters[noise] / counts[noise]
            if noise == "transition_cov" and params.noise_loading is not None:
                cov = _unloaded(cov, params.noise_loading)
            # EM cannot give noise to a variable that has none, so rounding must not either.
            noisy = best[noise].diagonal() > 0
            kept = np.diag(noisy) if noise in freedom.diagonal else np.outer(noisy, noisy)
            best[noise] = semi_definite(cov * kept)
    return best


def gradients(
    statistics: Statistics, params: Parameters, freedom: Freedom, origins: Origins
) -> dict[str, Array]:
    """The log-likelihood's, which is the expected one of the complete data, by Fisher's identity.

    The noises must be constant and regular, and have no loading.
    """
    found: dict[str, Array] = {}
    for noise, regression in _regressions(statistics, params, origins).items():
        gram, own, cov = regression.gram, regression.size, getattr(params, noise)
        if np.isinf(cov).any():
            continue
        precision, crossed = pseudo_inverse(cov), gram[:own, own:].copy()
        crossed[:, :-1] += np.outer(crossed[:, -1], regression.origin)
        found |= regression.by_name(precision @ crossed, params, freedom.free)
        found[noise] = precision @ (gram[:own, :own] - gram[-1, -1] * cov) @ precision / 2
    if freedom.tied:
        found["transition_cov"] += found["initial_cov"]
    return found


def _unloaded(cov: Array, loading: Array) -> Array:
    """Q, from G Q G'. The rows of G are brought to one size first, since states have units."""
    sizes = np.linalg.norm(loading, axis=1, keepdims=True)
    sizes[sizes == 0] = 1.0
    inverse = np.linalg.pinv(loading / sizes) / sizes.T
    return inverse @ cov @ inverse.T
