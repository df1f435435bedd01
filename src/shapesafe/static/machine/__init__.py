"""The state of one analysis, and the ways in which it branches, merges and reports."""
