"""Bayesian networks over discrete variables.

The estimator is imported on first use. A `Network` can be read and queried without scikit-learn.
"""

from typing import TYPE_CHECKING

import lazy_loader  # type: ignore[import-untyped]

if TYPE_CHECKING:
    from latently.bayesnet.model import BayesianNetwork as BayesianNetwork

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, (), {"model": ["BayesianNetwork"]})
