"""Training in more than one process."""
