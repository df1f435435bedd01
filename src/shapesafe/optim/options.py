"""Each optimizer's options, with torch's names and defaults."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, ClassVar, Generic, Literal, TypeVar, final

import torch

T = TypeVar("T", bound=torch.optim.Optimizer)


@dataclass(frozen=True)
class Options:
    """What an optimizer is, apart from any model. Validated when made."""

    torch_class: ClassVar[Callable[..., torch.optim.Optimizer]]

    def __post_init__(self) -> None:
        for name, value in self.as_dict().items():
            # Storing plain floats and tuples keeps options hashable and fit for JSON.
            normal = _RULES.get(name, non_negative)(f"{type(self).__name__}: {name}", value)
            object.__setattr__(self, name, normal)

    def as_dict(self) -> dict[str, Any]:
        """The options by name, as torch's constructor takes them."""
        return {option.name: getattr(self, option.name) for option in fields(self)}


@dataclass(frozen=True)
class FirstOrder(Options):
    """An optimizer that needs one gradient for a step, so that a loss's value will do."""


@final
@dataclass(frozen=True)
class SGD(FirstOrder):
    """Stochastic gradient descent, as `torch.optim.SGD`.

    >>> SGD(lr=0.1, momentum=0.9, nesterov=True).momentum
    0.9
    """

    torch_class = torch.optim.SGD

    lr: float = 1e-3
    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False
    maximize: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nesterov and (self.momentum == 0 or self.dampening != 0):
            raise ValueError(
                "SGD: nesterov=True needs a momentum above 0 and no dampening, "
                f"got momentum={self.momentum} and dampening={self.dampening}"
            )


@final
@dataclass(frozen=True)
class Adam(FirstOrder):
    """Adam, as `torch.optim.Adam`.

    >>> Adam(lr=3e-4).betas
    (0.9, 0.999)
    """

    torch_class = torch.optim.Adam

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    amsgrad: bool = False
    maximize: bool = False
    decoupled_weight_decay: bool = False


@final
@dataclass(frozen=True)
class AdamW(FirstOrder):
    """Adam with decoupled weight decay, as `torch.optim.AdamW`.

    >>> AdamW(lr=3e-4).weight_decay
    0.01
    """

    torch_class = torch.optim.AdamW

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 1e-2
    amsgrad: bool = False
    maximize: bool = False


@final
@dataclass(frozen=True)
class Adagrad(FirstOrder):
    """Adagrad, as `torch.optim.Adagrad`. It takes sparse gradients.

    >>> Adagrad(lr_decay=1e-4).lr
    0.01
    """

    torch_class = torch.optim.Adagrad

    lr: float = 1e-2
    lr_decay: float = 0.0
    weight_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10
    maximize: bool = False


@final
@dataclass(frozen=True)
class RMSprop(FirstOrder):
    """RMSprop, as `torch.optim.RMSprop`.

    >>> RMSprop(momentum=0.9, centered=True).alpha
    0.99
    """

    torch_class = torch.optim.RMSprop

    lr: float = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0.0
    momentum: float = 0.0
    centered: bool = False
    maximize: bool = False


@final
@dataclass(frozen=True)
class LBFGS(Options):
    """Limited-memory BFGS, as `torch.optim.LBFGS`.

    >>> LBFGS(line_search_fn="strong_wolfe").max_iter
    20

    One step evaluates the loss several times, so `run_step` needs it as a function of the model.
    """

    torch_class = torch.optim.LBFGS

    lr: float = 1.0
    max_iter: int = 20
    max_eval: int | None = None
    tolerance_grad: float = 1e-7
    tolerance_change: float = 1e-9
    history_size: int = 100
    line_search_fn: Literal["strong_wolfe"] | None = None
    maximize: bool = False


@final
@dataclass(frozen=True)
class Adopted(FirstOrder, Generic[T]):
    """Stands for the options of a torch optimizer of class `T` that was given to `adopt`.

    >>> model = nn.Linear(4, 2)
    >>> adopt(torch.optim.NAdam(model.parameters()), model).options.optimizer_class.__name__
    'NAdam'
    """

    optimizer_class: type[T]
    defaults: dict[str, Any] = field(hash=False)

    def __post_init__(self) -> None:
        """The optimizer has validated its own options."""

    def as_dict(self) -> dict[str, Any]:
        return dict(self.defaults)


def _number(option: str, value: object) -> float:
    if isinstance(value, Iterator | torch.nn.Module):
        raise TypeError(
            f"{option} must be a number. Options take no parameters: "
            "bind them to a model with init_optimizer(options, model)"
        )
    if isinstance(value, bool) or not isinstance(value, Real):
        hint = ". To keep a tensor, adopt a torch optimizer" if torch.is_tensor(value) else ""
        raise TypeError(f"{option} must be a number, got {value!r}{hint}")
    if not math.isfinite(value):
        raise ValueError(f"{option} must be finite, got {value}")
    return float(value)


def non_negative(option: str, value: object) -> float:
    number = _number(option, value)
    if number < 0:
        raise ValueError(f"{option} must be 0 or more, got {value}")
    return number


def _flag(option: str, value: object) -> bool:
    if value not in (True, False):
        raise TypeError(f"{option} must be True or False, got {value!r}")
    return bool(value)


def _count(option: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{option} must be a whole number, got {value!r}")
    if int(value) < 1:
        raise ValueError(f"{option} must be 1 or more, got {value}")
    return int(value)


def _betas(option: str, value: object) -> tuple[float, ...]:
    if not isinstance(value, Sequence) or len(value) != 2:
        raise ValueError(f"{option} must be a pair such as (0.9, 0.999), got {value!r}")
    betas = tuple(_number(option, beta) for beta in value)
    if not all(0 <= beta < 1 for beta in betas):
        raise ValueError(f"{option} must each be at least 0 and below 1, got {value}")
    return betas


def _line_search(option: str, value: object) -> object:
    if value not in (None, "strong_wolfe"):
        raise ValueError(f"{option} must be None or 'strong_wolfe', got {value!r}")
    return value


_FLAGS = ("amsgrad", "centered", "decoupled_weight_decay", "maximize", "nesterov")
_RULES: dict[str, Callable[[str, object], object]] = {
    **dict.fromkeys(_FLAGS, _flag),
    "betas": _betas,
    "dampening": _number,
    "history_size": _count,
    "line_search_fn": _line_search,
    "max_eval": lambda option, value: None if value is None else _count(option, value),
    "max_iter": _count,
}
