"""Sizes written as a user would write them: `2*d+1`, `(h+1)//2`, `h%4`."""

from shapesafe.spec.sizes import (
    Atom,
    Compound,
    Monomial,
    Size,
    Symbol,
    as_atom,
    compounds,
    terms,
)


def size_text(size: Size) -> str:
    """Valid Python, and without spaces, as an axis of a shape string is."""
    if isinstance(size, int):
        return str(size)
    if remainder := as_remainder(size):
        return f"{operand_text(remainder[0])}%{operand_text(remainder[1])}"
    ordered = sorted(terms(size).items(), key=lambda t: (t[1] < 0, not t[0], -len(t[0]), t[0]))
    parts = (
        ("-" if c < 0 else "+") + _term(m, abs(c), c < 0 and not n)
        for n, (m, c) in enumerate(ordered)
    )
    return "".join(parts).removeprefix("+")


def as_remainder(size: Size) -> tuple[Size, Size] | None:
    """`(a, b)` if the size is `a % b`."""
    for atom in compounds(size):
        if atom.operation == "//" and size == atom.left - atom.right * atom.size:
            return atom.left, atom.right
    return None


def _term(monomial: Monomial, coefficient: int, negated: bool) -> str:
    factors = [str(coefficient)] if coefficient != 1 or not monomial else []
    alone = len(factors) + len(monomial) == 1 and not negated
    return "*".join(factors + [_atom(atom, alone) for atom in monomial])


def _atom(atom: Atom, alone: bool) -> str:
    if isinstance(atom, Symbol):
        return atom.name
    assert isinstance(atom, Compound)
    if atom.operation != "//":
        return f"{atom.operation}({size_text(atom.left)},{size_text(atom.right)})"
    text = f"{operand_text(atom.left)}//{operand_text(atom.right)}"
    return text if alone else f"({text})"


def operand_text(size: Size) -> str:
    bare = isinstance(size, int) or isinstance(as_atom(size), Symbol)
    text = size_text(size)
    return text if bare else f"({text})"
