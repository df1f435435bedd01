import importlib
import sys
import traceback

import pytest
from torch import ones

import shapesafe
from shapesafe import AnnotationWarning, TensorTypeError, install_import_hook

pytest_plugins = ["pytester"]

MODEL = '''\
"""The docstring."""
from __future__ import annotations

import dataclasses
from typing import no_type_check

from jaxtyping import Float
from torch import Tensor


def first(x: Float[Tensor, "3"]):
    return x[0]


def divide(x: int):
    return 1 / x


def outer(x):
    def inner(y: Float[Tensor, "3"]): ...

    return inner(x)


@dataclasses.dataclass
class Record:
    x: Float[Tensor, "3"]

    @staticmethod
    def static(x: Float[Tensor, "3"]): ...


@no_type_check
def exempt(x: Float[Tensor, "3"]):
    return x


def odd(a: Float[Tensor, "b, d"], b: Float[Tensor, "k+1"], x: Float[Tensor, "3"]): ...
'''


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Import a fresh `hooked.model`."""
    (tmp_path / "hooked").mkdir()
    (tmp_path / "hooked/__init__.py").write_text("")
    (tmp_path / "hooked/model.py").write_text(MODEL)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))

    def load(*packages):
        with install_import_hook(packages):
            try:
                return importlib.import_module("hooked.model")
            finally:
                del sys.modules["hooked"], sys.modules["hooked.model"]

    return load


def is_checked(model):
    try:
        model.first(ones(4))
    except TensorTypeError:
        return True
    return False


def test_everything_in_the_package_is_checked(load):
    model = load("hooked")
    assert model.__doc__ == "The docstring."
    assert len(model.exempt(ones(4))) == 4
    for function in (model.first, model.outer, model.Record.static):
        function(ones(3))
        with pytest.raises(TensorTypeError):
            function(ones(4))


def test_dataclasses_are_checked(load, monkeypatch):
    model = load("hooked")
    monkeypatch.setitem(sys.modules, "hooked.model", model)
    with pytest.raises(TensorTypeError, match=r"Record\.__init__: x"):
        model.Record(ones(4))


def test_line_numbers(load):
    model = load("hooked")
    for call, line in [(lambda: model.divide(0), 16), (lambda: model.first(ones(4)), 11)]:
        with pytest.raises((ZeroDivisionError, TensorTypeError)) as caught:
            call()
        last = traceback.extract_tb(caught.value.__traceback__)[-1]
        assert (last.filename, last.lineno) == (model.__file__, line)


def test_a_malformed_hint_is_named_once_and_the_others_still_count(load):
    model = load("hooked")
    with pytest.warns(AnnotationWarning, match="odd") as caught:
        for _ in range(2):
            model.odd(None, ones(9), ones(3))
    assert len(caught) == 2
    with pytest.raises(TensorTypeError, match="x has size 4"):
        model.odd(None, ones(9), ones(4))


def test_caches_never_mix_and_follow_the_source(load, tmp_path):
    names = [(), ("hooked",), (), ("hooked.model",), ("hook",)]
    assert [is_checked(load(*packages)) for packages in names] == [False, True, False, True, False]
    (cache,) = (tmp_path / "hooked/__pycache__").glob("model.*shapesafe*")
    cache.write_bytes(cache.read_bytes()[:40])
    assert is_checked(load("hooked"))
    (tmp_path / "hooked/model.py").write_text(MODEL.replace('"3"', '"4"'))
    assert not is_checked(load("hooked"))


def test_the_switch(load, monkeypatch):
    assert is_checked(load("hooked"))
    monkeypatch.setenv("SHAPESAFE_DISABLE", "1")
    assert not is_checked(load("hooked"))


@pytest.mark.filterwarnings("error")
def test_one_line_in_the_package_itself(load, tmp_path):
    line = "import shapesafe; shapesafe.install_import_hook(__name__)"
    (tmp_path / "hooked/__init__.py").write_text(line)
    assert is_checked(load())


def test_bad_input():
    with pytest.raises(ValueError, match="not a package's name"):
        install_import_hook("src/model.py")
    with pytest.warns(RuntimeWarning, match="already imported"):
        install_import_hook("traceback").uninstall()


def test_the_pytest_option(pytester):
    (pytester.mkpydir("hooked") / "model.py").write_text(MODEL)
    pytester.makeconftest("import hooked.model")
    pytester.makepyfile("import hooked, torch\ndef test(): hooked.model.first(torch.ones(4))")
    pytester.syspathinsert()
    pytester.runpytest().assert_outcomes(passed=1)
    result = pytester.runpytest("--shapesafe-packages=other, hooked")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*first: x has size 4 on axis 0, expected 3*"])
    pytester.runpytest("--shapesafe-packages=torch").stderr.fnmatch_lines(["*imported before*"])


def test_the_pytest_option_says_when_it_checks_nothing(pytester):
    (pytester.mkpydir("hooked") / "model.py").write_text("")
    pytester.mkpydir("unused")
    pytester.makepyfile("import hooked.model\ndef test(): ...")
    pytester.syspathinsert()
    result = pytester.runpytest("--shapesafe-packages=hooked,unused,hoked,hooked.model.f")
    result.assert_outcomes(passed=1, warnings=2)
    result.stdout.fnmatch_lines(["* hoked goes unchecked: there is no such package*"])
    result = pytester.runpytest(
        "--shapesafe-packages=hooked", "--jaxtyping-packages=hooked,beartype.beartype"
    )
    result.stdout.fnmatch_lines(["* hooked goes unchecked: another import hook*"])


def test_these_tests_run_under_the_hook():
    with pytest.raises(TensorTypeError, match="flatten_parameters: model is 3"):
        shapesafe.flatten_parameters(3)
