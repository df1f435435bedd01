"""Finding `.pyi` stubs, ours and the user's, and applying the signatures in them."""

from shapesafe.static.stubs.apply import apply_signatures
from shapesafe.static.stubs.finder import StubFinder

__all__ = ["StubFinder", "apply_signatures"]
