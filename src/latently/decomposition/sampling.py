"""A factor model's posterior, by Gibbs sampling."""


class SampledFactors:
    """Adds `sample_posterior`."""
