"""Covariance functions, which `+` and `*` compose."""

from latently.gp.kernels.base import Constant, Elementary, Kernel, Product, Sum
from latently.gp.kernels.dot import Linear, Polynomial
from latently.gp.kernels.periodic import Periodic
from latently.gp.kernels.radial import RBF, Matern, Radial, RationalQuadratic

__all__ = [
    "RBF",
    "Constant",
    "Elementary",
    "Kernel",
    "Linear",
    "Matern",
    "Periodic",
    "Polynomial",
    "Product",
    "Radial",
    "RationalQuadratic",
    "Sum",
]
