"""What the runtime checks raise and warn."""

import jaxtyping

from shapesafe.spec.findings import Code


class TensorTypeError(jaxtyping.TypeCheckError):
    """A value does not fit its type. `code` names the part that differs."""

    def __init__(self, message: str, code: Code = "shape") -> None:
        self.args = (message,)  # Dynamo cannot trace `super().__init__` here
        self.code: Code = code


class AnnotationWarning(UserWarning):
    """A hint goes unchecked, because it cannot be resolved or understood."""
