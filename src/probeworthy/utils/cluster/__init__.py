"""Dask distributed: reaching or starting a cluster, and mapping a function over it."""

from probeworthy.utils.cluster.clients import connect_cluster, local_cluster
from probeworthy.utils.cluster.mapping import map_on_cluster

__all__ = ["connect_cluster", "local_cluster", "map_on_cluster"]
