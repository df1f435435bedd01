"""Checks many files: the cache, the worker processes and the combined results."""
