"""Words a problem as a `Finding`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from shapesafe.dryrun.fake.layout import Spec, dtype_name
from shapesafe.dryrun.problems import Problem
from shapesafe.dryrun.sites import Site
from shapesafe.spec.findings import Finding, Severity
from shapesafe.spec.tensor_type import describe_tensor

Sizes = Mapping[str, int]


def spell_type(runs: Sequence[tuple[Sizes, Spec]], with_device: bool = False) -> str:
    """The first run's tensor, with axes named. The other runs tell an axis from a coincidence."""
    spec = runs[0][1]
    device = str(spec.device) if with_device else None
    return describe_tensor(dtype_name(spec.dtype), _axes(runs), device)


def _axes(runs: Sequence[tuple[Sizes, Spec]]) -> list[str]:
    sizes, spec = runs[0]
    runs = [run for run in runs if len(run[1].shape) == len(spec.shape)]
    names = {tuple(sizes[name] for sizes, _ in runs): name for name in reversed([*sizes])}
    words = []
    for history in zip(*(spec.shape for _, spec in runs), strict=True):
        # A size that never changed may be a coincidence, so its name is used only once.
        name = names.get(history) if len(set(history)) > 1 else names.pop(history, None)
        words.append(name or str(history[0]))
    return words


def spell_module(path: str) -> str:
    """The path as `named_modules` gives it, unless that would start with a bare number."""
    first, dot, rest = path.partition(".")
    return f"model[{first}]{dot}{rest}" if first.isdigit() else path


def spell_sizes(sizes: Sizes) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def spell_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.{0 if unit == 'B' else 1}f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def as_finding(
    problem: Problem,
    severity: Severity,
    default_site: Site,
    sizes: Sizes | None = None,
    others: Sequence[tuple[Sizes, Problem]] = (),
) -> Finding:
    """`default_site` stands in for a missing site. `others` are the same problem at other sizes."""
    site, sizes = problem.site or default_site, sizes or {}
    alike = [(at, p) for at, p in others if len(p.exhibits) == len(problem.exhibits)]
    types, details, words = [], [], problem.text
    for index, exhibit in enumerate(problem.exhibits):
        runs = [(at, p.exhibits[index].spec) for at, p in [(sizes, problem), *alike]]
        runs = [({}, exhibit.spec)] if exhibit.is_weight else runs
        text = spell_type(runs, with_device=problem.code == "device")
        # The text has the shape in numbers, where the static checker has the axes' names.
        words = words.replace(str(list(exhibit.spec.shape)), f"[{', '.join(_axes(runs))}]")
        origin = f", from {exhibit.origin.seen_from(site.file)}" if exhibit.origin else ""
        details.append(f"{exhibit.label}: {text}{origin}")
        types += [] if exhibit.is_weight and problem.code == "shape" else [text]
    context = [
        f"in {spell_module(problem.module)}" if problem.module else "",
        " and ".join(types[:3]),
        spell_sizes(sizes),
    ]
    message = words + (f" ({'; '.join(filter(None, context))})" if any(context) else "")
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
