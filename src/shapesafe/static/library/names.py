"""The value of a dotted name from outside the analysed source."""

import math
from collections.abc import Hashable
from functools import cache
from typing import Final

from shapesafe.spec import markers
from shapesafe.static.language.classes import inherit
from shapesafe.static.language.kinds import KNOWN_TYPES
from shapesafe.static.language.modules import from_stubs
from shapesafe.static.library import models, numpy, own, python, pytorch, scripts  # noqa: F401  # registers the natives
from shapesafe.static.library.own.parameters import TUPLE_CLASSES
from shapesafe.static.library.pytorch.autograd import FUNCTION
from shapesafe.static.library.pytorch.containers import CONTAINERS
from shapesafe.static.library.pytorch.module import MODULE
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import NATIVES, PROPERTIES
from shapesafe.static.objects.callables import Descriptor, External
from shapesafe.static.objects.definitions import ClassValue
from shapesafe.static.objects.heap import MISSING
from shapesafe.static.rules import find_rule
from shapesafe.static.values import DType, Value

_DTYPES: Final = """
    float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool
    complex32 complex64 complex128 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
"""
_DTYPE_ALIASES: Final = {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "cfloat": "complex64",
    "cdouble": "complex128",
    "chalf": "complex32",
}
_CONSTANTS: Final[dict[str, Value]] = {
    **{f"torch.{name}": DType.named(name) for name in _DTYPES.split()},
    **{f"torch.{alias}": DType.named(name) for alias, name in _DTYPE_ALIASES.items()},
    **{
        f"{package}.{name}": getattr(math, name)
        for package in ("math", "torch", "numpy")
        for name in ("pi", "e", "inf", "nan")
    },
    **{f"shapesafe.{name}": getattr(markers, name) for name in ("CPU", "CUDA", "Grad", "NoGrad")},
    "torch.newaxis": None,
    "numpy.newaxis": None,
    "builtins.Ellipsis": ...,
    "typing.TYPE_CHECKING": True,
}
_ALIASES: Final = {
    "torch.nn.modules.module.Module": MODULE,
    "torch.nn.parallel.DataParallel": "torch.nn.DataParallel",
    "torch.autograd.function.Function": FUNCTION,
    "torch.jit.Final": "typing.Final",
    "torch.functional.F": "torch.nn.functional",
    "types.LambdaType": "types.FunctionType",
    "typing.OrderedDict": "collections.OrderedDict",
    **{
        f"typing.{name}": f"builtins.{name.lower()}"
        for name in ("List", "Tuple", "Dict", "Set", "Type")
    },
    **{
        f"typing.{n}": f"collections.abc.{n}"
        for n in ("Sequence", "Iterable", "Mapping", "Callable")
    },
}
_PACKAGE_ALIASES: Final = {
    "typing_extensions": "typing",
    "beartype.typing": "typing",
    "torch.nn.parallel.distributed": "torch.nn.parallel",
    **{
        f"torch.distributions.{name}": "torch.distributions"
        for name in ("normal", "uniform", "beta", "bernoulli", "categorical")
    },
    "torch.nn.parameter": "torch.nn",
    "torch.utils.data.dataset": "torch.utils.data",
    "torch.utils.data.dataloader": "torch.utils.data",
    "torch.amp.grad_scaler": "torch.amp",
    "torchvision.transforms.transforms": "torchvision.transforms",
    "torch.nn.modules.container": "torch.nn",
}
_CLASSES: Final = frozenset({MODULE, FUNCTION, *CONTAINERS, *TUPLE_CLASSES})


def resolve(m: AbstractMachine, dotted: str) -> Value:
    package, _, name = dotted.rpartition(".")
    if package in _PACKAGE_ALIASES:
        return m.resolve(f"{_PACKAGE_ALIASES[package]}.{name}")
    if package == "torch.nn.modules" and name[0].isupper():
        return m.resolve(f"torch.nn.{name}")
    if dotted in _ALIASES:
        return m.resolve(_ALIASES[dotted])
    if dotted in _CONSTANTS:
        return _CONSTANTS[dotted]
    if dotted in _CLASSES or (name == "instance" and _members(dotted)):
        return _native_class(m, dotted)
    if dotted in NATIVES or dotted in KNOWN_TYPES or find_rule(dotted):
        return External(dotted, True)
    value = (
        from_stubs(m, "torch._tensor" if package == "torch.Tensor" else package, name)
        if package
        else MISSING
    )
    return External(dotted) if value is MISSING else value


def _native_class(m: AbstractMachine, dotted: str) -> ClassValue:
    cls = ClassValue(-(2**62), dotted.rpartition(".")[2], None)
    inherit(cls, [m.resolve(MODULE)] if dotted in CONTAINERS else [])
    cls.ancestry |= {dotted}
    cls.slots |= _members(dotted)
    if dotted == FUNCTION:
        cls.slots["apply"] = Descriptor("classmethod", External(f"{FUNCTION}.apply", True))
    return cls


@cache
def _members(owner: str) -> dict[Hashable, Value]:
    return {
        member.rpartition(".")[2]: Descriptor(
            "property" if member in PROPERTIES else "method", External(member, True)
        )
        for member in (*NATIVES, *PROPERTIES)
        if member.rpartition(".")[0] == owner
    }
