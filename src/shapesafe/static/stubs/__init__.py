"""Finding `.pyi` stubs, ours and the user's, and applying the signatures in them."""

from shapesafe.static.stubs.apply import apply_signatures
from shapesafe.static.stubs.finder import StubFinder
from shapesafe.static.stubs.signatures import REQUIRED, Kind, Parameter, Signature

__all__ = ["REQUIRED", "Kind", "Parameter", "Signature", "StubFinder", "apply_signatures"]
