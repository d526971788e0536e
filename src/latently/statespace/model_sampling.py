"""A state-space model's posterior, by Gibbs sampling."""


class SampledStateSpace:
    """Adds `sample_posterior`."""
