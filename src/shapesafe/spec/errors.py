"""The error for an annotation that makes no sense, whatever value it meets."""


class AnnotationError(ValueError):
    """An annotation cannot be understood."""

    code = "annotation"


class UnsupportedTorchError(RuntimeError):
    """One feature of shapesafe needs something that the installed torch lacks."""
