"""Lets torch's own DTensor and FSDP2 run on fake tensors.

A DTensor takes each operator apart itself, and the fake machine sees those on its local tensor.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed, nn

from shapesafe.dryrun.environment import Patch, Row
from shapesafe.dryrun.fake.devices import CPU, stand_in
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.script.patches.imports import adapting
from shapesafe.dryrun.script.ranks.functional import FunctionalCollectives
from shapesafe.dryrun.script.tensors.session import ScriptSession
from shapesafe.torch_compat import ranks as internals
from shapesafe.torch_compat.sharding import local_part


def early_rows(lacks_ranks: Callable[[], bool]) -> list[Row]:
    """Those that cannot wait for a process group: a mesh can start one."""
    torch.serialization.add_safe_globals([internals.rebuild_sharded])
    adapter = partial(internals.allow_missing_shards, are_missing=lacks_ranks)
    return [
        Patch(distributed.device_mesh.DeviceMesh, "__init__", _mesh),
        lambda session: adapting({internals.CHECKPOINT_PLANNER: adapter}),
    ]


def rows(session: ScriptSession, collectives: FunctionalCollectives) -> list[Row]:
    """They import much of torch, and are entered when the script starts a process group."""
    session.dispatch.collectives = collectives

    def device_of(mesh: Any) -> torch.device:
        return CPU if mesh.device_type == "cpu" else stand_in(torch.device("cuda", session.gpu))

    replacements = internals.sharding_replacements(
        default_device="cuda" if session.gpus else "cpu",
        device_of=device_of,
        move=_move,
        allocate=_allocate,
        free=_free,
    )
    return [
        *(Patch.to(*row) for row in replacements),
        lambda session: internals.real_collectives_by(collectives),
    ]


def _mesh(session: Any, original: Callable[..., None]) -> Any:
    def init(mesh: Any, /, device_type: str, *args: Any, **kwargs: Any) -> None:
        starts_group = not distributed.is_initialized()
        if starts_group:
            distributed.init_process_group()
        # A mesh chooses the rank's GPU for a script that has not yet used one.
        is_unused = not (session.gpu or session.ledger.peak)
        if device_type == "cuda" and session.gpus and (starts_group or is_unused):
            torch.cuda.set_device(distributed.get_rank() % session.gpus)
        original(mesh, device_type, *args, **kwargs)

    return init


def _move(parameters: list[nn.Parameter], buffers: list[Tensor], device: torch.device) -> None:
    for tensor in *parameters, *buffers:
        if not tensor.is_meta and local_part(tensor) is tensor:
            tensor.data = tensor.to(device)


def _allocate(tensor: FakeTensor) -> None:
    """FSDP2 keeps a gathered parameter, and only resizes its storage."""
    block = tensor.block
    if not block.charged:
        block.ledger.charge(block, tensor.spec.place)
    block.born = 0  # It is not a parameter that forward has made.


def _free(tensor: FakeTensor) -> None:
    if tensor.block.charged:
        tensor.block.ledger.release(tensor.block)
