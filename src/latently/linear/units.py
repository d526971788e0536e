"""Other units for a learned prior, which may else erase narrow columns for a wide one's sake."""

import numpy as np

from latently._core.arrays import Array

SLIGHT = 0.05  # the prior's precision, over that which the rows give the narrowest column

_UNLIKE, _WILDLY_UNLIKE = 3, 100  # ratios of two columns' spreads
_CLEAR, _DECISIVE = 3, 10  # log evidence


def rival_units(
    spreads: Array, means: Array, live: Array, benefit_of_doubt: float
) -> list[tuple[float, Array]]:
    """What the features might be divided by, each after the log evidence that it is granted."""
    # Without an intercept, the spreads are about zero.
    is_flag = np.isclose(spreads**2, [means * (1 - means), means], 1e-9, 0).any(axis=0)
    of_flags, spreads = np.where(is_flag, spreads, 1.0), np.where(is_flag, 1.0, spreads)
    rivals, capped, favour = list[tuple[float, Array]](), np.maximum(spreads, 1.0), 0.0
    if (ratio := capped[live].max() / capped[live].min()) > _UNLIKE:
        favour = benefit_of_doubt if ratio > _WILDLY_UNLIKE else -_CLEAR
        rivals.append((favour, capped))
    # Enlarging a column that the rows barely reach, such as a far bump, would blow it up.
    if spreads[live].min() * _UNLIKE < min(spreads[live].max(), 1.0):
        rivals.append((max(favour, 0.0) - _DECISIVE, spreads))
    if of_flags[live].min() * _UNLIKE < 1:  # rare flags may have large effects
        rivals.append((max(favour, 0.0) - _CLEAR, capped * of_flags))
    return rivals
