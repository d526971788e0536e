"""The long-run behaviour of a transition matrix. That over many histories is a sparse one."""

import contextlib
import math
from typing import Any

import numpy as np
import scipy

from latently._core.arrays import Array
from latently._core.checks import fits_in_memory
from latently._core.jit import compiled

# The stationary law does not depend on the matrix's scale, and this one lifts subnormal numbers.
_LIFT, _LEAST_EXIT = 2.0**200, 1e-300
_MOST_DENSE_HISTORIES = 128
_REMOVED_SINGLY = 32  # more states are halved, so that matrix products do the work
_AGREEMENT = 1e-14
_DENSE_GAIN = 20  # how much sooner a dense product does its arithmetic than a sparse one


def over_histories(rows: Array) -> Any:
    """The transition matrix (S, S), from the next label's probabilities (S, K)."""
    count, n_labels = rows.shape
    if count == n_labels:
        return rows
    sources, labels = np.nonzero(rows)
    targets, shape = sources * n_labels % count + labels, (count, count)
    if count > _MOST_DENSE_HISTORIES:
        return scipy.sparse.csr_array((rows[sources, labels], (sources, targets)), shape)
    matrix = np.zeros(shape)
    matrix[sources, targets] = rows[sources, labels]
    return matrix


def _dense(matrix: Any) -> Array:
    if isinstance(matrix, np.ndarray):
        return matrix
    what = f"A chain that mixes so slowly over {matrix.shape[0]:,} histories"
    fits_in_memory(4 * matrix.shape[0] ** 2, what, "Use a lower order.")
    return matrix.toarray()


def _affordable_steps(matrix: Any, width: int) -> int:
    """The products with so many vectors that cost less than a dense method, and end in minutes."""
    if isinstance(matrix, np.ndarray):
        return 0
    return min(matrix.shape[0] ** 3 // _DENSE_GAIN, 10**11) // (matrix.nnz * width)


def labels_after(rows: Array, steps: int) -> Array:
    """The distribution of the label so many steps after each history, (S, K)."""
    matrix, n_labels = over_histories(rows), rows.shape[1]
    laws = np.tile(np.eye(n_labels), (len(rows) // n_labels, 1))
    for step in range(min(steps, _affordable_steps(matrix, n_labels))):
        laws = matrix @ laws
        if step + 1 == steps or abs(laws - laws[0]).max() <= _AGREEMENT:  # later ones average these
            return laws
    if not steps:
        return laws
    return _power(_dense(matrix), steps).reshape(len(rows), -1, n_labels).sum(axis=1)


def _power(matrix: Array, exponent: int) -> Array:
    """By squaring. Rows are renormalised, or their rounding would grow with the exponent."""
    power = matrix
    for bit in f"{exponent:b}"[1:]:
        power = power @ power @ matrix if bit == "1" else power @ power
        power /= power.sum(axis=1, keepdims=True)
        if (np.ptp(power, axis=0) <= _AGREEMENT * power[0]).all():  # the start is forgotten
            break
    return power


def closed_classes(matrix: Any) -> list[Array]:
    """The sets of states that reach one another and are never left."""
    if isinstance(matrix, np.ndarray) and matrix.all():
        return [np.arange(len(matrix))]
    links = scipy.sparse.csr_array(matrix > 0)
    count, classes = scipy.sparse.csgraph.connected_components(links, connection="strong")
    sources, targets = links.nonzero()
    is_left = np.isin(range(count), classes[sources[classes[sources] != classes[targets]]])
    return sorted((np.flatnonzero(classes == c) for c in np.flatnonzero(~is_left)), key=min)


def is_irreducible(matrix: Any) -> bool:
    """Whether every state can reach every other."""
    return len(closed_classes(matrix)[0]) == matrix.shape[0]


def stationary_laws(matrix: Any) -> Array:
    """One stationary distribution for each closed class, (classes, K). Any other mixes these."""
    if isinstance(matrix, np.ndarray):
        law, is_unique = _solve(matrix)
        if is_unique:
            return law[None]
    classes = closed_classes(matrix)
    laws = np.zeros((len(classes), matrix.shape[0]))
    for law, states in zip(laws, classes, strict=True):
        law[states] = _settle(matrix[states][:, states])
    return laws


def _settle(matrix: Any) -> Array:
    """An irreducible chain's law. Slow drift looks like rest, so two unlike starts must meet."""
    laws = np.random.default_rng(0).dirichlet(np.full(matrix.shape[0], 0.2), 2).T
    backwards = matrix.T
    for _ in range(_affordable_steps(matrix, 2)):
        laws = 0.25 * laws + 0.75 * (backwards @ laws)  # staying put at times undoes any period
        laws /= laws.sum(axis=0)
        if abs(laws[:, 0] - laws[:, 1]).sum() <= _AGREEMENT:
            return laws.mean(axis=1)
    return _solve(_dense(matrix))[0]


def _solve(matrix: Array) -> tuple[Array, bool]:
    """A stationary law, and whether every state leads to the first: if not, it may be none."""
    work, law = np.multiply(matrix, _LIFT, order="C"), np.empty(len(matrix))
    _remove_states(work, 1, len(law))
    _restore_states(work, law)
    return law, bool(work.diagonal()[1:].min(initial=1.0) > _LEAST_EXIT)


def _remove_states(matrix: Array, first: int, stop: int) -> None:
    """From the last down (Grassmann, Taksar and Heyman), which never subtracts.

    Each leaves in its column the ways in from earlier states, on the diagonal its total of ways out
    to them, and in its row their shares. Those states' own moves are left to the caller to update.
    """
    if stop - first <= _REMOVED_SINGLY:
        _remove_singly(matrix, first, stop)
        return
    middle = (first + stop) // 2
    _remove_states(matrix, middle, stop)
    entries, shares = matrix[:middle, middle:stop], matrix[middle:stop, :middle]
    top, left = entries.any(axis=1).argmax(), shares.any(axis=0).argmax()  # of a band
    own, beside = slice(max(top, first), middle), slice(max(left, first), middle)
    matrix[own, left:middle] += entries[own] @ shares[:, left:]
    matrix[top:first, beside] += entries[top:first] @ shares[:, beside]
    _remove_states(matrix, first, middle)


@compiled
def _remove_singly(matrix: Array, first: int, stop: int) -> None:
    for back in range(stop - first):
        last, exits = stop - 1 - back, 0.0
        for j in range(last):
            exits += matrix[last, j]
        matrix[last, last] = exits = max(exits, _LEAST_EXIT)
        for j in range(last):
            matrix[last, j] /= exits
        for i in range(last):
            via = matrix[i, last]
            for j in range(np.uintp(first if i < first else 0), np.uintp(last if via else 0)):
                matrix[i, j] += via * matrix[last, j]


@compiled
def _restore_states(matrix: Array, law: Array) -> None:
    law[0] = 1.0
    for last in range(1, len(law)):
        entries, exits = 0.0, matrix[last, last]
        for i in range(last):
            entries += law[i] * matrix[i, last]
        law[last], rest = entries / (entries + exits), exits / (entries + exits)
        for i in range(last):
            law[i] *= rest


def period(matrix: Any) -> int:
    """The steps after which the long-run pattern repeats: 1 if the chain is aperiodic."""
    periods = []
    for states in closed_classes(matrix):
        if not matrix.diagonal()[states].any():
            links = scipy.sparse.csr_array(matrix[states][:, states] > 0)
            depths = scipy.sparse.csgraph.shortest_path(links, unweighted=True, indices=0)
            sources, targets = links.nonzero()
            periods.append(np.gcd.reduce((depths[sources] + 1 - depths[targets]).astype(int)))
    return math.lcm(*periods)


def convergence_rate(matrix: Any) -> float:
    """The second largest modulus of an eigenvalue: the factor by which a step shrinks an error."""
    if matrix.shape[0] == 1:
        return 0.0
    return min(float(np.sort(np.abs(_leading_eigenvalues(matrix)))[-2]), 1.0)


def _leading_eigenvalues(matrix: Any) -> Array:
    """Two at least."""
    if not isinstance(matrix, np.ndarray):
        if len(closed_classes(matrix)) > 1 or period(matrix) > 1:
            return np.ones(2)
        # Many lie near one circle, and a search for two alone may settle on the wrong ones.
        start = np.random.default_rng(0).random(matrix.shape[0])
        with contextlib.suppress(scipy.sparse.linalg.ArpackError):
            return scipy.sparse.linalg.eigs(
                matrix, 8, v0=start, ncv=64, maxiter=500, tol=1e-10, return_eigenvectors=False
            )
    return np.linalg.eigvals(_dense(matrix))
