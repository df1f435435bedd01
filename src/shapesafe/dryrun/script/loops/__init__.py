"""Skips the iterations of a loop that would show nothing new, and repeats their bookkeeping."""
