"""Turns failures into findings, and records the inferred types."""
