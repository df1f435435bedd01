"""`train`: check everything that can be checked, set the run up, and hand it to the loop."""

import os
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.utils.data import Dataset

from shapesafe.optim import OptimizerState, init_optimizer
from shapesafe.schedules import Schedule
from shapesafe.training.callbacks.hooks import Hooks
from shapesafe.training.checkpoints.checkpoint import as_path
from shapesafe.training.data.feed import Feed
from shapesafe.training.data.sources import open_sources
from shapesafe.training.distributed.replicas import require_agreement, require_same_signature
from shapesafe.training.distributed.world import join_world
from shapesafe.training.loop import Loop
from shapesafe.training.reports.progress import Progress
from shapesafe.training.resuming.position import Position
from shapesafe.training.resuming.run_file import RunFile
from shapesafe.training.run import Callback, M, O, Run
from shapesafe.training.settings import Settings
from shapesafe.training.step.placement import Modes, Placement
from shapesafe.training.step.preflight import Preflight
from shapesafe.training.step.rates import forget_schedule
from shapesafe.training.step.stepper import Stepper

Data: TypeAlias = Tensor | Dataset[Any] | Iterable[Any]


def train(
    model: M,
    optimizer: O | OptimizerState[O, M],
    *,
    loss: Callable[..., Any],
    data: Data,
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    validation: Data | None = None,
    every: int | None = None,
    schedule: Schedule | None = None,
    accumulate: int = 1,
    clip_norm: float | None = None,
    clip_value: float | None = None,
    device: torch.device | str | None = None,
    autocast: torch.dtype | None = None,
    callbacks: Iterable[Callback] = (),
    seed: int = 0,
    checkpoint: str | os.PathLike[str] | None = None,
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
        validation: Data to evaluate the loss on at each report.
        every: Report and checkpoint after this many steps, rather than after each epoch.
        schedule: A function from the global step to a factor on each group's learning rate.
        accumulate: The number of batches in a step.
        clip_norm: The limit on the joint norm of the gradients, applied after `clip_value`.
        clip_value: The limit on each number in the gradients.
        device: Where the model and each batch go.
        autocast: `torch.bfloat16`, or `torch.float16`, which brings loss scaling.
        callbacks: Called in this order.
        seed: For the order of the data and its augmentation. Dropout draws from torch's generator.
        checkpoint: A file to save to at each report, and to resume from if it exists.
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
        every=every,
        schedule=schedule,
        accumulate=accumulate,
        clip_norm=clip_norm,
        clip_value=clip_value,
        autocast=autocast,
        seed=seed,
    )
    hooks = Hooks(callbacks)
    if validation is None:
        hooks.require_no_validation()
    placement = Placement.choose(model, device, autocast)
    world = join_world(placement.device)
    settings = replace(settings, seed=world.gather(settings.seed)[0])

    file, position = None, Position()
    with world.together():
        sources = open_sources(data, validation, settings)
        target = None if device is None else placement.device
        run = Run(model, _state_on(target, model, optimizer), rank=world.rank)
    require_same_signature(model, world)
    with world.together():
        if checkpoint is not None:
            file = RunFile(as_path(checkpoint), run, settings, sources, placement.device, world)
            position = file.open()
    shared = {name: vars(settings)[name] for name in ("epochs", "steps", "every", "accumulate")}
    shared |= {"having validation": validation is not None, "having a checkpoint": file is not None}
    require_agreement(shared | {"the step to resume from": run.step}, world)

    feed = Feed(sources["data"], world, run.epoch, position.batches)
    validation_feed = None if validation is None else Feed(sources["validation"], world)
    checks = Preflight(settings, placement, world, hooks, preflight)
    with Modes(model):
        if not model.training:  # else its submodules keep their modes: batch norm may be frozen
            model.train()
        stepper = Stepper(run, settings, placement, world)
        checks.check(run, position, sources)
        with closing(Progress(progress and world.is_first, run.step)) as bar:
            Loop(
                run=run,
                position=position,
                settings=settings,
                placement=placement,
                world=world,
                data=feed,
                validation=validation_feed,
                hooks=hooks,
                stepper=stepper,
                preflight=checks,
                file=file,
                progress=bar,
            ).go()
    return run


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
