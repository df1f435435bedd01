"""Finding `.pyi` stubs, ours and the user's, and applying the signatures in them."""

from shapesafe.static.stubs.apply import apply_signatures
from shapesafe.static.stubs.finder import StubFinder
from shapesafe.static.stubs.signatures import REQUIRED, Parameter, ParameterKind, StubSignature

__all__ = [
    "REQUIRED",
    "Parameter",
    "ParameterKind",
    "StubFinder",
    "StubSignature",
    "apply_signatures",
]
