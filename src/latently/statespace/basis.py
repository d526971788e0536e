"""Fixing the state's basis, which the likelihood leaves free, so that draws can be compared."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import null_space, qr

from latently._core.arrays import Array
from latently._core.checks import fits_in_memory
from latently.inference.kalman.system import root
from latently.statespace.freedom import Freedom
from latently.statespace.parameters import Parameters

_NEGLIGIBLE = 1e-7
_LAG_DISCOUNT = 0.2  # a column's present is preferred to another's future, unless it adds little
_STEPS_COMPARED = 8  # of a parameter that varies with time


def in_basis(params: Parameters, change: Array, names: Collection[str]) -> Parameters:
    """With these parameters as they are for the state `change @ x`."""
    inverse, moved = np.linalg.inv(change), dict[str, Any]()
    for name in names:
        left, right = _sides(name, params)
        value = getattr(params, name)
        value = value @ change.T if _is_vector(name) else change @ value if left else value
        moved[name] = value @ (change.T if name.endswith("cov") else inverse) if right else value
    return replace(params, **moved)


def _is_vector(name: str) -> bool:
    return name in ("initial_mean", "transition_offset")


def _sides(name: str, params: Parameters) -> tuple[bool, bool]:
    """Whether a parameter's rows, and its columns, are those of the states."""
    if name in ("transition", "initial_cov", "transition_cov"):
        return (name != "transition_cov" or params.noise_loading is None,) * 2
    return name in ("control", "noise_loading") or _is_vector(name), name == "observation"


def _tangents(params: Parameters, name: str, freedom: Freedom) -> Array:
    """How each cell of a parameter moves with each cell of the change of basis, (n², cells)."""
    n, value = params.n_states, getattr(params, name)
    value = value[:_STEPS_COMPARED] if name in params.varying else value[None]
    value = value[..., None] if _is_vector(name) else value
    changes, (left, right) = np.eye(n * n).reshape(-1, 1, n, n), _sides(name, params)
    moves = changes @ value if left else 0.0
    if right:
        moves = moves + value @ (changes.mT if name.endswith("cov") else -changes)
    if name in freedom.free and name in freedom.diagonal:
        moves = moves * (1 - np.eye(n))
    elif name == "noise_loading" and "transition_cov" in {*freedom.free} - {*freedom.diagonal}:
        moves = moves - value @ np.linalg.pinv(value) @ moves  # the noise can make up for the rest
    return np.reshape(moves, (n * n, -1))


def pinned(
    params: Parameters, freedom: Freedom, held: Collection[str], states: Array, outputs: Array
) -> tuple[Parameters, dict[str, Array], Array]:
    """The model in a basis that some cells of `observation` and `transition` fix, if held.

    `states` is the covariance of the states over time, and `outputs` each column's spread. Returns
    the parameters, the cells to hold by name, and the change of basis that was made.
    """
    n, names = params.n_states, [m for m in ("observation", "transition") if m in freedom.free]
    if not names:
        return params, {}, np.eye(n)
    fits_in_memory(40 * n**3 * (n + len(outputs)), f"Sampling with {n} states", "Use fewer.")
    bound = [name for name in (*held, *freedom.diagonal) if any(_sides(name, params))]
    plain = in_basis(params, np.diag(states.diagonal() ** -0.5), {*bound, *names})
    plain = replace(plain, observation=plain.observation / outputs[:, None])
    ties = [_tangents(plain, name, freedom) for name in bound]
    ties = [each / (abs(each).max(initial=0.0) + _NEGLIGIBLE) for each in ties]
    loose = null_space(np.hstack([np.zeros((n * n, 1)), *ties]).T, _NEGLIGIBLE).T
    if (
        len(loose) == n * n
        and "observation" in names
        and not params.varying.keys() & {"transition"}
    ):
        change, anchors = _anchors(params, root(states).T, outputs)
        if np.linalg.cond(change @ root(states).T / outputs[[j for j, _ in anchors], None]) < 1e10:
            moving = {*freedom.free, *({"noise_loading"} & params.values.keys())}
            return (*_anchored(in_basis(params, change, moving), anchors, names), change)
    tangents: dict[str, Array] = {name: loose @ _tangents(plain, name, freedom) for name in names}
    return params, _steepest_cells(params, tangents) if len(loose) else {}, np.eye(n)


def _anchors(
    params: Parameters, spread: Array, outputs: Array
) -> tuple[Array, list[tuple[int, int]]]:
    """States that are the expected values of some columns, now or some steps ahead.

    Each in turn is the one that adds most to those before it. Returns them as rows over the old
    states, and as (column, steps ahead).
    """
    rows, lags = params.observation.copy(), np.zeros(len(outputs), int)
    chosen, unexplained = {}, np.eye(params.n_states)
    for _ in range(params.n_states):
        news = rows @ spread @ unexplained / outputs[:, None]
        j = int((np.linalg.norm(news, axis=1) * _LAG_DISCOUNT**lags).argmax())
        chosen[j, int(lags[j])] = rows[j].copy()
        unexplained -= np.outer(news[j], news[j]) / (news[j] @ news[j] or 1.0)
        rows[j], lags[j] = rows[j] @ params.transition, lags[j] + 1
    return np.array([chosen[anchor] for anchor in sorted(chosen)]), sorted(chosen)


def _anchored(
    params: Parameters, anchors: list[tuple[int, int]], names: Collection[str]
) -> tuple[Parameters, dict[str, Array]]:
    """With the rows that only pick out a state made exact, and marked as held."""
    values: dict[str, Any] = {name: getattr(params, name).copy() for name in names}
    cells = {name: np.zeros(value.shape, bool) for name, value in values.items()}
    for state, (column, lag) in enumerate(anchors):
        name, row = ("transition", state - 1) if lag else ("observation", column)
        if name in names:
            values[name][row], cells[name][row] = np.eye(len(anchors))[state], True
    return replace(params, **values), cells


def _steepest_cells(params: Parameters, tangents: Mapping[str, Array]) -> dict[str, Array]:
    """Just enough cells to stop every loose change of basis, from `observation` if possible."""
    weighted = [each * (1.0 if name == "observation" else 0.01) for name, each in tangents.items()]
    triangle, order = qr(np.hstack(weighted), mode="r", pivoting=True)
    is_held = np.zeros(len(order), bool)
    is_held[order[: np.count_nonzero(abs(triangle.diagonal()) > _NEGLIGIBLE)]] = True
    parts = np.split(is_held, [weighted[0].shape[1]])
    return {
        n: part.reshape(getattr(params, n).shape) for n, part in zip(tangents, parts, strict=False)
    }
