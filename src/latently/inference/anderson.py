"""Extrapolation of a slow fixed-point iteration, by Anderson's method with a horizon.

The last few points x and their steps f give a linear model of the iteration. Anderson's method
jumps to that model's fixed point, which may be a saddle behind us. Here the jump is instead one
implicit step of length `horizon` along the model's flow, which leaves saddles as EM does. The
horizon grows while jumps succeed, and at infinity the method is Anderson's.
"""

import math
from collections import deque

import numpy as np
from scipy.linalg.lapack import dgesv

from latently._core.arrays import Array

_MEMORY = 10
_MOST_CELLS = 2**23  # in the memory, which is shorter for very large models
_SHORTEST, _LONGEST = 2.0, 1e6
_GROWTH, _SHRINKAGE = 1.4, 3.0
_RIDGES = [1 + 1e-8 * np.eye(count) for count in range(_MEMORY + 1)]


class Extrapolator:
    """Remembers an iteration's steps, and proposes where they lead.

    `slowness` is about how many steps the slowest mode seen lately takes to shrink by a factor e.
    """

    def __init__(self) -> None:
        self.slowness, self._horizon = 1.0, _SHORTEST
        self._last: tuple[Array, Array] | None = None
        self._count = 0
        self._moves = self._turns = np.empty((0, 0))  # a turn is how the step changed over a move
        self._ratios: deque[float] = deque(maxlen=_MEMORY)

    def record(self, point: Array, following: Array) -> None:
        """Note that the iteration takes `point` to `following`."""
        step = following - point
        if self._last is None:
            memory = min(max(_MOST_CELLS // len(point), 2), _MEMORY)
            self._moves, self._turns = np.empty((2, memory, len(point)))
        else:
            move, turn = point - self._last[0], step - self._last[1]
            if size := float(turn.dot(turn)):
                oldest = self._count % len(self._moves)
                self._moves[oldest], self._turns[oldest] = move, turn
                self._count += 1
                self._ratios.append(float(move.dot(move)) / size)
                self.slowness = math.sqrt(max(self._ratios))
        self._last = point, step

    def propose(self) -> Array | None:
        """The point to try after the last one recorded, once there is enough to go on."""
        if self._last is None or self._count < 2:
            return None
        (point, step), moves = self._last, self._moves[: self._count]
        effects = moves / self._horizon - self._turns[: self._count]
        gram = effects.dot(effects.T) * _RIDGES[len(moves)]
        *_, mix, is_singular = dgesv(gram, effects.dot(step))
        return None if is_singular else point + step + mix.dot(moves - effects)

    def judge(self, succeeded: bool) -> None:
        """Look further after a proposal that succeeded, and less far after one that failed."""
        horizon = self._horizon * _GROWTH if succeeded else self._horizon / _SHRINKAGE
        self._horizon = min(max(horizon, _SHORTEST), _LONGEST)
