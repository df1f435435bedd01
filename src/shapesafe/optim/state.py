"""An optimizer together with the parameters that it was made for."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Generic, TypeVar, cast, overload

import torch
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer

from shapesafe.optim import clipping, rates, rebinding, replicas, saved
from shapesafe.optim.binding import Binding, parameters_of
from shapesafe.optim.groups import Selector, group_index
from shapesafe.optim.guard import guard
from shapesafe.optim.options import Adopted, FirstOrder, Options
from shapesafe.params import Signature
from shapesafe.params.losses import may_reach, require_loss, unreached_error
from shapesafe.params.naming import held_parameters, model_name
from shapesafe.runtime.scopes import signature_of
from shapesafe.torch_compat.distributed import is_zero
from shapesafe.torch_compat.optimizers import blank_copy, core_of
from shapesafe.torch_compat.tracing import is_fake, untraced

O = TypeVar("O", bound=Options, covariant=True)  # noqa: E741
M = TypeVar("M", bound=nn.Module)
Other = TypeVar("Other", bound=nn.Module)


class OptimizerState(Generic[O, M]):
    """An optimizer with options `O`, bound to the parameters of one model of class `M`.

    >>> model = nn.Linear(4, 2)
    >>> state = init_optimizer(SGD(lr=0.1), model)
    >>> model(torch.ones(4)).sum().backward()
    >>> state.step()

    Made by `init_optimizer` or `adopt`. Every way of stepping it first checks that the model's
    parameters are still the ones it was made for.
    """

    def __init__(
        self, options: O, optimizer: Optimizer, binding: Binding, selectors: Sequence[Selector] = ()
    ) -> None:
        self._options = options
        self._optimizer = optimizer
        self._selectors = selectors
        self._guard = guard(optimizer, binding, chooses_kernels=not isinstance(options, Adopted))
        closure = signature_of(type(optimizer).step).parameters.get("closure")
        self._needs_closure = closure is not None and closure.default is closure.empty
        # Unlike torch's, some optimizers fill their state in `__init__` and cannot step without.
        core = core_of(optimizer)
        self._needs_state = bool(core.state) and not type(core).__module__.startswith("torch.optim")

    @property
    def options(self) -> O:
        """The options that the state was made or loaded with. `lr` has the present rate."""
        return self._options

    @property
    def signature(self) -> Signature:
        """The type of the parameter list that the state was made for."""
        return self._guard.binding.signature

    @property
    def torch_optimizer(self) -> Optimizer:
        """The optimizer itself, for torch's schedulers and `GradScaler`. Its steps are checked."""
        return self._optimizer

    @property
    def needs_closure(self) -> bool:
        """Whether a step evaluates the loss several times, as LBFGS does."""
        return self._needs_closure

    @property
    def lr(self) -> float:
        """The present rate of a parameter that no group overrides."""
        return rates.base_rate(self._optimizer)

    def set_lr(self, lr: float) -> None:
        """Sets the learning rate. Groups keep their ratios to it, even through a rate of zero."""
        rates.set_lr(self._optimizer, lr)

    def set_momentum(self, momentum: float) -> None:
        """Sets the momentum of every group; for Adam and its kin, the first of `betas`."""
        rates.set_momentum(self._optimizer, momentum)

    @untraced
    def check(self, model: M | None = None) -> None:
        """Raises `ParameterMismatchError` unless the state was made for the model as it is now."""
        self._guard.check(model)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears the gradients of this state's parameters."""
        if set_to_none and not isinstance(self._options, Adopted):
            for parameter in parameters_of(self._optimizer):  # without torch's profiler overhead
                parameter.grad = None
        else:
            self._optimizer.zero_grad(*(() if set_to_none else (False,)))

    def clip_grad_value(self, clip_value: float) -> None:
        """Clamps every number in the gradients to `[-clip_value, clip_value]`."""
        clipping.require_limit("clip_value", clip_value)
        clipping.clip_value(parameters_of(self._optimizer), clip_value)

    def clip_grad_norm(self, max_norm: float, norm_type: float = 2.0) -> Tensor:
        """Scales the gradients down to a joint norm of `max_norm`; returns their norm before."""
        clipping.require_limit("max_norm", max_norm)
        return clipping.clip_norm(parameters_of(self._optimizer), max_norm, norm_type)

    @untraced
    def step(
        self,
        closure: Callable[[], Tensor] | None = None,
        *,
        clip_value: float | None = None,
        clip_norm: float | None = None,
        scaler: GradScaler | None = None,
    ) -> None:
        """Updates the parameters from their `.grad`, which it clips first and does not clear.

        `closure` is torch's: it clears the gradients, backpropagates and returns the loss. LBFGS
        needs one. With `scaler`, the gradients are unscaled before clipping, a step with an
        overflow is skipped, and the scale is updated.
        """
        self._guard.check()
        self._update(closure, clip_value, clip_norm, scaler)

    @overload
    def backward_step(
        self: "OptimizerState[FirstOrder, M]",
        loss: Tensor,
        clip_value: float | None = None,
        clip_norm: float | None = None,
    ) -> Tensor: ...
    @overload
    def backward_step(
        self,
        loss: Callable[[M], Tensor],
        clip_value: float | None = None,
        clip_norm: float | None = None,
    ) -> Tensor: ...
    def backward_step(
        self, loss: object, clip_value: float | None = None, clip_norm: float | None = None
    ) -> Tensor:
        """Clears the gradients, backpropagates, clips by value and then by norm, and updates.

        `loss` is a scalar or a function of the model. Returns the loss before the update.
        """
        return self._descend(cast(M, self._guard.binding.model), loss, clip_value, clip_norm)

    @untraced
    def _descend(
        self,
        model: M,
        loss: object,
        clip_value: float | None = None,
        clip_norm: float | None = None,
    ) -> Tensor:
        """`backward_step` for `model`, which may wrap the one that the state was made for."""
        self._guard.check(model)
        if self._needs_closure and not callable(loss):
            raise self._closure_error()
        losses = []

        def backpropagate() -> Tensor:
            value = require_loss(loss(model) if callable(loss) else loss)
            self._backward(value, model)
            losses.append(value.detach())
            return replicas.mean_loss(model, losses[-1]) if self._needs_closure else losses[-1]

        self._update(backpropagate, clip_value, clip_norm, None)
        return losses[0]

    def _backward(self, loss: Tensor, model: M) -> None:
        parameters = parameters_of(self._optimizer)
        if self._guard.binding.sharded or may_reach(loss, set(map(id, parameters))):
            self.zero_grad()
            torch.autograd.backward(loss)
            if any(parameter.grad is not None for parameter in parameters):
                return
        raise unreached_error(f"the parameters of {model_name(model)} that this optimizer trains")

    def _update(
        self,
        closure: Callable[[], Tensor] | None,
        clip_value: float | None,
        clip_norm: float | None,
        scaler: GradScaler | None,
    ) -> None:
        """The one step, under `step`, `backward_step`, `run_step` and `apply_gradients`."""
        for name, limit in (("clip_value", clip_value), ("clip_norm", clip_norm)):
            if limit is not None:
                clipping.require_limit(name, limit)
        if self._needs_closure and closure is None:
            raise self._closure_error()
        if self._needs_closure and scaler is not None and scaler.is_enabled():
            raise ValueError(f"{self._kind} cannot be used with a GradScaler: use bfloat16")

        def gradients() -> Tensor | None:
            with torch.enable_grad():
                loss = None if closure is None else closure()
            if scaler is not None and (clip_value or clip_norm):
                scaler.unscale_(self._optimizer)
            if clip_value is not None:
                self.clip_grad_value(clip_value)
            if clip_norm is not None:
                self.clip_grad_norm(clip_norm)
            return loss

        if self._needs_closure:
            self._guard.already_checked(self._optimizer.step, gradients)
            return
        gradients()
        if scaler is None:
            self._guard.already_checked(self._optimizer.step)
        else:
            self._guard.already_checked(scaler.step, self._optimizer)
            scaler.update()

    def rebind(self, model: Other) -> "OptimizerState[O, Other]":
        """Moves this state, in place, to the model's present parameters, and returns it.

        A parameter keeps its moments if its name and shape are the same, following a cast or a
        move; any other starts afresh. `torch_optimizer` stays the same object with the same
        rates, so schedulers carry on.
        """
        held, old = held_parameters(model), self._guard.binding
        place: rebinding.Placement = partial(group_index, self._selectors)
        if isinstance(self._options, Adopted):
            place = rebinding.with_relatives(self._optimizer, old)
        rebinding.rebind(core_of(self._optimizer), old, held, place)
        self._guard.binding = Binding(model, held)
        return cast("OptimizerState[O, Other]", self)

    def blank_for(self, model: Other) -> "OptimizerState[O, Other]":
        """A new state for a model with the same names: the same groups and rates, no moments."""
        with_state = self._needs_state and any(map(is_fake, model.parameters()))  # in a preflight
        optimizer = blank_copy(self._optimizer, self._guard.binding.names, with_state)
        blank: OptimizerState[O, M] = OptimizerState(
            self._options, optimizer, self._guard.binding, self._selectors
        )
        return blank.rebind(model)

    twin = blank_for
    """The first release's name for `blank_for`."""

    def state_dict(self) -> dict[str, Any]:
        """torch's `state_dict` with parameters' names as keys, the optimizer's name and options.

        As in torch, the tensors are the live ones.
        """
        self._guard.check()
        named = saved.by_name(self._optimizer.state_dict()) | {"optimizer": self._kind}
        if not isinstance(self._options, Adopted):
            named["options"] = self._options.as_dict()
        return named

    def check_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Raises what `load_state_dict` would, and changes nothing."""
        self._guard.check()
        saved.aligned(state_dict, self._optimizer, self._guard.binding)
        self._saved_options(state_dict)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restores moments and each group's options, matched by name, or refuses all of it.

        Also takes the `state_dict` of a plain torch optimizer, by position if it has no names.
        """
        self.check_state_dict(state_dict)
        # torch would share the tensors with whichever optimizer they came from.
        own = copy.deepcopy(dict(state_dict))
        if is_zero(self._optimizer):
            own = saved.by_position(own, self._optimizer, self._guard.binding)
        self._optimizer.load_state_dict(own)
        self._options = self._saved_options(state_dict)
        if not isinstance(self._options, Adopted):
            self._optimizer.defaults.update(self._options.as_dict())

    def _saved_options(self, state_dict: Mapping[str, Any]) -> O:
        if isinstance(self._options, Adopted) or "options" not in state_dict:
            return self._options
        return type(self._options)(**state_dict["options"])  # one added since takes its default

    @property
    def _kind(self) -> str:
        return type(self._optimizer).__name__

    def _closure_error(self) -> TypeError:
        return TypeError(
            f"{self._kind} evaluates the loss several times in a step, so it needs a function of "
            "the model, not a value: run_step(model, state, lambda model: loss(model, ...))"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # torch drops an optimizer's hooks when it is copied; the constructor puts them back.
        return type(self), (self._options, self._optimizer, self._guard.binding, self._selectors)

    def __repr__(self) -> str:
        count = sum(parameter.numel() for parameter in parameters_of(self._optimizer))
        model = model_name(self._guard.binding.model)
        return f"OptimizerState({self._options!r}, {count:,} numbers of {model})"
