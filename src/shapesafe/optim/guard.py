"""Hooks on a torch optimizer, so that every way of stepping or loading it is checked."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from shapesafe.optim import fusion, lbfgs, saved
from shapesafe.optim.binding import Binding, parameters_of
from shapesafe.runtime.errors import TensorTypeError
from shapesafe.torch_compat.optimizers import GUARD, before_scaler_step, core_of, refresh_lbfgs
from shapesafe.torch_compat.tracing import untraced


class Guard:
    """Holds the optimizer weakly, so that dropping a state frees its memory at once."""

    def __init__(self, optimizer: Optimizer, binding: Binding, chooses_kernels: bool) -> None:
        self.binding = binding
        self.chooses_kernels = chooses_kernels
        self._checked = False
        self._optimizer = weakref.ref(optimizer)
        self._frozen = _frozen_positions(optimizer)
        core = core_of(optimizer)
        core.register_step_pre_hook(self._before_step)
        core.register_step_post_hook(self._after_step)
        core.register_state_dict_post_hook(self._after_saving)
        core.register_load_state_dict_pre_hook(self._before_loading)
        before_scaler_step(optimizer, self._before_scaler_step)
        refresh_lbfgs(core)

    def check(self, model: nn.Module | None = None) -> None:
        optimizer = self._optimizer()
        if optimizer is not None and not self._checked:
            self.binding.check(self.binding.model if model is None else model, optimizer)

    def already_checked(self, step: Callable[..., object], *args: object) -> None:
        """Takes a step, and spares it the check that the caller has just made."""
        self._checked = True
        try:
            step(*args)
        finally:
            self._checked = False

    @untraced
    def _before_step(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        self.check()
        if isinstance(optimizer, torch.optim.LBFGS):
            self._forget_history_on_freezing(optimizer)
        # With a closure, the gradients do not exist yet. The optimizer itself is args[0].
        if len(args) > 1 and callable(args[1]):
            return (args[0], self._watched(optimizer, args[1]), *args[2:]), kwargs
        if closure := kwargs.get("closure"):
            return args, kwargs | {"closure": self._watched(optimizer, closure)}
        self._prepare_gradients(optimizer)
        return None

    @untraced
    def _before_scaler_step(self) -> None:
        self.check()

    def _watched(self, optimizer: Optimizer, closure: Callable[..., Any]) -> Callable[..., Any]:
        watched = partial(self._evaluate, optimizer, closure)
        return lbfgs.Negated(watched, optimizer) if lbfgs.needs_negating(optimizer) else watched

    def _evaluate(
        self, optimizer: Optimizer, closure: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        loss = closure(*args, **kwargs)
        self._after_closure(optimizer)
        return loss

    @untraced
    def _after_closure(self, optimizer: Optimizer) -> None:
        self._prepare_gradients(optimizer)

    def _prepare_gradients(self, optimizer: Optimizer) -> None:
        flattens = isinstance(optimizer, torch.optim.LBFGS)
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                gradient = parameter.grad
                if gradient is None:
                    continue
                if not parameter.requires_grad:  # left from before it was frozen
                    parameter.grad = None
                elif gradient.is_sparse:
                    name = self.binding.names.get(id(parameter), "a parameter")
                    _require_sparse_support(optimizer, group, name)
                elif flattens:  # with `view`, which fails on channels-last
                    parameter.grad = gradient.contiguous()
        if self.chooses_kernels:
            fusion.choose_kernels(optimizer)

    def _forget_history_on_freezing(self, optimizer: Optimizer) -> None:
        """LBFGS would go on moving a frozen parameter along its earlier directions."""
        frozen = _frozen_positions(optimizer)
        if frozen - self._frozen:
            optimizer.state.clear()
        self._frozen = frozen

    def _after_step(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        fusion.announce_writes(optimizer)
        for closure in (*args, *kwargs.values()):
            if isinstance(closure, lbfgs.Negated):
                closure.undo()

    def _after_saving(self, optimizer: Optimizer, state_dict: dict[str, Any]) -> None:
        for group, packed in zip(optimizer.param_groups, state_dict["param_groups"], strict=True):
            packed["param_names"] = saved.names_in(group, self.binding)
            if self.chooses_kernels and "fused" in packed:
                packed["fused"] = None  # whoever loads this may not have our precautions

    def _before_loading(self, optimizer: Optimizer, state_dict: dict[str, Any]) -> dict[str, Any]:
        self.check()
        outermost = self._optimizer() or optimizer  # a wrapper, if the hook is on its core
        return saved.aligned(state_dict, outermost, self.binding)


def guard(optimizer: Optimizer, binding: Binding, chooses_kernels: bool) -> Guard:
    """The optimizer's one guard, now for `binding`: it may be adopted a second time."""
    if GUARD not in vars(optimizer):
        vars(optimizer)[GUARD] = Guard(optimizer, binding, chooses_kernels)
    found: Guard = vars(optimizer)[GUARD]
    found.binding = binding
    return found


def _frozen_positions(optimizer: Optimizer) -> set[int]:
    return {at for at, p in enumerate(parameters_of(optimizer)) if not p.requires_grad}


def _require_sparse_support(optimizer: Optimizer, group: dict[str, Any], name: str) -> None:
    """torch would find out only after it had updated the parameters before this one."""
    kind = type(optimizer)
    if kind in (torch.optim.Adam, torch.optim.AdamW, torch.optim.RMSprop):
        problem = f"{kind.__name__} does not support"
        advice = "Use SGD or Adagrad for it, adopt torch.optim.SparseAdam, or pass sparse=False."
    elif kind in (torch.optim.SGD, torch.optim.Adagrad) and group["weight_decay"]:
        problem = "weight decay does not support"
        advice = f"Put it in a Group({name!r}, weight_decay=0)."
    else:
        return
    raise TensorTypeError(f"{name} has a sparse gradient, which {problem}. {advice}", "layout")
