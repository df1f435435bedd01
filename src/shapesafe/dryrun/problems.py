"""What a run found, and its wording as a `Finding`."""

import ast
import linecache
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from shapesafe.dryrun.fake.layout import Spec, dtype_name
from shapesafe.dryrun.sites import Site
from shapesafe.spec.findings import Code, Finding, Severity
from shapesafe.spec.tensor_type import describe_tensor

Sizes = Mapping[str, int]


@dataclass(frozen=True)
class Exhibit:
    """A tensor that a message shows."""

    label: str
    spec: Spec
    origin: Site | None = None
    is_weight: bool = False


@dataclass(frozen=True)
class Problem:
    site: Site | None
    code: Code
    text: str
    module: str = ""
    exhibits: tuple[Exhibit, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Naming:
    """Gives sizes their axes' names. A run at other sizes tells an axis from a coincidence."""

    sizes: Sizes
    other_sizes: Sizes | None = None

    def shape(self, shape: Sequence[int], other: Sequence[int] | None = None) -> list[str]:
        other_sizes = self.other_sizes
        if other is None or other_sizes is None or len(other) != len(shape):
            other, other_sizes = shape, self.sizes
        names = {(size, other_sizes[name]): name for name, size in reversed([*self.sizes.items()])}
        words = []
        for pair in zip(shape, other, strict=True):
            # A size that did not change may be a coincidence, so its name is used only once.
            name = names.get(pair) if pair[0] != pair[1] else names.pop(pair, None)
            words.append(name or str(pair[0]))
        return words

    def tensor(self, spec: Spec, other: Spec | None = None, with_device: bool = False) -> str:
        words = self.shape(spec.shape, other and other.shape)
        device = str(spec.device) if with_device else None
        return describe_tensor(dtype_name(spec.dtype), words, device)


def spell_sizes(sizes: Sizes) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def as_finding(
    problem: Problem, severity: Severity, naming: Naming, home: Site, other: Problem | None = None
) -> Finding:
    """`home` stands in for a missing site. `other` is the same problem at `naming.other_sizes`."""
    site = problem.site or home
    counterparts: Sequence[Exhibit | None] = [None] * len(problem.exhibits)
    if other is not None and len(other.exhibits) == len(problem.exhibits):
        counterparts = other.exhibits
    types, details = [], []
    for exhibit, counterpart in zip(problem.exhibits, counterparts, strict=True):
        namer = Naming({}) if exhibit.is_weight else naming
        text = namer.tensor(
            exhibit.spec, counterpart and counterpart.spec, problem.code == "device"
        )
        origin = f", from {exhibit.origin.seen_from(site.file)}" if exhibit.origin else ""
        details.append(f"{exhibit.label}: {text}{origin}")
        types += [] if exhibit.is_weight else [text]
    context = [
        f"in {problem.module}" if problem.module else "",
        " and ".join(types[:3]),
        spell_sizes(naming.sizes),
    ]
    message = problem.text + (f" ({'; '.join(filter(None, context))})" if any(context) else "")
    finding = Finding(site.file, site.line, 1, severity, problem.code, message)
    return _underlined(replace(finding, details=(*details, *problem.notes)), site)


def _underlined(finding: Finding, site: Site) -> Finding:
    span, source = site.span, site.source_line
    if span.start is None:
        return replace(finding, column=len(source) - len(source.lstrip()) + 1)

    def column(offset: int) -> int:
        return (len(source.encode()[:offset].decode(errors="ignore")) if source else offset) + 1

    end = column(span.end) if span.end is not None and span.end_line == span.line else None
    return replace(finding, column=column(span.start), end_column=end)


def expression_at(site: Site | None) -> str | None:
    """What the user wrote there: the callee of a call, or else a short expression in full."""
    if site is None or (span := site.span).start is None or span.end_line is None:
        return None
    lines = [line.encode() for line in linecache.getlines(site.file)[span.line - 1 : span.end_line]]
    if not lines:
        return None
    lines[-1] = lines[-1][: span.end]
    lines[0] = lines[0][span.start :]
    text = b"".join(lines).decode(errors="ignore")
    try:
        node = ast.parse(f"({text})", mode="eval").body
    except SyntaxError:  # a statement, or the last call of a chain
        return f"`{text}`" if len(lines) == 1 and len(text) <= 40 else None
    if not isinstance(node, ast.Call):
        return f"`{text}`" if len(text := ast.unparse(node)) <= 40 else None
    callee = ast.unparse(node.func)
    return callee if callee.replace(".", "").isidentifier() else getattr(node.func, "attr", None)
