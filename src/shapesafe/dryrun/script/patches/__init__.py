"""The rows that a script's run adds to the table of patches."""
