"""A hidden Markov model's posterior, by Gibbs sampling."""


class SampledHiddenModel:
    """Adds `sample_posterior`."""
