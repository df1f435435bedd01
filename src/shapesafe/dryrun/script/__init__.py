"""`shapesafe run`: the driver that takes an unmodified script from its first line to its last."""
