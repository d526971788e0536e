"""A structural series' posterior, by Gibbs sampling."""


class SampledStructure:
    """Adds `sample_posterior`."""
