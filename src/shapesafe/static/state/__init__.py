"""The abstract state, and how it branches, joins and forgets. Runs no code, reports nothing."""
