"""Descent, Newton's method, stochastic gradients and constraints."""
