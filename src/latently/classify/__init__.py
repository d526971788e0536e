"""Generative classifiers, discriminant functions, and decisions under uncertainty."""

from latently.classify.decisions import Decisions, best_point, decide
from latently.classify.generative import GenerativeClassifier
from latently.classify.least_squares import LeastSquaresClassifier
from latently.classify.linear_discriminant import LinearDiscriminantAnalysis
from latently.classify.quadratic_discriminant import QuadraticDiscriminantAnalysis

__all__ = [
    "Decisions",
    "GenerativeClassifier",
    "LeastSquaresClassifier",
    "LinearDiscriminantAnalysis",
    "QuadraticDiscriminantAnalysis",
    "best_point",
    "decide",
]
