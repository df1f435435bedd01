"""`train`: check everything that can be checked, set the run up, and hand it to the loop."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.utils.data import Dataset

from shapesafe.optim import OptimizerState, init_optimizer
from shapesafe.schedules import Schedule
from shapesafe.training.callbacks.hooks import Callbacks
from shapesafe.training.checkpoints.checkpoint import as_path
from shapesafe.training.checkpoints.config import plain_config
from shapesafe.training.data.axes import BatchDim
from shapesafe.training.data.feed import Feed
from shapesafe.training.data.kinds import open_sources, require_reusable
from shapesafe.training.data.source import ReadOptions, Source
from shapesafe.training.distributed.layout import require_data_parallel, require_savable
from shapesafe.training.distributed.replicas import require_agreement, require_same_signature
from shapesafe.training.distributed.world import join_world
from shapesafe.training.loop import Loop
from shapesafe.training.reports.progress import Progress
from shapesafe.training.resuming.position import Position
from shapesafe.training.resuming.run_file import RunFile
from shapesafe.training.resuming.signals import Signals
from shapesafe.training.run import Callback, M, O, Run
from shapesafe.training.settings import Settings
from shapesafe.training.step.placement import Modes, Placement
from shapesafe.training.step.preflight import Preflight
from shapesafe.training.step.rates import forget_schedule
from shapesafe.training.step.stepper import Stepper

Data: TypeAlias = Tensor | Dataset[Any] | Iterable[Any]
_SAME_IN_ALL = (
    *("epochs", "steps", "accumulate", "shard_data"),
    *("every", "log_every", "validate_every", "save_every"),
)


def train(
    model: M,
    optimizer: O | OptimizerState[O, M],
    *,
    loss: Callable[..., Any],
    data: Data,
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    batch_dim: BatchDim = None,
    shard_data: bool | None = None,
    validation: Data | None = None,
    every: int | None = None,
    log_every: int | None = None,
    validate_every: int | None = None,
    save_every: int | None = None,
    schedule: Schedule | None = None,
    accumulate: int = 1,
    clip_norm: float | None = None,
    clip_value: float | None = None,
    device: torch.device | str | None = None,
    autocast: torch.dtype | None = None,
    callbacks: Iterable[Callback] = (),
    seed: int = 0,
    checkpoint: str | os.PathLike[str] | None = None,
    config: object = None,
    progress: bool = True,
    preflight: bool = True,
) -> Run[O, M]:
    """Train `model` in place, after a preflight at the batch sizes that will occur.

    >>> from shapesafe import Adam
    >>> x, y = torch.randn(100, 4), torch.randn(100, 1)
    >>> def loss(model, x, y):
    ...     return (model(x) - y).square().mean()
    >>> run = train(torch.nn.Linear(4, 1), Adam(), loss=loss, data=(x, y), epochs=2, batch_size=32)
    >>> run.step, len(run.history["loss"])
    (8, 2)

    Args:
        model: Moved to `device`, if one is given. Under torchrun it is trained with DDP.
        optimizer: Options, such as `AdamW()`, or a state from `init_optimizer` or `adopt`.
        loss: `loss(model, *batch)` returns the batch's mean loss, or that and a dict of metrics.
        data: A tuple or dict of tensors, a `Dataset`, a `DataLoader` or an iterable of batches.
        epochs: Stop after this many passes over `data`, counting those before a resume.
        steps: Stop after this many updates, if that comes first.
        batch_size: For tensors and datasets, over all processes. Without it, tensors are one batch.
        batch_dim: The axis of examples in a batch, or a tuple or dict with one for each member.
            Needed only where the shapes leave it open and that matters.
        shard_data: Under torchrun, True if all processes have the same `data` for `train` to
            divide, and False if each has its own. Left out, the data is compared.
        validation: Data to evaluate the loss on.
        every: Log, validate and save after this many steps, rather than after each epoch.
        log_every: Overrides `every` for adding the means of training to the history.
        validate_every: Overrides `every` for validation.
        save_every: Overrides `every` for the checkpoint.
        schedule: A function from the global step to a factor on each group's learning rate.
        accumulate: The number of batches in a step.
        clip_norm: The limit on the joint norm of the gradients, applied after `clip_value`.
        clip_value: The limit on each number in the gradients.
        device: Where the model and each batch go.
        autocast: `torch.bfloat16`, or `torch.float16`, which brings loss scaling.
        callbacks: Called in this order.
        seed: For the order of the data and its augmentation. Dropout draws from torch's generator.
        checkpoint: A file to save to, also on SIGTERM or Ctrl-C, and to resume from if it exists.
        config: A dict or a dataclass to keep in the checkpoint, for `read_config`.
        progress: Whether to show a bar, on a terminal or in a notebook.
        preflight: Whether to try the step on fake tensors first.

    Raises:
        PreflightError: Before step 1, if a step or the validation would fail.
        NonFiniteLossError: Instead of an update from a loss or gradient that is not finite.
    """
    settings = Settings(
        loss=loss,
        epochs=epochs,
        steps=steps,
        batch_size=batch_size,
        batch_dim=batch_dim,
        shard_data=shard_data,
        every=every,
        log_every=log_every,
        validate_every=validate_every,
        save_every=save_every,
        schedule=schedule,
        accumulate=accumulate,
        clip_norm=clip_norm,
        clip_value=clip_value,
        autocast=autocast,
        seed=seed,
    )
    config = plain_config(config)
    hooks = Callbacks(callbacks)
    if validation is None:
        hooks.require_no_validation()
    placement = Placement.choose(model, device, autocast)
    world = join_world(placement.device)
    settings = replace(settings, seed=world.gather(settings.seed)[0])
    shared = {name: vars(settings)[name] for name in _SAME_IN_ALL}
    shared |= {"having validation": validation is not None}
    require_agreement(shared | {"having a checkpoint": checkpoint is not None}, world)

    options = ReadOptions(
        name="data",
        seed=settings.seed,
        rank=world.rank,
        batch_dim=batch_dim,
        previews=preflight,
        saves=checkpoint is not None,
        # As in a plain loop, where the script seeds each process to give it other batches.
        seeds_by_rank=shard_data is False and len(set(world.gather(torch.initial_seed()))) > 1,
    )
    with world.together():
        require_data_parallel(model, world)
        sources = _sources(data, validation, settings, options)
        target = None if device is None else placement.device
        run = Run(model, _state_on(target, model, optimizer), rank=world.rank)
    require_same_signature(model, world)
    feeds = {
        name: Feed(source, world, model, shard_data if name == "data" else None)
        for name, source in sources.items()
    }
    file, position = None, Position()
    with world.together():
        if checkpoint is not None:
            require_savable(model, world)
            path = as_path(checkpoint)
            file = RunFile(path, run, settings, feeds, placement.device, world, config)
            position = file.open()
    require_agreement({"the step to resume from": run.step}, world)

    checks = Preflight(
        settings, placement, world, feeds["data"], sources.get("validation"), preflight
    )
    with Modes(model), ExitStack() as stack:
        if not model.training:  # else its submodules keep their modes: batch norm may be frozen
            model.train()
        Loop(
            run=run,
            position=position,
            settings=settings,
            placement=placement,
            world=world,
            data=feeds["data"],
            validation=feeds.get("validation"),
            hooks=hooks,
            stepper=stack.enter_context(closing(Stepper(run, settings, placement, world))),
            preflight=checks,
            file=file,
            progress=stack.enter_context(closing(Progress(progress and world.is_first, run.step))),
            signals=stack.enter_context(Signals(wanted=file is not None)),
        ).go()
    return run


def _sources(
    data: Data, validation: Data | None, settings: Settings, options: ReadOptions
) -> dict[str, Source]:
    sources = open_sources(data, validation, settings.batch_size, options)
    if settings.epochs is not None and settings.epochs > 1:
        require_reusable(sources["data"], "in each epoch")
    if validation is not None and (settings.epochs != 1 or settings.validate_every is not None):
        require_reusable(sources["validation"], "at each report")
    return sources


def _state_on(
    device: torch.device | None, model: M, optimizer: O | OptimizerState[O, M]
) -> OptimizerState[O, M]:
    """The optimizer's state for the model, with both moved to `device`."""
    if isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError("to train with a torch optimizer, pass adopt(optimizer, model).")
    state = optimizer if isinstance(optimizer, OptimizerState) else init_optimizer(optimizer, model)
    state.check(model)
    forget_schedule(state.torch_optimizer)
    if device is not None:
        model.to(device)
        if any(entry.device != device for entry in state.signature):
            state.rebind(model)
    return state
