"""The 29 public sources of "Latent Undertow", as labelled Examples."""

from probeworthy.data.sources.catalogue import SOURCES, Source
from probeworthy.data.sources.corpus import load_sources

__all__ = ["SOURCES", "Source", "load_sources"]
