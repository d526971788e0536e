"""Stochastic gradient descent on a loss plus a penalty."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult
from scipy.sparse import issparse

from latently._core.arrays import Array, Seed, generator
from latently._core.checks import not_negative, one_of, positive, whole_number
from latently.optimize.convex_set import ConvexSet
from latently.optimize.objective import Function, Objective
from latently.optimize.result import Trail, largest
from latently.optimize.sets import Box
from latently.optimize.updates import (
    Adam,
    Momentum,
    Plateau,
    UpdateRule,
    minibatches,
)

Batch = tuple[Any, ...]

_MOST_STREAM_STEPS = 100_000  # unless `maxiter` says otherwise, since a stream may have no end
_STEPS_A_STREAM_EPOCH, _USUAL_EPOCHS = 100, 100
_RISES = 3  # epochs in a row
# A loss that has risen to this many times its first size has diverged.
_WILD, _WILD_ON_A_MINIBATCH = 100.0, 1e6
_SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda age: 1.0,
    "inverse": lambda age: 1 / (1 + age),
    "sqrt": lambda age: 1 / math.sqrt(1 + age),
    "exponential": lambda age: 0.5**age,
}


def sgd(
    fun: Function,
    x0: Any,
    data: Any,
    *,
    jac: Any = None,
    l2: float = 0.0,
    l1: float = 0.0,
    penalty: Callable[[Any], tuple[float, Any]] | None = None,
    within: ConvexSet | None = None,
    learning_rate: float | Callable[[int], float] = 0.01,
    schedule: str = "constant",
    decay_steps: float = 1.0,
    momentum: float = 0.0,
    nesterov: bool = False,
    adam: bool | tuple[float, ...] = False,
    average: bool | int = False,
    batch_size: int = 32,
    epochs: int | None = None,
    shuffle: bool = True,
    maxiter: int | None = None,
    tol: float | None = None,
    n_iter_no_change: int = 5,
    callback: Callable[..., Any] | None = None,
    random_state: Seed = None,
) -> OptimizeResult:
    """Minimise mean loss + l2 |x|² / 2 + l1 |x|₁ + penalty(x), by one minibatch at a step.

    Parameters
    ----------
    fun : callable
        `fun(x, *batch)` is the mean loss on a minibatch.
    x0 : array of any shape
    data : array, tuple of arrays, or iterable
        Arrays are cut into minibatches along their first axis. An iterable, which may be endless,
        gives one minibatch at a time: an array, or a tuple of them.
    jac : callable or True, optional
        As for `newton`, with the arguments of `fun`.
    l2, l1 : float
        L1 is applied by soft thresholding, which gives exact zeros.
    penalty : callable, optional
        `penalty(x)` is (value, gradient).
    within : ConvexSet, optional
        Each step is projected on it.
    learning_rate : float or callable
        A callable takes the step's number, from 0.
    schedule : {"constant", "inverse", "sqrt", "exponential"}
        With a = steps / `decay_steps`, the rate is divided by 1, 1 + a, √(1 + a) or 2ᵃ.
    momentum : float
    nesterov : bool
    adam : bool or (beta_1, beta_2, epsilon)
        Within a set, it takes the part of the gradient that the set does not block. Unless that
        is a `Box`, it is then as slow as plain steps on cells of unlike scale.
    average : bool or int
        Return the mean of the iterates: of all, or of those after this many steps.
    batch_size, shuffle
        For arrays. A short last minibatch takes a step in proportion to its rows.
    epochs : int, optional
        The passes over the data: 100, or as many as `maxiter` takes. An iterator has only one.
    maxiter : int, optional
        The most steps. For a stream it is 100,000 by default.
    tol, n_iter_no_change
        Stop after this many epochs that lower the mean loss by less than `tol`. A stream's epoch
        is 100 steps. Without `tol`, every step is taken.
    callback : callable, optional
    random_state : int or Generator, optional

    Returns
    -------
    scipy.optimize.OptimizeResult
        `fun` is on all the rows, or on a stream's last minibatch. `path` holds the iterates, not
        their means, and `fun_path` the objective on each one's minibatch.

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> def loss(centre, values):
    ...     return np.mean((values - centre) ** 2) / 2, centre - values.mean()
    >>> options = {"learning_rate": 1.0, "schedule": "inverse", "batch_size": 1, "epochs": 1}
    >>> print(lt.optimize.sgd(loss, 0.0, np.arange(11.0), jac=True, **options).x.round(9))
    5.0
    """
    objective = Objective(fun, x0, (), jac)
    total = _Penalised(objective, not_negative("l2", l2), not_negative("l1", l1), penalty, within)
    rng = generator(random_state) if shuffle else None
    maxiter = None if maxiter is None else whole_number("maxiter", maxiter)
    if epochs is None:
        epochs = 1 if isinstance(data, Iterator) else maxiter or _USUAL_EPOCHS
    size, epochs = whole_number("batch_size", batch_size), whole_number("epochs", epochs)
    source = _Source.of(data, size, epochs, rng)
    if adam and momentum:
        raise ValueError("Adam has its own momentum: give adam=(beta_1, beta_2), not momentum.")
    start = total.project(objective.start.copy())
    x = start.copy()
    rule = Adam(x, *(() if adam is True else adam)) if adam else Momentum(x, momentum, nesterov)
    run = _Run(total, rule, _rates(learning_rate, schedule, decay_steps), _first_averaged(average))
    plateau = Plateau(None if tol is None else not_negative("tol", tol))
    most = maxiter or source.most_steps
    trail = Trail(objective.shape, callback)
    with np.errstate(all="ignore"):  # divergence is reported
        reason = run.walk(
            source, trail, plateau, whole_number("n_iter_no_change", n_iter_no_change), most
        )
        if (
            reason == "finished"
            and source.rows is None
            and maxiter is None
            and rule.n_steps == most
        ):
            reason = "maxiter"
        value, gradient = total.at(run.estimate, source.rows or run.batch)
        if reason != "not finite" and not value <= trail.values[0]:
            first = total.at(start, source.rows or run.batch)[0]
            wild = _WILD if source.rows else _WILD_ON_A_MINIBATCH
            if not value - first <= wild * (max(abs(first), abs(trail.values[0])) or np.inf):
                reason = "diverged"
    x_best, jac_best = objective.unflatten(run.estimate), objective.unflatten(gradient)
    return trail.result(reason, False, x=x_best, fun=value, jac=jac_best, **objective.counts)


@dataclass(frozen=True)
class _Source:
    """Minibatches, with the arrays that they are cut from unless they are a stream."""

    batches: Iterator[tuple[Batch, float]]  # each with its share of a whole one
    steps_an_epoch: int
    most_steps: float
    rows: Batch | None

    @classmethod
    def of(cls, data: Any, size: int, epochs: int, rng: np.random.Generator | None) -> "_Source":
        if not (isinstance(data, tuple | list) or hasattr(data, "shape")):
            if epochs > 1 and isinstance(data, Iterator):
                raise ValueError(f"An iterator can be read only once; got epochs={epochs}.")
            given = itertools.chain.from_iterable(itertools.repeat(data, epochs))
            batches = ((batch if isinstance(batch, tuple) else (batch,), 1.0) for batch in given)
            return cls(batches, _STEPS_A_STREAM_EPOCH, _MOST_STREAM_STEPS, None)
        if isinstance(data, list) and any(isinstance(p, tuple) or np.ndim(p) > 1 for p in data):
            raise ValueError("Give arrays as a tuple, (X, y), and minibatches as iter(batches).")
        parts = data if isinstance(data, tuple) else (data,)
        arrays = tuple(p.tocsr() if issparse(p) else np.atleast_1d(np.asarray(p)) for p in parts)
        lengths = [array.shape[0] for array in arrays]
        if len(set(lengths)) != 1 or not lengths[0]:
            raise ValueError(f"The arrays in data need the same rows, and some; got {lengths}.")
        rows, size = np.arange(lengths[0]), min(size, lengths[0])
        cuts = itertools.chain.from_iterable(minibatches(rows, size, rng) for _ in range(epochs))
        batches = ((tuple(array[cut] for array in arrays), len(cut) / size) for cut in cuts)
        return cls(batches, -(-len(rows) // size), math.inf, arrays)


@dataclass(frozen=True)
class _Penalised:
    objective: Objective
    l2: float
    l1: float
    penalty: Callable[[Any], tuple[float, Any]] | None
    within: ConvexSet | None

    def at(self, x: Array, batch: Batch) -> tuple[float, Array]:
        """The objective on a minibatch, and the gradient of all of it but L1."""
        self.objective.args = batch
        point = self.objective.at(x)
        value, gradient = point.value, point.gradient
        if self.l2:
            value, gradient = value + self.l2 / 2 * float(x @ x), gradient + self.l2 * x
        if self.penalty is not None:
            cost, slopes = self.penalty(self.objective.unflatten(x))
            value, gradient = value + float(cost), gradient + np.ravel(slopes)
        return value + (self.l1 and self.l1 * float(np.abs(x).sum())), gradient

    def push(self, x: Array, gradient: Array, reach: float, last: Any) -> Any:
        """What cancels the part of the gradient that the set blocks. A box needs no care.

        With L1 it is one round of Dykstra's method, which goes on from the `last` push.
        """
        if self.within is None or isinstance(self.within, Box) or not (reach and gradient.any()):
            return 0.0
        length = reach / (largest(gradient) + self.l1)
        free = x - length * gradient
        if self.l1:
            free -= np.clip(free - length * last, -length * self.l1, length * self.l1)
        return (free - self.project(free.copy())) / length

    def project(self, x: Array) -> Array:
        if self.within is not None and np.isfinite(x).all():
            x[:] = self.within.project(x.reshape(self.objective.shape)).ravel()
        return x


class _Run:
    def __init__(
        self, total: _Penalised, rule: UpdateRule, rates: Callable[[int], float], skipped: float
    ) -> None:
        self._total, self._rule, self._rates, self._skipped = total, rule, rates, skipped
        self.estimate = rule.x
        self.batch: Batch = ()
        self._push: Any = 0.0

    def walk(
        self, source: _Source, trail: Trail, plateau: Plateau, patience: int, most: float
    ) -> str:
        """Take steps, and say why they ended."""
        reason, length, means = None, source.steps_an_epoch, []
        for self.batch, share in source.batches:
            value, gradient = self._visit(trail)
            if not (math.isfinite(value) and math.isfinite(trail.residuals[-1])):
                return (
                    "diverged" if largest(self._rule.x) > 1e30 or value == np.inf else "not finite"
                )
            if trail.is_interrupted:
                return "callback"
            self._step(gradient, share)
            if self._rule.n_steps % length == 0:
                means.append(math.fsum(trail.values[-length:]) / length)
                if plateau.note(means[-1]) >= patience and not _is_rising(means[-_RISES - 1 :]):
                    reason = "plateau"
            if reason or self._rule.n_steps >= most:
                break
        if not trail.values:
            raise ValueError("data gave no minibatch.")
        self._visit(trail)
        return reason or ("finished" if plateau.tol is None else "maxiter")

    def _visit(self, trail: Trail) -> tuple[float, Array]:
        value, gradient = self._total.at(self._rule.x, self.batch)
        trail.visit(self._rule.x, value, largest(gradient))
        return value, gradient

    def _step(self, gradient: Array, share: float) -> None:
        rule, x = self._rule, self._rule.x
        rate = self._rates(rule.n_steps)
        if isinstance(rule, Adam):  # whose uneven steps would rest off the minimum if projected
            self._push = self._total.push(x, gradient, rate, self._push)
            gradient = gradient + self._push
        rule.step(gradient if share == 1 else share * gradient, rate)
        if self._total.l1:
            threshold = share * self._total.l1 * rule.reach(rate)
            x -= np.clip(x, -threshold, threshold)
        self._total.project(x)
        if (count := rule.n_steps - self._skipped) > 0:
            self.estimate = self.estimate + (x - self.estimate) / count


def _is_rising(losses: list[float]) -> bool:
    """Whether each is above the last, which is the start of a divergence and no plateau."""
    return bool(np.all(np.diff(losses) > 0))


def _rates(learning_rate: Any, schedule: str, decay_steps: float) -> Callable[[int], float]:
    decay = _SCHEDULES[one_of("schedule", schedule, _SCHEDULES)]
    steps = positive("decay_steps", decay_steps)
    if callable(learning_rate):
        return lambda step: not_negative("learning_rate", learning_rate(step)) * decay(step / steps)
    first = positive("learning_rate", learning_rate)
    return lambda step: first * decay(step / steps)


def _first_averaged(average: bool | int) -> float:
    """The steps that the mean leaves out."""
    if isinstance(average, bool | np.bool_):
        return 0 if average else math.inf
    return whole_number("average", average, 0)
