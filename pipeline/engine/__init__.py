"""Lowering to a Dask graph, and running it on threads or a cluster."""
