"""Runs the first and the last rank of a job in turns, and compares their collectives."""
