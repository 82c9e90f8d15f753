"""Runs Dask's collections on a cluster."""
