"""Rows that are never all in memory: streams of chunks, and Dask collections."""
