"""Whatever `train` is given as data, as batches that can be previewed, shared out and replayed."""
