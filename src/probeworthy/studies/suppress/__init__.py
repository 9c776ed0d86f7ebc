"""Does moving a latent from the input move behaviour, more than a placebo does?"""

from probeworthy.studies.suppress.results import Results

__all__ = ["Results"]
