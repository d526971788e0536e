"""The long-run behaviour of a transition matrix."""

import math

import numpy as np
import scipy

from latently._core.arrays import Array
from latently._core.jit import compiled

# The stationary law does not depend on the matrix's scale, and this one lifts subnormal numbers.
_LIFT, _LEAST_EXIT = 2.0**200, 1e-300


def matrix_power(matrix: Array, exponent: int) -> Array:
    """By squaring. Rows are renormalised, or their rounding would grow with the exponent."""
    power = np.eye(len(matrix))
    for bit in reversed(f"{exponent:b}"):
        power = power @ matrix if bit == "1" else power
        matrix = matrix @ matrix
        matrix /= matrix.sum(axis=1, keepdims=True)
    return power


def closed_classes(matrix: Array) -> list[Array]:
    """The sets of states that reach one another and are never left."""
    if matrix.all():
        return [np.arange(len(matrix))]
    links = scipy.sparse.csr_array(matrix > 0)
    count, classes = scipy.sparse.csgraph.connected_components(links, connection="strong")
    sources, targets = np.nonzero(matrix)
    is_left = np.isin(range(count), classes[sources[classes[sources] != classes[targets]]])
    return sorted((np.flatnonzero(classes == c) for c in np.flatnonzero(~is_left)), key=min)


def is_irreducible(matrix: Array) -> bool:
    """Whether every state can reach every other."""
    return len(closed_classes(matrix)[0]) == len(matrix)


def stationary_laws(matrix: Array) -> Array:
    """One stationary distribution for each closed class, (classes, K). Any other mixes these."""
    law, is_unique = _solve(matrix)
    if is_unique:
        return law[None]
    classes = closed_classes(matrix)
    laws = np.zeros((len(classes), len(matrix)))
    for law, states in zip(laws, classes, strict=True):
        law[states] = _solve(matrix[np.ix_(states, states)])[0]
    return laws


def _solve(matrix: Array) -> tuple[Array, bool]:
    """A stationary law, and whether every state leads to the first: if not, it may be none."""
    law = np.empty(len(matrix))
    return law, _remove_states(np.multiply(matrix, _LIFT, order="C"), law)


@compiled
def _remove_states(matrix: Array, law: Array) -> bool:
    """One at a time, and back again (Grassmann, Taksar and Heyman), which never subtracts."""
    all_lead_down = True
    for back in range(1, len(law)):
        last, exits = len(law) - back, 0.0
        for j in range(last):
            exits += matrix[last, j]
        all_lead_down &= exits > _LEAST_EXIT
        matrix[last, last] = exits = max(exits, _LEAST_EXIT)
        for j in range(last):
            law[j] = matrix[last, j] / exits
        for i in range(last):
            via = matrix[i, last]
            for j in range(last if via else 0):
                matrix[i, j] += via * law[j]
    law[0] = 1.0
    for last in range(1, len(law)):
        entries, exits = 0.0, matrix[last, last]
        for i in range(last):
            entries += law[i] * matrix[i, last]
        law[last], rest = entries / (entries + exits), exits / (entries + exits)
        for i in range(last):
            law[i] *= rest
    return all_lead_down


def period(matrix: Array) -> int:
    """The steps after which the long-run pattern repeats: 1 if the chain is aperiodic."""
    periods = []
    for states in closed_classes(matrix):
        if not matrix.diagonal()[states].any():
            links = scipy.sparse.csr_array(matrix[np.ix_(states, states)] > 0)
            depths = scipy.sparse.csgraph.shortest_path(links, unweighted=True, indices=0)
            sources, targets = links.nonzero()
            periods.append(np.gcd.reduce((depths[sources] + 1 - depths[targets]).astype(int)))
    return math.lcm(*periods)


def convergence_rate(matrix: Array) -> float:
    """The second largest modulus of an eigenvalue: the factor by which a step shrinks an error."""
    moduli = np.sort(np.abs(np.linalg.eigvals(matrix)))
    return min(float(moduli[-2]), 1.0) if len(matrix) > 1 else 0.0
