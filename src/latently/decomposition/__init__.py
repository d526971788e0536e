"""Principal components and factor models."""

from latently.decomposition.factor_analysis import FactorAnalysis
from latently.decomposition.pca import PCA
from latently.decomposition.probabilistic_pca import ProbabilisticPCA

__all__ = ["PCA", "FactorAnalysis", "ProbabilisticPCA"]
