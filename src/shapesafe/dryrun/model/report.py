"""What a preflight found."""

import linecache
from collections.abc import Mapping
from dataclasses import dataclass, field
from html import escape
from typing import Literal

from shapesafe.dryrun.diagnosis.findings import spell_bytes, spell_sizes
from shapesafe.dryrun.model.footprint import Memory
from shapesafe.dryrun.model.table import HEADINGS, Layer as Layer, as_text, rows_of
from shapesafe.spec.findings import Finding
from shapesafe.spec.render import render_text


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `preflight`. Print it, or leave it as a notebook cell's last line."""

    model: str
    findings: list[Finding] = field(default_factory=list)
    sizes: Mapping[str, int] = field(default_factory=dict)
    """Of the first run."""
    device: str = "cpu"
    layers: tuple[Layer, ...] = ()
    memory: Memory = field(default_factory=Memory)
    """Of a steady step at `sizes`. All zero if no step was completed."""
    runs: int = 0
    strict: bool = False
    left_out: tuple[str, ...] = ()
    """The optional inputs of `forward` that no run had. The code that needs them is unchecked."""

    @property
    def status(self) -> Literal["passed", "failed", "inconclusive"]:
        failing = ("error", "warning") if self.strict else ("error",)
        decided = [finding for finding in self.findings if finding.code != "inconclusive"]
        if any(finding.severity in failing for finding in decided):
            return "failed"
        return "passed" if len(decided) == len(self.findings) else "inconclusive"

    @property
    def peak_memory_bytes(self) -> int:
        return self.memory.peak

    def problems(self) -> str:
        """The findings as text, each with its line of source."""
        return "\n".join(
            render_text(finding, linecache.getline(finding.file, finding.line))
            for finding in self.findings
        )

    def overview(self) -> str:
        """The table of layers and the peak memory."""
        table = as_text(rows_of(self.layers)) if self.layers else ""
        return "\n\n".join(filter(None, [table, self._memory_line()]))

    def verdict(self) -> str:
        sizes = f" at {spell_sizes(self.sizes)}" if self.sizes else ""
        warnings = sum(finding.severity == "warning" for finding in self.findings)
        tally = f", with {warnings} warning{'s' * (warnings > 1)}" if warnings else ""
        verdict = f"Preflight of {self.model} on {self.device}{sizes}: {self.status}{tally}"
        if not self.left_out or self.status == "failed":
            return verdict
        return f"{verdict}\nOptional inputs that were not tried: {', '.join(self.left_out)}"

    def _memory_line(self) -> str:
        memory = self.memory
        if not memory.peak:
            return ""
        parts = {
            "parameters": memory.parameters,
            "gradients": memory.gradients,
            "optimizer state": memory.optimizer,
            "activations": memory.activations,
        } | ({"workspaces": memory.workspaces} if memory.workspaces else {})
        split = ", ".join(f"{name} {spell_bytes(size)}" for name, size in parts.items())
        return f"Peak memory {spell_bytes(memory.peak)}: {split}"

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, [self.overview(), self.problems(), self.verdict()]))

    def _repr_html_(self) -> str:
        def row(cells: tuple[str, ...], tag: str) -> str:
            sides = ("left", "left", "left", "right")
            styles = (f"text-align:{side};white-space:pre" for side in sides)
            pairs = zip(styles, cells, strict=True)
            return "".join(
                f'<{tag} style="{style}">{escape(text)}</{tag}>' for style, text in pairs
            )

        rows = [row(HEADINGS, "th"), *(row(cells, "td") for cells in rows_of(self.layers))]
        return (
            f"<p><strong>{escape(self.verdict())}</strong></p>"
            + (f"<pre>{escape(self.problems())}</pre>" if self.findings else "")
            + f"<table>{''.join(f'<tr>{cells}</tr>' for cells in rows)}</table>"
            + f"<p>{escape(self._memory_line())}</p>"
        )


class PreflightError(Exception):
    """The training step would fail. `report` has the findings."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return f"{self.report.verdict()}\n{self.report.problems()}"
