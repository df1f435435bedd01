"""Process groups: torch's fake ones, which remember the backend that the script asked for."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, distributed

from shapesafe.dryrun.fake.errors import Refusal, Undecidable
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.problems import Problem
from shapesafe.dryrun.script.ranks.lockstep import Lockstep
from shapesafe.dryrun.script.ranks.messages import Collective
from shapesafe.dryrun.script.tensors.session import ScriptSession
from shapesafe.dryrun.sites import current_site
from shapesafe.torch_compat import ranks as internals
from shapesafe.torch_compat.sharding import local_part


@dataclass(frozen=True)
class RankGroup:
    name: object
    """Equal on all of its ranks."""
    backend: str
    ranks: list[int]
    own: int
    other: int | None
    """The positions of this rank and of the other one that runs, if that is a member."""

    @property
    def size(self) -> int:
        return len(self.ranks)

    def root(self, rank: int | None, position: int | None) -> int:
        """The position of a source or a destination, which can be given either way."""
        if position is None and (rank or 0) in self.ranks:
            return self.ranks.index(rank or 0)
        if position is None or not 0 <= position < self.size:
            given = rank if position is None else position
            raise Refusal(f"got rank {given}, which is not in its group", "collective")
        return position

    def check_device(self, tensors: Sequence[Tensor]) -> None:
        if self.backend in ("nccl", "cuda:nccl") and not all(map(is_on_gpu, tensors)):
            raise Refusal("got a CPU tensor, and NCCL needs it on this rank's GPU", "collective")


def is_on_gpu(tensor: Tensor) -> bool:
    tensor = local_part(tensor)
    return isinstance(tensor, FakeTensor) and tensor.spec.on_accelerator


class Groups:
    def __init__(self, session: ScriptSession) -> None:
        self.session = session
        self.lockstep: Lockstep | None = None
        self.joins = 0
        """How many `Join` contexts are open. Within one, the ranks may part."""
        self.was_started = False
        self.on_first_start: Callable[[], object] = lambda: None
        self._groups: dict[Any, RankGroup] = {}
        self._counts: Counter[int] = Counter()

    def of(self, group: Any) -> RankGroup | None:
        """None if this rank is not a member."""
        if group is distributed.GroupMember.NON_GROUP_MEMBER:
            return None
        if not distributed.is_initialized():
            raise Refusal("needs a process group: call init_process_group first", "collective")
        group = group or distributed.group.WORLD
        if group not in self._groups:
            self._add(group, self._groups[distributed.group.WORLD].backend)
        return self._groups[group]

    def meet(self, group: RankGroup, call: Collective, tensors: Sequence[Tensor] = ()) -> Any:
        """Returns the other rank's payload, or None if that takes no part."""
        group.check_device(tensors)
        if self.lockstep is None or group.other is None or self.joins or not self.session.is_here():
            return None
        return self.lockstep.meet(replace(call, group=group.name), tensors)

    def cannot_check(self, text: str) -> None:
        """The run goes on, and ends as inconclusive. It is said once."""
        if all(problem.text != text for problem in self.session.reported):
            self.session.report(Problem(current_site(), "inconclusive", text))

    def _add(self, group: Any, backend: str) -> RankGroup:
        ranks = distributed.get_process_group_ranks(group)
        other = self.lockstep.other if self.lockstep else None
        members = hash(tuple(ranks))
        self._counts[members] += 1
        name = members, self._counts[members]
        position = ranks.index(other) if other is not None and other in ranks else None
        self._groups[group] = RankGroup(name, backend, ranks, group.rank(), position)
        return self._groups[group]

    def replacements(self) -> dict[str, Callable[..., Any]]:
        """By the name of torch's function."""
        start, new_group = distributed.init_process_group, distributed.new_group

        def init_process_group(
            backend: str | None = None,
            init_method: str | None = None,
            timeout: object = None,
            world_size: int = -1,
            rank: int = -1,
            *others: Any,
            device_id: Any = None,
            **options: Any,
        ) -> None:
            backend = self._backend(backend, "undefined" if device_id is None else "nccl")
            rank, size = _setting(rank, "RANK"), _setting(world_size, "WORLD_SIZE")
            if distributed.is_initialized():
                raise Refusal("was called twice, with no destroy_process_group", "collective")
            if not 0 <= rank < size:
                raise Refusal(f"got rank {rank}, of {size} ranks", "collective")
            self._check_launch(rank, size)
            start(**internals.fake_backend(), rank=rank, world_size=size)
            if not self.was_started:
                self.was_started = True
                self.on_first_start()
            call = Collective(name="init_process_group", kind="start")
            self.meet(self._add(distributed.group.WORLD, backend), call)

        def subgroup(
            ranks: Any = None, timeout: object = None, backend: Any = None, *_: Any, **options: Any
        ) -> Any:
            kept = ("use_local_synchronization", "group_desc", "sort_ranks")
            group = new_group(ranks, **{name: options[name] for name in kept if name in options})
            if isinstance(group, distributed.ProcessGroup):
                self._add(group, self._backend(backend, get_backend()))
            return group

        def get_backend(group: Any = None) -> str:
            if (known := self.of(group)) is None:
                raise ValueError("Invalid process group specified")
            return known.backend

        return {
            "init_process_group": init_process_group,
            "new_group": subgroup,
            "get_backend": get_backend,
            "is_nccl_available": lambda: bool(self.session.gpus),
        }

    def _backend(self, given: str | None, default: str) -> str:
        backend = (given or default).lower()
        if backend == "nccl" and not self.session.gpus:
            raise Refusal("needs a GPU for NCCL, and with --device cpu there is none", "device")
        if ":" not in backend and backend not in (*distributed.Backend.backend_list, "undefined"):
            raise Undecidable(f"the backend {backend} is not one that torch has here")
        return backend

    def _check_launch(self, rank: int, size: int) -> None:
        lockstep = self.lockstep
        if lockstep is None and size > 1:
            self.cannot_check(f"only rank {rank} of {size} ran. Run it with --ranks {size}")
        elif lockstep is not None and (rank, size) != (lockstep.rank, lockstep.size):
            raise Undecidable(
                f"it asks to be rank {rank} of {size}, and was started as {lockstep.rank} of "
                f"{lockstep.size}"
            )


def _setting(given: int, variable: str) -> int:
    if given != -1:
        return int(given)
    if variable not in os.environ:
        raise Undecidable(f"{variable} is not set. Start it as torchrun would, with --ranks N")
    return int(os.environ[variable])


class Done:
    """What a collective with `async_op=True` returns."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._tensors = list(tensors)

    def wait(self, timeout: object = None) -> bool:
        return True

    is_completed = is_success = synchronize = wait

    def result(self) -> list[Tensor]:
        return self._tensors

    def get_future(self) -> "torch.futures.Future[list[Tensor]]":
        future: torch.futures.Future[list[Tensor]] = torch.futures.Future()
        future.set_result(self._tensors)
        return future
