"""Discriminant and generative classifiers, and decisions."""
