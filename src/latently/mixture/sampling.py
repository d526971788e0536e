"""A mixture's posterior, by Gibbs sampling."""


class SampledMixture:
    """Adds `sample_posterior`."""
