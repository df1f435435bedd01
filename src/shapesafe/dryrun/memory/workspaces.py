"""The memory that CUDA's kernels take besides their results."""

import os
import re
from collections.abc import Sequence
from typing import Final

from shapesafe.dryrun.events import Backward, Listener
from shapesafe.dryrun.fake.devices import shown
from shapesafe.dryrun.fake.inference import Outcome
from shapesafe.dryrun.fake.machine import Machine
from shapesafe.dryrun.fake.memory import Block
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.gpus import MIB, Gpu

_PRODUCTS: Final = frozenset({"mm", "addmm", "bmm", "baddbmm", "addbmm", "mv", "addmv", "dot"})


class Workspaces(Listener):
    """cuBLAS keeps one for each thread that has used it, and backward has a thread of its own."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._backwards = 0
        self._cublas: dict[bool, Block] = {}
        self._step = range(0), 0

    def blocks(self) -> list[Block]:
        return list(self._cublas.values())

    def size_at(self, time: int) -> int:
        """Return the bytes that were in use at this time on the ledger's clock."""
        times, temporary = self._step
        kept = sum(block.charged for block in self._cublas.values() if block.born <= time)
        return kept + temporary * (time in times)

    def operator(
        self, outcome: Outcome, operands: Sequence[FakeTensor], outputs: Sequence[FakeTensor]
    ) -> None:
        if len(self._cublas) < 2 and outcome.call.traits.family in _PRODUCTS:
            ledger, thread = self._machine.ledger, self._backwards > 0
            is_cuda = shown(ledger.place).type == "cuda" and operands[0].spec.place == ledger.place
            if is_cuda and thread not in self._cublas:
                size = _cublas_bytes(self._machine.gpu_model)
                self._cublas[thread] = Block(size, ledger.place, ledger, None)

    def before_backward(self, backward: Backward) -> None:
        self._backwards += 1

    def after_backward(self, backward: Backward) -> None:
        self._backwards -= 1

    def backward_failed(self, backward: Backward, error: Exception) -> None:
        self._backwards = 0

    def hold_copies(self, tensors: Sequence[FakeTensor]) -> None:
        """Charge for a copy of each of these at once, and free them again."""
        ledger = self._machine.ledger
        start = ledger.clock + 1
        blocks = [Block(t.spec.nbytes, t.spec.place, ledger, None) for t in tensors]
        if ledger.peak_time >= start:
            self._step = range(start, ledger.clock + 1), sum(block.charged for block in blocks)


def _cublas_bytes(gpu: Gpu) -> int:
    if pairs := re.findall(r":(\d+):(\d+)", os.environ.get("CUBLAS_WORKSPACE_CONFIG", "")):
        return sum(int(kibibytes) * int(count) for kibibytes, count in pairs) * 1024
    return 32 * MIB if gpu.capability >= (9, 0) else 8 * MIB + MIB // 8
