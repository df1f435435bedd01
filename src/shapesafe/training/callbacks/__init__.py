"""Calling a run's callbacks, and those that come with shapesafe."""
