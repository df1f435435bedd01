"""What a run of a script found."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from shapesafe.spec.findings import Finding


@dataclass(frozen=True, kw_only=True)
class RunReport:
    """The result of `dry_run`."""

    findings: tuple[Finding, ...] = ()
    steps_run: int = 0
    """Optimizer steps that were run."""
    steps_skipped: int = 0
    """Optimizer steps in the iterations that were skipped."""
    peak_memory_bytes: int = 0
    """What `torch.cuda.max_memory_allocated` would give."""
    reserved_memory_bytes: int = 0
    """What `torch.cuda.max_memory_reserved` would give."""
    memory: dict[str, int] = field(default_factory=dict)
    """The peak's bytes for parameters, gradients, optimizer state, activations and workspaces."""
    rank_memory_bytes: dict[str, int] = field(default_factory=dict)
    """The peak of each rank that ran, by its number. The other figures are the greatest's."""
    samples_read: int = 0
    """In one pass over each data loader that was used."""
    samples: int = 0
    """How many samples those loaders have."""
    lines_not_run: dict[str, list[int]] = field(default_factory=dict)
    """By file, the first line of each of the user's statements that never ran."""

    @property
    def status(self) -> Literal["passed", "failed", "inconclusive"]:
        """`passed` if the script reached its end with no error and nothing inconclusive."""
        if any(finding.severity == "error" for finding in self.findings):
            return "failed"
        is_open = any(finding.code == "inconclusive" for finding in self.findings)
        return "inconclusive" if is_open else "passed"

    def summary(self) -> dict[str, Any]:
        """All but the findings, as the last line of `--output json` has it."""
        fields = asdict(self)
        del fields["findings"]
        return {"status": self.status, **fields}


def encode(report: RunReport) -> str:
    return json.dumps(asdict(report))


def decode(fields: dict[str, Any]) -> RunReport:
    findings = (Finding(**row | {"details": tuple(row["details"])}) for row in fields["findings"])
    return replace(RunReport(**fields), findings=tuple(findings))
