"""What a tensor type is, shared by the three checks. Nothing here imports torch."""
