"""What the runtime checks raise and warn."""

import jaxtyping

from shapesafe.spec.findings import Code


class TensorTypeError(jaxtyping.TypeCheckError):
    """A value does not fit its type. `code` names the part that differs."""

    def __init__(self, message: str, code: Code = "shape") -> None:
        self.args = (message,)  # Dynamo cannot trace `super().__init__` here
        self.code: Code = code
        self.summary: str | None = None
        """What is wrong with the value, in one line that names no code."""
        self.sizes: tuple[int, ...] = ()
        """Those that were expected and found."""

    @property
    def headline(self) -> str:
        return self.summary or str(self).partition("\n")[0].strip()

    @property
    def details(self) -> tuple[str, ...]:
        """The lines below the first."""
        return tuple(line.strip() for line in str(self).splitlines()[1:])


class TracedTensorTypeError(TensorTypeError):
    """Raised only while Dynamo traces, which in torch 2.10 loses what our constructor is given."""

    __init__ = BaseException.__init__
    summary, sizes = None, ()


class AnnotationWarning(UserWarning):
    """A hint goes unchecked, because it cannot be resolved or understood."""
