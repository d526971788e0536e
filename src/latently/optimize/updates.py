"""The parts of stochastic gradient descent: minibatches, update rules, and when to stop."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from latently._core.arrays import Array
from latently._core.checks import fraction, positive
from latently._core.jit import compiled


def minibatches(rows: Array, size: int, rng: np.random.Generator | None) -> Iterator[Array]:
    """One pass over the row numbers: shuffled, or in order without a generator."""
    order = rows if rng is None else rng.permutation(rows)
    return (order[start : start + size] for start in range(0, len(order), size))


@dataclass
class Plateau:
    """Counts the passes since a loss last beat its best by `tol`."""

    tol: float | None
    best: float = math.inf
    n_idle: int = 0

    def note(self, loss: float) -> int:
        """Take one more loss, and return the count."""
        is_idle = self.tol is not None and loss > self.best - self.tol
        self.n_idle = self.n_idle + 1 if is_idle else 0
        self.best = min(self.best, loss)
        return self.n_idle


class UpdateRule:
    """Moves a flat vector against gradients, in place. `memory` and `n_steps` are all its state."""

    def __init__(self, x: Array, n_memories: int) -> None:
        self.x, self.memory, self.n_steps = x, np.zeros((n_memories, len(x)), x.dtype), 0
        # What decays for ever is cut off here, since subnormal arithmetic is slow.
        self._negligible = 1e8 * float(np.finfo(x.dtype).tiny)

    def step(self, gradient: Array, rate: float) -> None:
        """Take one step."""
        raise NotImplementedError

    def reach(self, rate: float) -> Array | float:
        """How far a steady gradient of 1 would move each cell in a step."""
        raise NotImplementedError

    def _constants(self, *values: float) -> Array:
        """In the vector's own precision, so that float32 loops stay in float32."""
        return np.array((*values, self._negligible, 0.0), self.x.dtype)


class Momentum(UpdateRule):
    """v ← momentum v − rate g, then x ← x + v. Nesterov's form adds the next v instead."""

    def __init__(self, x: Array, momentum: float = 0.0, nesterov: bool = False) -> None:
        super().__init__(x, 1)
        self._momentum, self._nesterov = fraction("momentum", momentum), bool(nesterov)

    def step(self, gradient: Array, rate: float) -> None:
        self.n_steps += 1
        constants = self._constants(rate, self._momentum)
        _momentum_step(self.x, gradient, self.memory[0], self._nesterov, constants)

    def reach(self, rate: float) -> float:
        return rate / (1 - self._momentum)


class Adam(UpdateRule):
    """x ← x − rate m / (√v + ε), with m and v unbiased running means of g and of g²."""

    def __init__(
        self, x: Array, beta_1: float = 0.9, beta_2: float = 0.999, epsilon: float = 1e-8
    ) -> None:
        super().__init__(x, 2)
        self._betas = fraction("beta_1", beta_1), fraction("beta_2", beta_2)
        self._epsilon = positive("epsilon", epsilon)

    def step(self, gradient: Array, rate: float) -> None:
        self.n_steps += 1
        beta_1, beta_2 = self._betas
        bias, spread_bias = 1 - beta_1**self.n_steps, math.sqrt(1 - beta_2**self.n_steps)
        constants = self._constants(
            rate * spread_bias / bias, 1 - beta_1, 1 - beta_2, self._epsilon * spread_bias
        )
        _adam_step(self.x, gradient, self.memory[0], self.memory[1], constants)

    def reach(self, rate: float) -> Array:
        squares = self.memory[1] / (1 - self._betas[1] ** self.n_steps)
        return rate / (np.sqrt(squares) + self._epsilon)


@compiled
def _momentum_step(
    x: Array, gradient: Array, velocity: Array, nesterov: bool, constants: Array
) -> None:
    rate, momentum, negligible, zero = constants[0], constants[1], constants[2], constants[3]
    for i in range(len(x)):
        push = rate * gradient[i]
        v = momentum * velocity[i] - push
        velocity[i] = zero if abs(v) < negligible else v
        x[i] += momentum * v - push if nesterov else v


@compiled
def _adam_step(x: Array, gradient: Array, mean: Array, square: Array, constants: Array) -> None:
    rate, mean_share, square_share, epsilon = constants[0], constants[1], constants[2], constants[3]
    negligible, zero = constants[4], constants[5]
    for i in range(len(x)):
        g = gradient[i]
        m = mean[i] + mean_share * (g - mean[i])
        v = square[i] + square_share * (g * g - square[i])
        mean[i] = zero if abs(m) < negligible else m
        square[i] = zero if v < negligible else v
        x[i] -= rate * m / (math.sqrt(v) + epsilon)
