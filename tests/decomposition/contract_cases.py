"""The factor models, as the contract suite sees them."""

import numpy as np
from scipy import stats

import latently as lt
from tests.contract.families import COLUMN_SCALE, FAMILIES, SCALE, SHIFT
from tests.contract.models import ModelCase


def covariance(p):
    components = np.atleast_2d(p["components"])
    correlation = p.get("factor_correlation", np.eye(len(components)))
    noise = np.eye(components.shape[1]) * p["noise_variance"]
    return components.T @ correlation @ components + noise


def log_likelihood(p, X):
    whole = covariance(p)
    return sum(
        stats.multivariate_normal(p["mean"][seen], whole[np.ix_(seen, seen)]).logpdf(row[seen])
        for row, seen in zip(X, ~np.isnan(X), strict=True)
        if seen.any()
    )


_DATA = FAMILIES["gaussian-full"].data
CASES = {
    "ppca": ModelCase(lt.ProbabilisticPCA(1), _DATA, (SHIFT, SCALE), log_likelihood),
    "factor-analysis": ModelCase(
        lt.FactorAnalysis(1), _DATA, (SHIFT, SCALE, COLUMN_SCALE), log_likelihood
    ),
}
