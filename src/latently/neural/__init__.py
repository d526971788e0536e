"""The perceptron and multilayer networks."""

from latently.neural.mlp import MLPClassifier, MLPRegressor
from latently.neural.perceptron import Perceptron

__all__ = ["MLPClassifier", "MLPRegressor", "Perceptron"]
