"""`DistributedDataParallel`, whose reducer is C++ that needs real gradients."""

import os
import weakref
from dataclasses import dataclass, field
from typing import Any, Final

import torch
from torch import Tensor, distributed, nn
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel

from shapesafe.dryrun.environment import Patch, Row
from shapesafe.dryrun.events import Backward, Listener
from shapesafe.dryrun.fake.errors import Refusal, Undecidable
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.script import made_up
from shapesafe.dryrun.script.ranks.doubts import Decisions
from shapesafe.dryrun.script.ranks.groups import Groups, RankGroup, is_on_gpu
from shapesafe.dryrun.script.ranks.messages import Collective
from shapesafe.torch_compat import ranks as internals
from shapesafe.torch_compat.containers import map_instances

_MOST_NAMES: Final = 4
_BUFFERS: Final = Collective(name="DDP's broadcast of buffers", kind="ddp buffers")
_GRADIENTS: Final = Collective(name="DDP's all_reduce of gradients", kind="ddp gradients")
_UNSUPPORTED: Final = ("mixed_precision", "delay_all_reduce_named_params", "device_mesh")


@dataclass(eq=False)
class _Reducer:
    """What torch's reducer knows of one model."""

    group: RankGroup
    parameters: dict[int, tuple[str, Tensor]]
    buckets: list[Tensor]
    """They hold the memory that the real ones would."""
    is_expecting: bool = False
    ready: set[int] = field(default_factory=set)
    guesses: int = 0
    is_certain: bool = True
    """Whether no made-up value can have decided which parameters were used."""


class DataParallel(Listener):
    def __init__(self, groups: Groups, decisions: Decisions) -> None:
        self._groups, self._decisions = groups, decisions
        self._reducers: weakref.WeakKeyDictionary[Any, _Reducer] = weakref.WeakKeyDictionary()

    def rows(self) -> list[Row]:
        methods = {
            "__init__": lambda ddp, *args, **kwargs: self._wrap(ddp, *args, **kwargs),
            "forward": lambda ddp, /, *args, **kwargs: self._forward(ddp, args, kwargs),
            "__setstate__": nn.Module.__setstate__,
            "join": lambda ddp, *args, **kwargs: Join([ddp]),
            **internals.DDP_METHODS,
        }
        joins = {
            "__init__": lambda *args, **kwargs: None,
            "__enter__": lambda join: self._open_join(),
            "__exit__": lambda join, kind, *rest: self._close_join(kind is not None),
            "notify_join_context": staticmethod(lambda joinable: None),
        }
        return [
            *(Patch.to(DistributedDataParallel, name, f) for name, f in methods.items()),
            *(Patch.to(Join, name, f) for name, f in joins.items()),
        ]

    def _wrap(self, ddp: Any, *args: Any, **kwargs: Any) -> None:
        options = internals.ddp_options(*args, **kwargs)
        if given := next((name for name in _UNSUPPORTED if options.get(name) is not None), None):
            raise Undecidable(f"DDP's {given} is not followed")
        module, ids = options["module"], options["device_ids"]
        if (group := self._groups.of(options["process_group"])) is None:
            raise Refusal("got a group that this rank is not in", "collective")
        ignored = internals.ignored_by_ddp(module)
        named = [(name, p) for name, p in module.named_parameters() if name not in ignored]
        trained = {id(p): (name, p) for name, p in named if p.requires_grad}
        _check_module([p for _, p in named], bool(trained), ids)
        tensors = [p for _, p in trained.values()]
        nn.Module.__init__(ddp)
        vars(ddp).update(
            internals.ddp_attributes(options),
            process_group=options["process_group"] or distributed.group.WORLD,
            device_ids=[_index(ids[0], self._groups.session.gpu)] if ids else None,
            device=tensors[0].device,
            device_type=tensors[0].device.type,
            parameters_to_ignore=ignored,
        )
        ddp.module, ddp.output_device = module, ddp.device_ids and ddp.device_ids[0]
        shapes = tuple(tuple(p.shape) for p in tensors)
        call = Collective(
            name="DistributedDataParallel",
            kind="ddp",
            offers=shapes,
            expects=shapes,
            given=f"{len(shapes)} parameters of {sum(p.numel() for p in tensors):,} values",
            payload=(os.environ.get("CUDA_VISIBLE_DEVICES"), str(ddp.device)),
        )
        if options.get("init_sync", True):
            is_on_the_others_gpu = self._groups.meet(group, call, tensors[:1]) == call.payload
            is_one_machine = distributed.get_world_size() <= self._groups.session.gpus
            if is_on_the_others_gpu and is_one_machine and group.backend == "nccl":
                raise Refusal(
                    f"has the model on {ddp.device} in two ranks of one machine, which NCCL "
                    "refuses. Call torch.cuda.set_device(local_rank) first",
                    "collective",
                )
        buckets = [] if options["gradient_as_bucket_view"] else _buckets(tensors)
        self._reducers[ddp] = _Reducer(group, trained, buckets)

    def _forward(self, ddp: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if (reducer := self._reducers.get(ddp)) is None:  # a copy
            self._groups.cannot_check("a copy of a DistributedDataParallel model is not compared")
            return ddp.module(*args, **kwargs)
        if torch.is_grad_enabled() and reducer.ready:
            self._refuse_unused(reducer)
        if ddp.require_forward_param_sync and internals.has_synced_buffers(ddp):
            self._groups.meet(reducer.group, _BUFFERS)
        if ddp.device_ids:
            device = torch.device("cuda", ddp.device_ids[0])
            args, kwargs = map_instances(lambda t: t.to(device), (args, kwargs), (Tensor,))
        guesses, reads = self._guesses(), made_up.reads[0]
        sizes = len(self._groups.session.guesses.numbers)
        result = ddp.module(*args, **kwargs)
        ddp.require_forward_param_sync = torch.is_grad_enabled() and ddp.require_backward_grad_sync
        if ddp.require_forward_param_sync:
            has_sized = sizes != len(self._groups.session.guesses.numbers)
            reducer.is_expecting, reducer.guesses = True, guesses
            reducer.is_certain = reads == made_up.reads[0] and not has_sized
        return result

    def _guesses(self) -> int:
        return self._decisions.choices + made_up.questions[0]

    def after_backward(self, backward: Backward) -> None:
        for ddp, reducer in list(self._reducers.items()) if backward.accumulates else ():
            reached = reducer.parameters.keys() & map(id, backward.leaves)
            if not (reducer.is_expecting and reached):
                continue
            reducer.ready |= reached
            reducer.is_certain &= reducer.guesses == self._guesses()
            allows_unused = ddp.find_unused_parameters or ddp.static_graph
            if allows_unused or len(reducer.ready) == len(reducer.parameters):
                self._reduce(reducer)
            elif not reducer.is_certain and not internals.is_in_backward():
                self._groups.cannot_check(
                    f"cannot tell if {_unused(reducer)} for real, which DDP does not allow: a "
                    "made-up value decided what ran"
                )
                self._reduce(reducer)

    def _reduce(self, reducer: _Reducer) -> None:
        reducer.is_expecting, reducer.ready = False, set()
        self._groups.meet(reducer.group, _GRADIENTS)

    def _refuse_unused(self, reducer: _Reducer) -> None:
        raise Refusal(
            f"cannot start a step, as {_unused(reducer)} in the one before, and DDP still waits. "
            "Remove or freeze what is unused, or give DDP find_unused_parameters=True",
            "collective",
        )

    def _open_join(self) -> None:
        self._groups.joins += 1

    def _close_join(self, has_failed: bool) -> None:
        self._groups.joins -= 1
        if not has_failed and (world := self._groups.of(None)):
            self._groups.meet(world, Collective(name="the end of a join", kind="join"))


def _unused(reducer: _Reducer) -> str:
    names = [name for key, (name, _) in reducer.parameters.items() if key not in reducer.ready]
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return f"{', '.join(names[:_MOST_NAMES])}{more} got no gradient"


def _check_module(parameters: list[Tensor], is_trained: bool, device_ids: Any) -> None:
    if any(nn.parameter.is_lazy(parameter) for parameter in parameters):
        raise Refusal("needs a lazy module to have been called once", "parameters")
    if not is_trained:
        raise Refusal("needs a model with a parameter that requires grad", "parameters")
    if not all(type(parameter) is FakeTensor for parameter in parameters):
        raise Undecidable("DDP over parameters of a class of their own is not followed")
    devices = {parameter.device for parameter in parameters}
    names = " and ".join(sorted(map(str, devices)))
    if len({device.type for device in devices}) > 1:
        raise Refusal(f"needs its model on one type of device, got {names}", "device")
    if device_ids and (len(device_ids) > 1 or len(devices) > 1 or not is_on_gpu(parameters[0])):
        raise Refusal(f"got device_ids={device_ids} for a model on {names}", "device")


def _index(device: Any, current: int) -> int:
    index = device if isinstance(device, int) else torch.device(device).index
    return current if index is None else index


def _buckets(parameters: list[Tensor]) -> list[Tensor]:
    sizes: dict[tuple[torch.dtype, torch.device], list[Tensor]] = {}
    for parameter in parameters:
        sizes.setdefault((parameter.dtype, parameter.device), []).append(parameter)
    return [alike[0].new_empty(sum(p.numel() for p in alike)) for alike in sizes.values()]
