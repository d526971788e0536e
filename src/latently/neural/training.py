"""What the perceptron and the networks share in training."""

from typing import Any

import numpy as np

from latently._core.arrays import Array, Seed, generator
from latently._core.checks import fraction
from latently._core.schema import Schema
from latently._core.supervised import SupervisedEstimator
from latently._core.table import Table


class Learner(SupervisedEstimator):
    """Learns on standardised features, and keeps what it needs to carry on."""

    mean_: Array
    scale_: Array
    optimizer_state_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fills_labels(self, schema: Schema) -> bool:
        return schema is vars(self).get("_schema")  # only a fit knows the usual indicators


def counted_rows(table: Table) -> Array:
    """The rows with any weight. The others are not there at all, even to fill a minibatch."""
    return np.arange(len(table)) if table.weights is None else np.flatnonzero(table.weights)


def hold_out(
    rows: Array, strata: Array | None, share: Any, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Rows to train on, and rows to validate on: that share of each stratum, but never all."""
    share = fraction("validation_fraction", share)
    order = rng.permutation(rows)
    is_first = np.arange(len(order)) == 0
    if strata is not None:
        order = order[np.argsort(strata[order], kind="stable")]
        is_first |= np.diff(strata[order], prepend=0) != 0
    is_held = (np.diff(np.floor(share * np.arange(len(order) + 1) + 1e-9)) > 0) & ~is_first
    if np.count_nonzero(is_held) < 2:
        raise ValueError(
            f"validation_fraction={share:g} of {len(rows)} rows is too few to stop early by."
        )
    return np.sort(order[~is_held]), np.sort(order[is_held])


def resumed_generator(random_state: Seed, n_seen: int) -> np.random.Generator:
    """The setting's generator, but another for each continuation, so that no order repeats."""
    rng = generator(random_state)
    return np.random.default_rng([int(rng.integers(2**63)), n_seen]) if n_seen else rng
