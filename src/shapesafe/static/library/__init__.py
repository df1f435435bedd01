"""What the checker knows of Python's and torch's own objects, and of shapesafe's."""
