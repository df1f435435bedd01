"""What each construct of Python does to abstract values."""
