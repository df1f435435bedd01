"""Reads the user's source, and compiles it with calls that report its branches and loops."""
