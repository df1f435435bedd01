"""Means of metrics, weighted by the number of examples behind each value."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field


@dataclass
class Means:
    totals: dict[str, tuple[float, float]] = field(default_factory=dict)
    """For each name, the weighted sum and the weight. A batch may leave a name out."""

    def add(self, metrics: Mapping[str, float], weight: float) -> None:
        if weight:
            self._add_totals({name: (value * weight, weight) for name, value in metrics.items()})

    def merge(self, others: Iterable["Means"]) -> "Means":
        for other in others:
            self._add_totals(other.totals)
        return self

    def result(self) -> dict[str, float]:
        return {name: total / weight for name, (total, weight) in self.totals.items()}

    def _add_totals(self, totals: Mapping[str, tuple[float, float]]) -> None:
        for name, (total, weight) in totals.items():
            old_total, old_weight = self.totals.get(name, (0.0, 0.0))
            self.totals[name] = (old_total + total, old_weight + weight)
