"""The error for an annotation that makes no sense, whatever value it meets."""


class AnnotationError(ValueError):
    """An annotation cannot be understood."""

    code = "annotation"
