"""Extrapolation of a slow fixed-point iteration, by Anderson's method with a horizon.

The last few points x and their steps f give a linear model of the iteration. Anderson's method
jumps to that model's fixed point, which may be a saddle behind us. Here the jump is instead one
implicit step of length `horizon` along the model's flow, which leaves saddles as EM does. The
horizon grows while jumps succeed, and at infinity the method is Anderson's.
"""

import numpy as np
from scipy.linalg.lapack import dgesv

from latently._core.arrays import Array

_MEMORY = 10
_MOST_CELLS = 2**23  # in the memory, which is shorter for very large models
_SHORTEST, _LONGEST = 2.0, 1e6
_GROWTH, _SHRINKAGE = 1.4, 3.0
_RIDGE = 1e-8


class Extrapolator:
    """Remembers an iteration's steps, and proposes where they lead."""

    def __init__(self) -> None:
        self._horizon = _SHORTEST
        self._last: tuple[Array, Array] | None = None
        self._moves: list[Array] = []
        self._turns: list[Array] = []  # how the step changed over each move
        self._slowness: list[float] = []

    @property
    def slowness(self) -> float:
        """About how many steps the slowest mode seen lately takes to shrink by a factor e."""
        return max(self._slowness, default=1.0)

    def record(self, point: Array, following: Array) -> None:
        """Note that the iteration takes `point` to `following`."""
        step = following - point
        if self._last is not None:
            move, turn = point - self._last[0], step - self._last[1]
            if size := turn.dot(turn):
                memory = min(max(_MOST_CELLS // len(point), 2), _MEMORY)
                self._moves = [*self._moves, move][-memory:]
                self._turns = [*self._turns, turn][-memory:]
                self._slowness = [*self._slowness, float(move.dot(move) / size) ** 0.5][-_MEMORY:]
        self._last = point, step

    def propose(self) -> Array | None:
        """The point to try after the last one recorded, once there is enough to go on."""
        if self._last is None or len(self._moves) < 2:
            return None
        point, step = self._last
        moves = np.array(self._moves)
        effects = moves / self._horizon - self._turns
        gram = effects.dot(effects.T)
        diagonal = gram.ravel()[:: len(gram) + 1]
        diagonal += diagonal * _RIDGE + 1e-300
        *_, mix, is_singular = dgesv(gram, effects.dot(step))
        return None if is_singular else point + step + mix.dot(moves - effects)

    def judge(self, succeeded: bool) -> None:
        """Look further after a proposal that succeeded, and less far after one that failed."""
        horizon = self._horizon * _GROWTH if succeeded else self._horizon / _SHRINKAGE
        self._horizon = min(max(horizon, _SHORTEST), _LONGEST)
