"""Everything that a real signature has."""

import asyncio
import contextlib
import copy
import dataclasses
import functools
import gc
import inspect
import random
import re
import threading
import typing
import weakref
from collections import UserDict
from collections.abc import (
    AsyncIterator,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from typing import Literal, NamedTuple, NotRequired, Protocol, Self, TypedDict, TypeVar, Unpack

import jaxtyping
import numpy as np
import pytest
import torch
from torch import Tensor, nn, ones
from typing_extensions import TypeAliasType

from shapesafe import AnnotationWarning, Dim, Float, Int, TensorTypeError, check, checked

pytestmark = pytest.mark.filterwarnings("error")

Vector = Float[Tensor, "n"]
T = TypeVar("T")
Pair = TypeAliasType("Pair", tuple[T, T], type_params=(T,))
Tree = Vector | list["Tree"]


class Sample(NamedTuple):
    x: Float[Tensor, "n d"]
    y: Int[Tensor, "n"]


@dataclasses.dataclass
class Cache:
    keys: Float[Tensor, "past"]
    values: Float[Tensor, "past"] = None


@dataclasses.dataclass
class Box(typing.Generic[T]):
    item: T


class VectorBox(Box[Vector]): ...


JAGGED = torch.nested.nested_tensor([ones(2, 3), ones(1, 3)], layout=torch.jagged)


class Batch(TypedDict):
    x: Vector
    mask: NotRequired[Vector]


class Half(jaxtyping.AbstractDtype):
    dtypes = (re.compile("b?float16"),)


class Scorer(Protocol):
    def score(self) -> float: ...


def labels(n):
    return torch.zeros(n, dtype=torch.int64)


@contextlib.contextmanager
def refused(match, code="shape"):
    with pytest.raises(TensorTypeError, match=match) as refusal:
        yield refusal
    assert refusal.value.code == code


# A hint, a value that fits where n is 3, one that does not, and how the error names that one.
CASES = [
    (Vector | None, None, ones(4), "x has size 4"),
    (Vector | float, 1, ones(4), "x has size 4"),
    (Vector | Float[Tensor, "n n"], ones(3, 3), ones(4), "x fits none"),
    (list[Vector], [ones(3)] * 10, [*[ones(3)] * 9, ones(4)], r"x\[9\]"),
    (list[Tensor], [ones(1)] * 10, [*[ones(3)] * 9, None], r"x\[9\] is None"),
    (Sequence[Vector], (ones(3),), [ones(4)], r"x\[0\]"),
    (Iterable[Vector], iter([ones(4)]), [ones(4)], r"x\[0\]"),
    (tuple[Vector, ...], (), (ones(3), ones(4)), r"x\[1\]"),
    (tuple[Vector, int], (ones(3), 1), (ones(3), "1"), r"x\[1\] is '1'"),
    (tuple[Vector, int], (ones(3), 1), (ones(3),), r"x is \(float32\[3\]\)"),
    (dict[str, list[Vector | None]], {"a": [None]}, {"a": [None, ones(4)]}, r"x\['a'\]\[1\]"),
    (dict[str, Vector], {}, {1: ones(3)}, "a key of x"),
    (Sample, Sample(ones(3, 2), labels(3)), Sample(ones(3, 2), labels(4)), r"x\.y"),
    (Cache, Cache(ones(5)), Cache(ones(5), ones(6)), r"x\.values"),
    (list[Cache], [Cache(ones(5)), Cache(ones(6))], [Cache(ones(5), ones(6))], r"x\[0\]\.values"),
    (Batch, {"x": ones(3)}, {"x": ones(3), "mask": ones(4)}, r"x\['mask'\]"),
    (Batch, {"x": ones(3)}, {"mask": ones(3)}, "lacks the key 'x'"),
    (Pair[Vector], (ones(3), ones(3)), (ones(3), ones(4)), r"x\[1\]"),
    (Tree, [[ones(3)], ones(3)], [[[ones(4)]]], r"x\[0\]\[0\]\[0\]"),
    (Mapping[str, Vector], UserDict(a=ones(3)), UserDict(a=ones(4)), r"x\['a'\]"),
    (Iterable[Vector], nn.ParameterList([ones(3)]), nn.ParameterList([ones(4)]), r"x\[0\]"),
    (Box[Box[Vector]], Box(Box(ones(3))), Box(Box(ones(4))), r"x\.item\.item"),
    (VectorBox, VectorBox(ones(3)), VectorBox(ones(3, 3)), r"x\.item"),
    (Float[Tensor | None, "n"], None, ones(4), "x has size 4"),
    (Vector, ones(3), JAGGED, "x has 3 axes"),
    (VectorBox | tuple[VectorBox], VectorBox(ones(3)), (VectorBox(ones(4)),), "n = 3"),
    (TypeVar("V", bound=Vector), ones(3), ones(4), "x has size 4"),
    (typing.NewType("Id", int), 1, "1", "x is '1'"),
    (Float[nn.Parameter, "n"], nn.Parameter(ones(3)), ones(3), r"expected Float\[Parameter"),
    (Vector, nn.Parameter(ones(3)), np.ones(3), "numpy float64"),
    (Float[np.ndarray, "n+1"], np.ones(4), np.ones(3), "x has size 3"),
    (Float[np.ndarray, "n"], np.ones(3), np.ones(3, int), "dtype int64"),
    (Float[np.ndarray | Tensor, "n"], np.ones(3), ones(4), "x has size 4"),
    (Float[Vector, "2"], ones(2, 3), ones(3, 2), "axis 0"),
    (Half[Tensor, "n"], ones(3).bfloat16(), ones(3), "expected Half"),
    (float, 1, "1", "expected float"),
    (list[float], [1], ["1"], r"expected list\[float\]"),
    (Literal["mean", "sum"], "sum", "max", "x is 'max'"),
    (Callable[[Vector], Vector], print, 1, "x is 1"),
    (type[nn.Module], nn.ReLU, int, "the class int"),
    (torch.LongTensor, labels(3), [1], "LongTensor"),
]


@pytest.mark.parametrize(("hint", "good", "bad", "message"), CASES)
def test_hints(hint, good, bad, message):
    @checked
    def takes(first: Vector, x: hint):
        return x

    @checked
    def gives(first: Vector, x) -> hint:
        return x

    assert takes(ones(3), good) is gives(ones(3), good) is good
    with pytest.raises(TensorTypeError, match="result"):
        gives(ones(3), bad)
    with pytest.raises(TensorTypeError, match=message):
        takes(ones(3), bad)


def test_every_kind_of_parameter():
    def plain(a: Vector, /, b: Vector = None, *rest: Vector, c: int = 2, **more: Vector):
        """Its docstring."""
        return b, rest, c, more

    function, x = checked(plain), ones(3)
    for _ in range(2):  # before and after the checker is generated
        assert inspect.signature(function) == inspect.signature(plain)
        assert inspect.getfullargspec(function) == inspect.getfullargspec(plain)
        assert (function.__name__, function.__doc__) == ("plain", "Its docstring.")
        assert function(x) == (None, (), 2, {})
    assert function(x, x, x, c=5, a=x) == (x, (x,), 5, {"a": x})
    for args, kwargs, name in [((x, ones(4)), {}, r"rest\[0\]"), ((), {"e": ones(4)}, "more")]:
        with refused(name):
            function(x, *args, **kwargs)
    with pytest.raises(TypeError, match=r"plain\(\) missing 1 required"):
        function()


def test_parameters_may_have_the_names_of_builtins():
    @checked
    def function(isinstance: Vector, len: tuple[Vector], type: Dim, ValueError: int, args=1):
        return args

    assert function(ones(3), (ones(3),), 1, 2) == 1


def test_keyword_arguments_typed_by_a_typed_dict():
    @checked
    def function(**batch: Unpack[Batch]):
        return len(batch)

    assert function(x=ones(3)) == 1
    with refused("mask"):
        function(x=ones(3), mask=ones(4))


def test_a_failed_alternative_binds_nothing():
    @checked
    def function(x: tuple[Vector, Float[Tensor, "2"]] | tuple[Tensor, Tensor], y: Vector):
        return y

    assert len(function((ones(5), ones(9)), ones(3))) == 3
    with refused("y has size 3"):
        function((ones(5), ones(2)), ones(3))


def test_a_record_that_a_call_meets_twice_has_axes_of_its_own():
    @checked
    def extend(cache: Cache) -> Cache:
        return Cache(ones(len(cache.keys) + 1))

    assert len(extend(Cache(ones(2))).keys) == 3


def test_the_result_is_held_to_the_arguments_as_they_came():
    @checked
    def grow(items: list[Vector], size: int) -> Vector:
        items[0] = ones(size)
        return items[0]

    with refused("result has size 4"):
        grow([ones(3)], 4)


def test_methods_and_properties():
    @checked
    class Thing:
        size = 3

        @staticmethod
        def static(x: Vector) -> Vector:
            return x[1:]

        @classmethod
        def make(cls, x: Float[Tensor, "{cls.size}"]) -> Self:
            return cls()

        @property
        def value(self) -> Float[Tensor, "{self.size}"]:
            return ones(3)

        @value.setter
        def value(self, new: Vector):
            self.size = len(new)

        @functools.cached_property
        def cached(self) -> Vector:
            return ones(1, 1)

        def __eq__(self, other: object) -> bool:
            return NotImplemented

    thing = Thing.make(ones(3))
    assert len(thing.value) == 3
    assert thing != 1
    thing.value = ones(4)
    for wrong in (
        lambda: Thing.static(ones(3)),
        lambda: Thing.make(ones(4)),
        lambda: thing.value,
        lambda: thing.cached,
        lambda: setattr(thing, "value", ones(2, 2)),
    ):
        with refused("Thing"):
            wrong()


def test_constructors_of_records():
    @checked
    @dataclasses.dataclass(frozen=True, slots=True)
    class Padded:
        n: Dim
        x: Vector
        names: list[str] = dataclasses.field(default_factory=list)

    @checked
    class Point(NamedTuple):
        x: Vector
        y: Vector

    assert Padded(3, ones(3)).names == []
    assert len(Point(ones(2), ones(2))) == 2
    with refused(r"Padded\.__init__: x has size 4"):
        Padded(3, ones(4))
    with refused("y has size 3"):
        Point(ones(2), ones(3))


def test_checked_below_dataclass_says_so():
    with pytest.warns(AnnotationWarning, match="above @dataclass"):

        @dataclasses.dataclass
        @checked
        class Late:
            x: Vector


def test_generators_check_each_value_and_pass_messages_on():
    @checked
    def rows(x: Vector) -> Generator[Float[Tensor, "any n"], int, str]:
        size = yield ones(1, len(x))
        try:
            yield ones(2, size)
        except KeyError:
            return "stopped"

    assert inspect.isgeneratorfunction(rows)
    stream = rows(ones(3))
    next(stream)
    assert stream.send(3).shape == (2, 3)
    with pytest.raises(StopIteration, match="stopped"):
        stream.throw(KeyError())
    stream = rows(ones(3))
    next(stream)
    with refused("the yielded value has size 4"):
        stream.send(4)
    stream = rows(ones(3))
    next(stream), stream.send(3)
    with refused("result is None", "annotation"):
        next(stream)
    with refused("x has 2 axes"):
        next(rows(ones(3, 3)))


def test_coroutines_and_async_generators():
    @checked
    async def resize(x: Vector, size: int) -> Vector:
        await asyncio.sleep(0)
        return ones(size)

    @checked
    async def shrink(x: Vector) -> AsyncIterator[Vector]:
        yield x
        yield x[1:]

    async def main():
        results = await asyncio.gather(resize(ones(2), 2), resize(ones(3), 3))
        assert [len(result) for result in results] == [2, 3]
        with refused("result"):
            await resize(ones(2), 3)
        with refused("yielded"):
            _ = [item async for item in shrink(ones(2))]

    assert inspect.iscoroutinefunction(resize)
    asyncio.run(main())


def test_other_decorators_get_the_call_as_it_was_made():
    def with_scale(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **{"scale": 2, **kwargs})

        return wrapper

    @checked
    class Model:
        @torch.no_grad()
        def predict(self, x: Vector) -> Vector:
            return x[:2]

        @with_scale
        def scaled(self, x: Vector, scale: int = 1) -> Vector:
            return x * scale

        @contextlib.contextmanager
        def using(self, x: Vector) -> Iterator[Vector]:
            yield x

    assert Model().scaled(ones(1)).item() == 2
    with Model().using(ones(2)) as x:
        assert len(Model().predict(x)) == 2
    with refused("result"):
        Model().predict(ones(3))


def test_bound_methods_and_cached_functions():
    class Thing:
        def first(self, x: Float[Tensor, "3"]): ...

    @checked
    @functools.cache
    def three(n: Dim) -> Vector:
        return ones(3)

    assert three(3) is three(3)
    assert three.cache_info().hits == 1
    for wrong in (lambda: three(4), lambda: checked(Thing().first)(ones(4))):
        with refused("has size"):
            wrong()


def test_threads_and_recursion_have_their_own_axes():
    barrier, sizes = threading.Barrier(4), []

    @checked
    def wait(x: Vector) -> Vector:
        barrier.wait(10)
        if len(x) % 10:
            wait(x[1:])
        return x

    def work(n):
        sizes.append(len(wait(ones(n))))

    threads = [threading.Thread(target=work, args=(n,)) for n in (3, 13, 23, 33)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(sizes) == [3, 13, 23, 33]


def test_hints_for_type_checkers_only_are_no_alarm():
    @checked
    def function(a: Scorer, b: T, c: typing.IO[str], *d: *tuple[int, ...]) -> typing.TypeGuard[int]:
        return True

    assert function(1, 2, 3, 4)


def test_checking_draws_no_random_numbers():
    state = random.getstate()
    check([1, 2, 3], list[int])
    assert random.getstate() == state


def test_a_checked_closure_is_freed_without_the_collector():
    def make(tensor):
        @checked
        def inner(x: Vector):
            return x + tensor

        inner(ones(3))
        return weakref.ref(tensor)

    gc.disable()
    try:
        reference = make(ones(3))
        assert reference() is None
    finally:
        gc.enable()


def test_checked_refuses_what_is_no_definition():
    with pytest.raises(TypeError, match="not a Linear"):
        checked(nn.Linear(1, 1))


def test_the_usual_hint_for_deepcopys_memo_allows_the_key_that_torch_adds():
    @checked
    class Shared:
        def __deepcopy__(self, memo: dict[int, typing.Any]) -> "Shared":
            return self

    shared = Shared()
    assert copy.deepcopy([ones(1), shared])[1] is shared
    with pytest.raises(TensorTypeError, match="memo"):
        shared.__deepcopy__({"wrong": 1})


def test_parameters_show_before_the_first_call():
    @checked
    def f(x: Vector, n: int = 2, *, flag: bool = True) -> None: ...

    assert inspect.getfullargspec(f) == inspect.getfullargspec(f.__wrapped__)
    assert f.__code__.co_varnames[:3] == ("x", "n", "flag")
    assert (f.__defaults__, f.__kwdefaults__) == ((2,), {"flag": True})


def test_a_checked_wrapper_takes_the_signature_that_wraps_gives_it():
    def forward(x, mask=None):
        return x

    @functools.wraps(forward)
    @checked  # where the import hook puts it
    def logged(*args: object, **kwargs: object) -> Tensor:
        return forward(*args, **kwargs)

    @functools.wraps(forward)
    @checked
    def streamed(*args: object, **kwargs: object) -> Iterator[Tensor]:
        yield forward(*args, **kwargs)

    assert len(logged(ones(2))) == len(next(streamed(ones(2)))) == 2
    assert inspect.signature(logged) == inspect.signature(streamed) == inspect.signature(forward)


def test_the_keyword_only_mark_is_no_field():
    @checked
    @dataclasses.dataclass
    class Record:
        _: dataclasses.KW_ONLY
        x: Vector

    assert len(Record(x=ones(2)).x) == 2
    with pytest.raises(TensorTypeError):
        Record(x=ones(2, 2))


def test_anything_can_be_compared_for_equality():
    @checked
    class Size:
        def __eq__(self, other: "Size") -> bool:
            return isinstance(other, Size) or NotImplemented

    assert [None, 3, Size()].index(Size()) == 2


@pytest.mark.parametrize("was_called", [False, True])
def test_a_scripts_checked_class_goes_through_cloudpickle(was_called):
    cloudpickle = pytest.importorskip("cloudpickle")

    @checked
    class Scale(nn.Module):
        def __init__(self, n: Dim) -> None:
            super().__init__()

        def forward(self, x: Vector, by: list[int] = [2]) -> Vector:  # noqa: B006
            return x * by[0]

        def copies(self, x: Vector) -> Iterator[Vector]:
            yield x

    model = Scale(3)
    if was_called:
        model(ones(3)), next(model.copies(ones(3)))
    twin = cloudpickle.loads(cloudpickle.dumps(model))
    # The class itself is recognised in this process, so its methods are also sent alone.
    forward, copies = cloudpickle.loads(cloudpickle.dumps((Scale.forward, Scale.copies)))
    assert forward is not Scale.forward
    assert twin(ones(3)).tolist() == forward(twin, ones(3)).tolist() == [2, 2, 2]
    for call in (lambda: forward(twin, ones(4)), lambda: next(copies(twin, ones(4)))):
        with pytest.raises(TensorTypeError, match="expected n = 3"):
            call()


def test_the_parameters_show_through_another_decorator():
    @checked
    @torch.no_grad()
    def scale(x: Float[Tensor, "n"], factor=1):
        return x * factor

    assert inspect.getfullargspec(scale).args == ["x", "factor"]
