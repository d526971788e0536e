"""Starting parameters, taken from the data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from latently._core.arrays import Array
from latently._core.axes import leading_vectors
from latently.inference.kalman.passes import Series
from latently.inference.kalman.system import pseudo_inverse
from latently.statespace.given import Sizes
from latently.statespace.parameters import varies
from latently.statespace.reading import SKETCH_STEPS

_RIDGE = 1e-6
_SPARE_AXES = 8
_OVERSAMPLING, _TURNS = 8, 2
_LEAST_NOISE = 0.02  # of a variance: EM is slow to leave a singular covariance


@dataclass(frozen=True)
class Sketch:
    """The first steps of the data with their gaps bridged, and rough figures a column."""

    series: Series
    centre: Array
    spread: Array
    jitter: Array  # the typical change from one step to the next

    @classmethod
    def of(cls, series: Series, later: Array | None = None) -> "Sketch":
        """A sketch of bounded cost. `later` rows stand in for columns that begin late."""
        later = series.y if later is None else later
        head = series.head(SKETCH_STEPS)
        steps, y = np.arange(len(head.y)), np.empty(head.y.shape)
        spread, jitter = np.empty((2, head.y.shape[1]))
        for j, column in enumerate(head.y.T):
            if np.isnan(column).all():  # it starts later
                column = np.resize(later[~np.isnan(later[:, j]), j], len(y))
            seen = np.flatnonzero(~np.isnan(column))
            y[:, j] = np.interp(steps, seen, column[seen])
            owners = head.bounds.searchsorted(seen, side="right")
            changes = np.diff(column[seen])[np.diff(owners) == 0]
            spread[j] = (column[seen] - column[seen[0]]).std() or 1.0
            jitter[j] = np.sqrt(np.mean(changes**2)) if changes.any() else spread[j]
        return cls(head._replace(y=y), y.mean(axis=0), spread, jitter)


def starting_values(
    sketch: Sketch, sizes: Sizes, given: Mapping[str, Array], rng: np.random.Generator, attempt: int
) -> dict[str, Array]:
    """A value for every parameter but the noise's loading, to suit those that are given."""
    last = {name: value[-1] if varies(name, value) else value for name, value in given.items()}
    if given.keys() & {"transition", "observation", "noise_loading"}:
        first = {name: v[0] if varies(name, v) else v for name, v in given.items()}
        values = _in_given_basis(sketch, sizes, last, first, rng)
    else:
        values = _from_windows(sketch, sizes.n, last.get("observation_offset"), rng, attempt)
    return values | dict(given)


def _from_windows(
    sketch: Sketch, n: int, offset: Array | None, rng: np.random.Generator, attempt: int
) -> dict[str, Array]:
    """Regressions on stand-ins for the states, which sum up a window of coming outputs.

    The first attempt keeps the part of the window that the past predicts, as subspace methods do.
    The second keeps its principal components, the third has the strongest cycle for two states,
    and later ones have random mixtures.
    """
    series, spread = sketch.series, sketch.spread
    centre = sketch.centre if offset is None else offset
    usual_inputs = series.inputs.mean(axis=0) * (offset is None)
    y, inputs = (series.y - centre) / spread, series.inputs - usual_inputs
    few = y
    if y.shape[1] > (most := 4 * n + _SPARE_AXES):  # the windows would cost the cube of them all
        few = y @ leading_vectors(y.T @ y, most).T
    lags = -(-n // y.shape[1]) * (1 + (attempt == 0)) + 2 * (attempt == 0)
    window = _windows(few, series.bounds, range(lags))
    if attempt == 0:
        past = _windows(np.column_stack([few, inputs]), series.bounds, range(-lags, 0))
        past = np.column_stack([past, inputs])
        window = past @ _least_squares(past, window)[0].T
    axes = np.linalg.eigh(window.T @ window)[1][:, ::-1][:, :n]
    axes *= np.where(axes.sum(axis=0) < 0, -1, 1)
    states = window @ (axes if attempt < 2 else rng.standard_normal(axes.shape))
    if attempt == 2 and n > 1:
        states = np.column_stack([*_strongest_cycle(window @ axes[:, 0]), window @ axes[:, 2:]])
    states += 1e-3 * rng.standard_normal(states.shape) * (states.std(axis=0).max() < 1e-3)
    states /= np.sqrt(np.maximum((states**2).mean(axis=0), 1e-12))

    later = np.setdiff1d(np.arange(len(y)), series.bounds)
    ones = np.full(len(later), float(usual_inputs.any()))
    effects, shocks = _least_squares(
        np.column_stack([states[later - 1], inputs[later], ones]), states[later]
    )
    observation, errors = _least_squares(states, y)
    most = 1 + usual_inputs.any() / len(y)  # at exactly 1, the states would have no level
    radius = max(abs(np.linalg.eigvals(effects[:, :n])).max() / most, 1.0)
    least = _LEAST_NOISE * np.minimum(sketch.jitter / spread, 1.0) ** 2
    transition, control, drift = effects[:, :n] / radius, effects[:, n:-1], effects[:, -1]
    # The model has no intercept, so the states lie where the usual inputs hold them.
    level = np.linalg.lstsq(np.eye(n) - transition, control @ usual_inputs - drift)[0]
    return {
        "transition": transition,
        "control": control,
        "transition_cov": shocks + _LEAST_NOISE * np.diag(shocks.diagonal() + least.min()),
        "observation": observation * spread[:, None],
        "observation_cov": np.diag((errors.diagonal() / 2 + least) * spread**2),
        "initial_mean": states[series.bounds[:-1]].mean(axis=0) + level,
        "initial_cov": np.eye(n),
        "observation_offset": centre - observation @ level * spread,
    }


def _strongest_cycle(signal: Array) -> tuple[Array, Array]:
    """Its two phases, as they stand over a few turns. Short windows would miss a slow one."""
    count = len(signal)
    power = abs(np.fft.rfft(signal - signal.mean(), _OVERSAMPLING * count))
    power[:_OVERSAMPLING] = -1.0
    turns = max(int(power.argmax()), 1) / _OVERSAMPLING
    wave = np.exp(2j * np.pi * turns / count * np.arange(count))
    cycle = wave * uniform_filter1d(signal / wave, math.ceil(_TURNS * count / turns))
    return cycle.real, cycle.imag


def _windows(rows: Array, bounds: Array, lags: range) -> Array:
    """Each row's neighbours side by side. A sequence's ends repeat."""
    lengths = np.diff(bounds)
    places = np.arange(len(rows))[:, None] + np.array(lags)
    places = places.clip(
        bounds[:-1].repeat(lengths)[:, None], bounds[1:].repeat(lengths)[:, None] - 1
    )
    return rows[places].reshape(len(rows), -1)


def _least_squares(regressors: Array, targets: Array) -> tuple[Array, Array]:
    gram = regressors.T @ regressors
    coefficients = targets.T @ regressors @ pseudo_inverse(gram + _RIDGE * np.diag(gram.diagonal()))
    residuals = targets - regressors @ coefficients.T
    return coefficients, residuals.T @ residuals / max(len(targets), 1)


def _in_given_basis(
    sketch: Sketch,
    sizes: Sizes,
    last: Mapping[str, Array],
    first: Mapping[str, Array],
    rng: np.random.Generator,
) -> dict[str, Array]:
    """Values of the right size for states whose meaning the caller has set."""
    n, p, r, k = sizes
    # Without some coupling, EM would never bring in the states that no output sees.
    transition = last.get("transition", 0.9 * np.eye(n) + 0.1 * rng.standard_normal((n, n)) / n)
    guess = (np.eye(p, n) + 0.3 * rng.standard_normal((p, n))) * sketch.jitter[:, None]
    observation = last.get("observation", guess)
    offset = first.get("observation_offset", sketch.centre * ("observation" not in last))

    # A state's noise is of the size that would cause the outputs' jitter, now or a few steps on.
    reach, seen = np.zeros(n), observation / sketch.jitter[:, None]
    for _ in range(n):
        reach = np.where(reach > 0, reach, np.linalg.norm(seen, axis=0))
        seen = seen @ transition if not reach.all() else seen
    scale = 1 / np.where(reach > 0, reach, reach.max() or 1.0)
    loading = last.get("noise_loading", np.eye(n)) / scale[:, None]
    strength = (loading**2).sum(axis=0)

    opening = first.get("observation", observation) * scale / sketch.jitter[:, None]
    firsts = (sketch.series.y[sketch.series.bounds[:-1]] - offset) / sketch.jitter
    states = firsts @ np.linalg.pinv(opening).T * scale
    return {
        "transition": transition,
        "control": np.zeros((n, k)),
        "transition_cov": np.diag(0.3 / r / np.where(strength > 0, strength, 1.0)),
        "observation": observation,
        "observation_cov": np.diag(sketch.jitter**2 / 3),
        "initial_mean": states.mean(axis=0),
        "initial_cov": np.diag(states.var(axis=0) + scale**2),
        "observation_offset": offset,
    }
