"""What chains and hidden chains share: structural zeros, stickiness, and looking ahead."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.checks import fits_in_memory, whole_number
from latently._core.sequences import Arrangement
from latently.distributions.priors import Dirichlet

_OWN = ("startprob", "transmat")


def structured_priors(
    priors: Mapping[str, Dirichlet], init: Mapping[str, Any], stickiness: Array | None = None
) -> dict[str, Dirichlet]:
    """The priors with any `stickiness` (K, K) added, and with no count where `init` has a zero."""
    alphas = {name: prior.concentration for name, prior in priors.items()}
    if stickiness is not None:
        alphas["transmat"] = alphas.get("transmat", 1.0) + stickiness
    return {name: Dirichlet(alpha) for name, alpha in where_allowed(alphas, init, 1.0).items()}


def where_allowed(
    alphas: Mapping[str, Array], init: Mapping[str, Any], otherwise: float
) -> dict[str, Array]:
    """The concentrations, with `otherwise` in the cells that a zero in `init` rules out."""
    return {name: np.where(init.get(name, 1) > 0, a, otherwise) for name, a in alphas.items()}


def count_zeros(init: Mapping[str, Any], fixed: Collection[str]) -> int:
    """The probabilities that are not free, because `init` has them at zero."""
    given = [np.asarray(init[name], float) for name in _OWN if name in init and name not in fixed]
    return sum(values.size - int(np.count_nonzero(values)) for values in given)


def ahead(last: Array, rows: Array, steps: int, arrangement: Arrangement) -> Array:
    """From each sequence's last state (S, K), the next ones: (S, steps, K) or (steps, K).

    `rows` are transition matrices or, where the states are histories, lead from those to labels.
    """
    fits_in_memory(
        8 * whole_number("steps", steps) * last.size, "The forecast", "Ask for fewer steps."
    )
    laws, places = np.empty((len(last), steps, last.shape[1])), np.diff(arrangement.bounds) - 1
    n_labels = rows.shape[-1]
    for step in range(steps):
        if rows.shape[1] > n_labels:  # a history drops its oldest label, and gains the next
            parts = last.reshape(len(last), n_labels, -1), rows.reshape(n_labels, -1, n_labels)
            laws[:, step] = last = np.einsum("sir,irj->srj", *parts).reshape(last.shape)
        elif len(rows) == 1:
            laws[:, step] = last = last @ rows[0]
        else:
            laws[:, step] = last = np.einsum("si,sij->sj", last, rows[places + step])
    return laws[0] if arrangement.is_single else laws
