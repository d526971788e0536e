"""Fully connected layers: the forward pass and backpropagation.

A layer's values are (units, rows), with the row innermost, so that a layer of one unit vectorises
as well as a wide one. In the loops, `j` is a unit and `r` a row.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from latently._core import simd
from latently._core.arrays import Array
from latently._core.centred import Centred
from latently._core.jit import compiled, inlined
from latently._core.simd import LANES
from latently.neural.losses import Loss
from latently.neural.scaling import csr_parts

ACTIVATIONS = ("identity", "relu", "tanh", "logistic")
_IDENTITY, _RELU, _TANH, _LOGISTIC = range(4)


def count_parameters(sizes: Sequence[int]) -> int:
    """The weights and biases of layers of these sizes, the input first."""
    return sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(sizes))


class Layers:
    """One flat vector, seen as each layer's weights (inputs, units) and biases. Weights lead."""

    def __init__(self, sizes: Sequence[int], dtype: np.dtype[np.floating]) -> None:
        shapes = [*pairwise(sizes), *((size,) for size in sizes[1:])]
        self.flat = np.zeros(count_parameters(sizes), dtype)
        views, start = [], 0
        for shape in shapes:
            views.append(self.flat[start : (start := start + math.prod(shape))].reshape(shape))
        self.weights, self.biases = views[: len(sizes) - 1], views[len(sizes) - 1 :]
        self.all_weights = self.flat[: -sum(sizes[1:])]


class Network:
    """a ← f(W'a + b), layer after layer. The last has no f: its values are the scores."""

    def __init__(self, sizes: Sequence[int], activation: str, dtype: np.dtype[np.floating]) -> None:
        self.sizes, self.dtype = tuple(sizes), dtype
        self.layers = Layers(sizes, dtype)
        self._kind = ACTIVATIONS.index(activation)

    def load(self, weights: Sequence[Array], biases: Sequence[Array]) -> None:
        """Copy parameters in."""
        owned = self.layers.weights + self.layers.biases
        for own, given in zip(owned, [*weights, *biases], strict=True):
            own[...] = given

    def randomize(self, rng: np.random.Generator) -> None:
        """Glorot's uniform start, which keeps the spread of values and of slopes through layers."""
        for weights, biases in zip(self.layers.weights, self.layers.biases, strict=True):
            bound = math.sqrt(6 / sum(weights.shape))
            weights[:] = rng.uniform(-bound, bound, weights.shape)
            biases[:] = rng.uniform(-bound, bound, biases.shape)

    def buffers(self, n_rows: int) -> list[Array]:
        """Room for each layer's values."""
        return [np.empty((size, n_rows), self.dtype) for size in self.sizes[1:]]

    def forward(self, X: Array | Centred, values: list[Array]) -> Array:
        """The scores (outputs, rows) of the features (rows, inputs). It fills `values`."""
        below = X if isinstance(X, Centred) else X.T
        for weights, biases, own in zip(
            self.layers.weights, self.layers.biases, values, strict=True
        ):
            if isinstance(below, Centred):
                own[:] = below.times(weights).T
            else:
                np.matmul(weights.T, below, out=own)
            _activate(own, biases, _IDENTITY if own is values[-1] else self._kind)
            below = own
        return values[-1]

    def scores(self, X: Array | Centred) -> Array:
        """`forward`, in fresh buffers."""
        return self.forward(X, self.buffers(len(X)))

    def backward(
        self, X: Array | Centred, values: list[Array], slopes: list[Array], out: Layers
    ) -> None:
        """The gradient, from `forward`'s values with the loss's slopes in place of the scores."""
        above = values[-1]
        np.add.reduce(above, axis=1, out=out.biases[-1])
        for depth in range(len(values) - 1, 0, -1):
            below = values[depth - 1]
            if len(above) == 1:
                weights, gradient = self.layers.weights[depth], out.weights[depth]
                _from_one_unit(
                    above[0], weights, below, self._kind, gradient, out.biases[depth - 1]
                )
                above = below
                continue
            np.dot(below, above.T, out=out.weights[depth])
            above = np.dot(self.layers.weights[depth], above, out=slopes[depth - 1])
            _through_activation(above, below, self._kind, out.biases[depth - 1])
        if isinstance(X, Centred):
            cells, by_row = csr_parts(X.features), np.ascontiguousarray(above.T)
            _from_stored(*cells, X.owed, by_row, out.biases[0], out.weights[0])
        else:
            np.dot(X.T, above.T, out=out.weights[0])


class Backpropagation:
    """A network's loss on rows, and its gradient, in buffers that are used again."""

    def __init__(self, network: Network, loss: Loss) -> None:
        self._network, self._loss = network, loss
        self._buffers: dict[int, tuple[list[Array], list[Array]]] = {}
        self.gradient = Layers(network.sizes, network.dtype)

    def __call__(self, X: Array | Centred, targets: Array, weights: Array, decay: float) -> float:
        """Σ weight * loss + decay |W|² / 2. Its gradient is left in `gradient`."""
        network, (values, slopes) = self._network, self._room(len(X))
        loss = self._loss(network.forward(X, values), targets, weights)
        network.backward(X, values, slopes, self.gradient)
        if decay:
            own, rate = network.layers.all_weights, network.dtype.type(decay)
            loss += decay / 2 * _decay(own, rate, self.gradient.all_weights)
        return loss

    def value(self, X: Array | Centred, targets: Array, weights: Array, decay: float) -> float:
        """The same without the gradient."""
        loss = self._loss(self._network.forward(X, self._room(len(X))[0]), targets, weights)
        own = self._network.layers.all_weights
        return loss + decay / 2 * float(np.vdot(own, own)) if decay else loss

    def _room(self, n_rows: int) -> tuple[list[Array], list[Array]]:
        if n_rows not in self._buffers:
            self._buffers[n_rows] = self._network.buffers(n_rows), self._network.buffers(n_rows)
        return self._buffers[n_rows]


def _activate(values: Array, biases: Array, kind: int) -> None:
    is_smooth = kind in (_TANH, _LOGISTIC)
    if is_smooth and values.dtype == np.float64:
        _squash(values, biases, kind == _TANH)
        return
    _add_biases(values, biases, kind)
    if is_smooth:  # NumPy's tanh is quick in float32 only
        np.tanh(values, out=values)
    if kind == _LOGISTIC:  # which is (1 + tanh(z / 2)) / 2
        values += 1
        values *= 0.5


@compiled
def _squash(values: Array, biases: Array, is_tanh: bool) -> None:
    """The logistic function, or tanh, which is that stretched to twice the height and slope."""
    stretch = 2.0 if is_tanh else 1.0
    for j in range(len(values)):
        for r in range(0, values.shape[1], LANES):
            exponent = (simd.load_clipped(values, (j, r)) + biases[j]) * -stretch
            odds = simd.exp(simd.minimum(exponent, 100.0))
            simd.store_clipped(values, (j, r), stretch / (odds + 1.0) + (1.0 - stretch))


@compiled
def _add_biases(values: Array, biases: Array, kind: int) -> None:
    zero, factor = np.float32(0), np.float32(0.5 if kind == _LOGISTIC else 1.0)
    for j in range(len(values)):
        row, bias = values[j], biases[j]
        for r in range(len(row)):
            z = (row[r] + bias) * factor
            row[r] = zero if kind == _RELU and z < zero else z


@inlined
def _times_derivative(slope: Any, a: Any, kind: int) -> Any:
    """Each f gives its derivative from its own value."""
    zero, one = np.float32(0), np.float32(1)
    if kind == _RELU:
        return slope if a > zero else zero
    if kind == _TANH:
        return slope * (one - a * a)
    return slope * a * (one - a) if kind == _LOGISTIC else slope


@compiled
def _through_activation(slopes: Array, values: Array, kind: int, bias_slopes: Array) -> None:
    """From slopes by a layer's values to slopes by its inputs, and their sums over the rows."""
    for j in range(len(slopes)):
        row, a, total = slopes[j], values[j], np.float32(0)
        for r in range(len(row)):
            row[r] = slope = _times_derivative(row[r], a[r], kind)
            total += slope
        bias_slopes[j] = total


@compiled
def _from_one_unit(
    above: Array, weights: Array, values: Array, kind: int, gradient: Array, bias_slopes: Array
) -> None:
    """A whole backward step from a layer of one unit, in one pass. Slopes replace the values."""
    for j in range(len(values)):
        row, weight, pull, total = values[j], weights[j, 0], np.float32(0), np.float32(0)
        for r in range(len(row)):
            pull += row[r] * above[r]
            row[r] = slope = _times_derivative(weight * above[r], row[r], kind)
            total += slope
        gradient[j, 0], bias_slopes[j] = pull, total


@compiled
def _from_stored(
    starts: Array,
    places: Array,
    cells: Array,
    owed: Any,
    slopes: Array,
    bias_slopes: Array,
    gradient: Array,
) -> None:
    """The first layer's gradient from sparse features, and the slopes (rows, units)."""
    for i in range(len(owed)):
        own, factor = gradient[i], -owed[i]
        for j in range(len(own)):
            own[j] = factor * bias_slopes[j]
    for r in range(len(slopes)):
        for cell in range(starts[r], starts[r + 1]):
            own, factor, row = gradient[places[cell]], cells[cell], slopes[r]
            for j in range(len(own)):
                own[j] += factor * row[j]


@compiled
def _decay(weights: Array, rate: Any, gradient: Array) -> float:
    """Add the penalty's gradient, and return |W|²."""
    # An idle unit's weights would shrink into the subnormal numbers, whose arithmetic is slow.
    zero, negligible = np.float32(0), np.float32(1e-12)
    total = zero
    for i in range(len(weights)):
        weight = zero if abs(weights[i]) < negligible else weights[i]
        gradient[i] += rate * weight
        total += weight * weight
    return float(total)
