"""Dividing a batch's rows among processes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Share:
    """Which part of each batch is this process's."""

    index: int = 0
    count: int = 1
    least: int = 1
    """A short batch goes to fewer processes rather than leave one with fewer rows than this."""

    @classmethod
    def of(cls, rank: int, count: int, usual_size: int) -> "Share":
        """Batch norm cannot train on one row, so no process gets one unless all usually do."""
        return cls(rank, count, 2 if usual_size >= 2 * count else 1)

    def rows(self, size: int) -> slice:
        """Its rows of a batch of `size`. An idle process gets the first ones, as a filler."""
        if self.is_idle(size):
            return slice(0, self.least)
        each, rest = divmod(size, self._busy(size))
        start = self.index * each + min(self.index, rest)
        return slice(start, start + each + (self.index < rest))

    def size(self, size: int) -> int:
        return len(range(size)[self.rows(size)])

    def is_idle(self, size: int) -> bool:
        return self.index >= self._busy(size)

    def _busy(self, size: int) -> int:
        return max(1, min(self.count, size // self.least))
