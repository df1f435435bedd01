"""Records the types that a run sees: on each line for the editor, in each call for `annotate`."""
