"""A Markov chain's posterior."""


class SampledChain:
    """Adds `sample_posterior`."""
