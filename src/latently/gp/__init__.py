"""Gaussian processes: kernels, three solvers for regression, and Laplace classification."""

from latently.gp import kernels
from latently.gp.classifier import GaussianProcessClassifier
from latently.gp.regressor import GaussianProcessRegressor

__all__ = ["GaussianProcessClassifier", "GaussianProcessRegressor", "kernels"]
