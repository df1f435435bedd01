"""One step: the loss, its gradients, the checks before and during it, and the update."""
