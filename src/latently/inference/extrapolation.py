"""Extrapolation of a slow fixed-point iteration: Anderson's method with a horizon, and momentum.

The last few points x and their steps f give a linear model of the iteration. Anderson's method
jumps to that model's fixed point, which may be a saddle behind us. Here the jump is instead one
implicit step of length `horizon` along the model's flow, which leaves saddles as EM does. The
horizon grows while jumps succeed, and at infinity the method is Anderson's.

A long climb of many coordinates has more slow modes than the model can hold, and its path bends.
There Nesterov's momentum takes half the passes, so the two take turns, each until it fails.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgesv

from latently._core.arrays import Array

_MEMORY = 10
_MOST_CELLS = 2**23  # in the memory, which is shorter for very large models
_SHORTEST, _LONGEST = 2.0, 1e6
_GROWTH, _SHRINKAGE = 1.4, 3.0
_RIDGES = [1 + 1e-8 * np.eye(count) for count in range(_MEMORY + 1)]
_FEW_COORDINATES = 4 * _MEMORY
_STRETCH = 1.2  # of a step under momentum, which is stable up to 4 / 3


class Proposal(NamedTuple):
    """A point to try."""

    target: Array
    reach: float  # about how many times its gain is still to come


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
        self._coasted: int | None = None  # the steps under momentum, while it has its turn

    @property
    def is_coasting(self) -> bool:
        """Whether momentum has its turn, which a plain step would spoil."""
        return self._coasted is not None

    @property
    def _may_coast(self) -> bool:
        return self._count >= _MEMORY and self._moves.shape[1] > _FEW_COORDINATES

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
                if self._count == _MEMORY and self._may_coast:
                    self._coasted = 0
        self._last = point, step

    def propose(self) -> Proposal | None:
        """The point to try after the last one recorded, once there is enough to go on."""
        if self._last is None or self._count < 2:
            return None
        if self._coasted is not None:
            return self._coast(*self._last, momentum=1 - 2 / (self._coasted + 8))
        return self._jump(*self._last)

    def _jump(self, point: Array, step: Array) -> Proposal | None:
        moves = self._moves[: self._count]
        effects = moves / self._horizon - self._turns[: self._count]
        gram = effects.dot(effects.T) * _RIDGES[len(moves)]
        *_, mix, is_singular = dgesv(gram, effects.dot(step))
        return None if is_singular else Proposal(point + step + mix.dot(moves - effects), 1.0)

    def _coast(self, point: Array, step: Array, momentum: float) -> Proposal:
        newest = (self._count - 1) % len(self._moves)
        move = _STRETCH * step + momentum * (self._moves[newest] + _STRETCH * self._turns[newest])
        steps_worth = math.sqrt(move.dot(move) / (step.dot(step) + 1e-300))
        return Proposal(point + move, self.slowness / max(steps_worth, 1.0))

    def judge(self, succeeded: bool) -> None:
        """Look further after a proposal that succeeded. After one that failed, change over."""
        if self._coasted is None:
            horizon = self._horizon * _GROWTH if succeeded else self._horizon / _SHRINKAGE
            self._horizon = min(max(horizon, _SHORTEST), _LONGEST)
            self._coasted = 0 if self._may_coast and not succeeded else None
        elif succeeded:
            self._coasted += 1
        else:
            self._horizon, self._coasted = max(self._horizon, self._coasted), None
