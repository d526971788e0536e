"""A factor model as a dense Gaussian."""

import numpy as np
from scipy import stats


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
