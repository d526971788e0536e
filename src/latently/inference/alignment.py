"""Undoing label switching: a draw's components are matched to a reference, by the rows they hold.

This is the method of Papastamoulis and Iliopoulos (2010). It knows nothing of the parameters, so it
serves every family.
"""

from collections.abc import Iterable

import numpy as np
import scipy

from latently._core.arrays import Array


class Alignment:
    """`pivot` (n,) is each row's component in the reference. Only those of one kind may swap."""

    def __init__(self, pivot: Array, kinds: Array) -> None:
        self._count = count = len(kinds)
        self._cells = pivot * count
        # Half a row settles ties in favour of leaving the labels alone.
        self._bonus = np.where(kinds[:, None] == kinds, 0.5 * np.eye(count), -np.inf)

    def order(self, components: Array) -> Array:
        """For each component of the reference, the one of this draw that stands for it."""
        shared = np.bincount(self._cells + components, minlength=self._count**2)
        overlaps = shared.reshape(self._bonus.shape) + self._bonus
        return scipy.optimize.linear_sum_assignment(overlaps, maximize=True)[1]


def kinds_of(count: int, marks: Iterable[tuple[Array, int]], named: Iterable[int]) -> Array:
    """A number for each component, the same for those that the model cannot tell apart.

    `marks` are the priors and held values, each with how many leading axes are of components.
    The `named` components have rows that are known to be theirs.
    """
    marks, kinds = list(marks), np.arange(count)
    founders: list[int] = []

    def can_swap(one: int, other: int) -> bool:
        order = np.arange(count)
        order[[one, other]] = other, one
        return all(np.array_equal(mark, mark[np.ix_(*[order] * axes)]) for mark, axes in marks)

    for component in sorted(set(range(count)) - set(named)):
        kinds[component] = next((f for f in founders if can_swap(f, component)), component)
        if kinds[component] == component:
            founders.append(component)
    return kinds


def reorder(draws: Array, orders: Array, n_axes: int = 1) -> Array:
    """Put draws (chain, draw, K, ...) in their `orders` (chain, draw, K), in place."""
    for chain, draw in np.argwhere((orders != np.arange(orders.shape[2])).any(axis=2)):
        draws[chain, draw] = draws[chain, draw][np.ix_(*[orders[chain, draw]] * n_axes)]
    return draws
