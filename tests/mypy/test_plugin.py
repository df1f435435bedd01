"""The plugin under a plain run of mypy."""

import re
import sys

import pytest
from mypy import config_parser
from mypy.errors import CompileError
from mypy.options import Options

from shapesafe.mypy import plugin
from shapesafe.mypy.internals import Build
from tests.mypy.runs import CONFIG, PARALLEL, mypy, run
from tests.static.project.sample import (
    BROKEN,
    CALLER,
    CORRECT,
    HEADER,
    IMPORTER,
    LIBRARY,
    RISKY,
    widths,
    write,
)


def test_mypy_says_what_check_says_cold_and_warm(folder):
    untyped = BROKEN.replace(': Float[Tensor, "batch 8"]) -> Tensor', ")").replace(
        "x @ x.new_ones", "torch.ones(8) @ torch.ones"
    )
    write(folder, {"a.py": BROKEN, "b.py": RISKY, "c.py": CORRECT, "d.py": untyped})
    cold = run(folder, ".")
    assert run(folder, ".") == cold
    expected = ["a.py:6:12 error shape", "b.py:6:12 note shape", "d.py:6:12 error shape"]
    assert mypy(folder, ".") == (1, expected)
    check = run(folder, "check", module="shapesafe")[1]
    headlines = re.findall(r"^\w\.py:.*", check, re.MULTILINE)
    assert {line.replace("warning:", "note: warning:") for line in headlines} <= {
        *cold[1].splitlines()
    }


@pytest.mark.parametrize("options", [[], PARALLEL] if PARALLEL else [[]], ids=str)
def test_a_change_to_a_dependencys_body_is_seen(folder, options):
    write(folder, {"model.py": IMPORTER, "widths.py": widths(8)})
    assert mypy(folder, "model.py", *options) == (0, [])
    write(folder, {"widths.py": widths(16)})
    assert mypy(folder, "model.py", *options) == (1, ["model.py:7:12 error shape"])
    write(folder, {"widths.py": widths(8)})
    assert mypy(folder, "model.py", *options) == (0, [])


def test_a_change_to_a_caller_is_seen_in_the_module_it_calls(folder):
    write(folder, {"caller.py": CALLER, "library.py": LIBRARY})
    assert mypy(folder, ".") == (1, ["library.py:6:12 error shape"])
    write(folder, {"caller.py": CALLER.replace("batch 9", "batch  8")})
    assert mypy(folder, ".") == (0, [])


def test_an_imported_module_is_checked_unless_excluded(folder):
    write(folder, {"main.py": "import model", "model.py": BROKEN})
    assert mypy(folder, "main.py") == (1, ["model.py:6:12 error shape"])
    write(folder, {"pyproject.toml": '[tool.shapesafe]\nexclude = ["model.py"]'})
    assert mypy(folder, "main.py") == (0, [])


def test_ignores_are_used_and_unused_ones_reported(folder):
    programs = {"broken.py": BROKEN, "risky.py": RISKY, "correct.py": CORRECT}
    write(
        folder, {name: f"{text[:-1]}  # type: ignore[shape]\n" for name, text in programs.items()}
    )
    for _ in ("cold", "warm"):
        assert mypy(folder, ".") == (1, ["correct.py:6 error unused-ignore"])


def test_each_module_gets_its_own_findings_under_its_own_options(folder):
    script = f"{HEADER}\ntorch.ones(2) + torch.ones(3)\n"  # no function for mypy to enter
    config = f"{CONFIG}[mypy-legacy]\nignore_errors = True\n[mypy-lax]\ndisable_error_code = shape"
    programs = {
        "mypy.ini": config,
        "a.py": f"{script}import b\n",
        "b.py": f"{script}import a\n",
        "legacy.py": BROKEN,
        "lax.py": script,
        "inline.py": f"# mypy: ignore-errors\n{BROKEN}",
        "coded.py": f'# mypy: disable-error-code="shape"\n{script}',
        "whole.py": f"# type: ignore\n{BROKEN}",
    }
    if hasattr(config_parser, "validate_codes"):  # It refuses a plugin's codes in a config file.
        programs["mypy.ini"] = config.partition("[mypy-lax]")[0]
        del programs["lax.py"]
    write(folder, programs)
    assert mypy(folder, ".") == (1, ["a.py:5:1 error shape", "b.py:5:1 error shape"])


def test_a_module_named_with_dash_m_is_checked_though_it_is_installed(folder):
    write(folder, {"src/p/__init__.py": "", "src/p/py.typed": "", "src/p/model.py": BROKEN})
    status, output = run(folder, "-m", "p.model", PYTHONPATH=str(folder / "src"))
    assert status == 1
    assert "model.py:6:12: error: `@` cannot multiply" in output


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="this Python parses it")
@pytest.mark.skipif(not getattr(Options(), "native_parser", False), reason="mypy uses Python's")
def test_syntax_that_only_mypy_can_parse_is_a_warning(folder):
    write(folder, {"new.py": "def same[T](x: T) -> T: return x"})
    assert "new.py:1:9: note: warning: no shape checks here" in run(folder, "new.py")[1]


def test_settings_apply(folder):
    write(folder, {"risky.py": RISKY})
    assert mypy(folder, ".") == (0, ["risky.py:6:12 note shape"])
    write(folder, {"pyproject.toml": "[tool.shapesafe]\nstrict = true"})
    assert mypy(folder, ".") == (1, ["risky.py:6:12 error shape"])
    write(folder, {"pyproject.toml": "[tool.shapesafe]\nstrikt = true"})
    status, output = run(folder, ".")
    assert status == 2
    assert "did you mean `strict`?" in output
    assert "Traceback" not in output


def sabotage(folder, change):
    """Makes a change in mypy's own process."""
    program = f"from shapesafe.mypy import hooks, plugin\n{change}"
    config = CONFIG.replace("shapesafe.mypy", "sabotage.py")
    write(folder, {"mypy.ini": config, "sabotage.py": program})


def test_an_internal_fault_stops_mypy(folder):
    fault = "Analyzer.check = lambda self, source: 1 // 0"
    sabotage(folder, f"from shapesafe.static.analysis import Analyzer\n{fault}")
    write(folder, {"main.py": "import model", "model.py": CORRECT})
    status, output = run(folder, "main.py")
    assert status == 2
    assert "model.py:1:1: error: internal error in shapesafe" in output


def test_a_mypy_that_never_calls_the_reporting_hook_is_stopped(folder):
    sabotage(folder, "del hooks.ShapePlugin.get_type_analyze_hook")
    write(folder, {"model.py": BROKEN})
    status, output = run(folder, "model.py")
    assert status == 2
    assert "no chance to report" in output


def test_a_broken_stub_stops_mypy(folder):
    settings = '[tool.shapesafe]\nstubs = ["types"]'
    write(folder, {"pyproject.toml": settings, "types/widths.pyi": "def (", "model.py": IMPORTER})
    status, output = run(folder, "model.py")
    assert status == 2
    assert "types/widths.pyi:1:5: error" in output


@pytest.mark.parametrize("version", ["0.991", "1.14.1", "1.9.0+dev.abc"])
def test_an_older_mypy_is_refused(version):
    with pytest.raises(CompileError) as refusal:
        plugin(version)
    assert f"does not support mypy {version}" in refusal.value.messages[0]


def test_a_mypy_that_cannot_be_attached_to_is_refused():
    with pytest.raises(CompileError) as refusal:
        Build(Options())
    assert "cannot attach" in refusal.value.messages[0]


def test_a_mypy_that_moved_an_internal_name_is_refused(monkeypatch):
    monkeypatch.delattr("mypy.build.is_silent_import_module")
    for module in "hooks", "internals":
        monkeypatch.delitem(sys.modules, f"shapesafe.mypy.{module}", raising=False)
    with pytest.raises(CompileError) as refusal:
        plugin("9.0")
    assert "does not support mypy 9.0 (cannot import name" in refusal.value.messages[0]
