"""Data loaders whose batches can be skipped, and the samples that a run did not get to."""
