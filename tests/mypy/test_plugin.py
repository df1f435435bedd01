"""Real runs of mypy. It is kept from reading torch, which the plugin does not need it to."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from mypy.errors import CompileError
from mypy.options import Options

from shapesafe.mypy import plugin
from shapesafe.mypy.internals import Build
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

CONFIG = """\
[mypy]
plugins = shapesafe.mypy
warn_unused_ignores = True
show_column_numbers = True
# With jaxtyping out of sight, an axis name reads as a forward reference.
disable_error_code = name-defined
[mypy-torch.*,jaxtyping.*]
follow_imports = skip
follow_imports_for_stubs = True
"""


def run(folder, *arguments, module="mypy", **variables):
    command = [sys.executable, "-m", module, *arguments]
    env = os.environ | variables
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def mypy(folder, *arguments):
    """The exit status, and each message but the indented details as "place severity code"."""
    status, output = run(folder, *arguments)
    assert status in (0, 1), output
    rows = re.findall(r"^(\S+): (error|note): \S.*?(?:  \[([\w-]+)\])?$", output, re.MULTILINE)
    return status, sorted(" ".join(row) for row in rows)


@pytest.fixture(scope="module")
def standard_library_cache(tmp_path_factory):
    """Also the one run in which parallel workers start with no cache to load."""
    folder = tmp_path_factory.mktemp("mypy")
    write(folder, {"mypy.ini": CONFIG, "first.py": BROKEN})
    assert mypy(folder, "first.py", "--num-workers", "2") == (1, ["first.py:6:12 error shape"])
    return folder / ".mypy_cache"


@pytest.fixture
def folder(tmp_path, standard_library_cache):
    shutil.copytree(standard_library_cache, tmp_path / ".mypy_cache")
    write(tmp_path, {"mypy.ini": CONFIG})
    return tmp_path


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


@pytest.mark.parametrize("options", [[], ["--num-workers", "2"]], ids=["serial", "parallel"])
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
    write(folder, programs)
    assert mypy(folder, ".") == (1, ["a.py:5:1 error shape", "b.py:5:1 error shape"])


def test_a_module_named_with_dash_m_is_checked_though_it_is_installed(folder):
    write(folder, {"src/p/__init__.py": "", "src/p/py.typed": "", "src/p/model.py": BROKEN})
    status, output = run(folder, "-m", "p.model", PYTHONPATH=str(folder / "src"))
    assert status == 1
    assert "model.py:6:12: error: `@` cannot multiply" in output


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="this Python parses it")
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


def sabotage(folder):
    """Makes the interpreter fail in mypy's own process."""
    program = (
        "from shapesafe.mypy import plugin\n"
        "from shapesafe.static.analysis import Analyzer\n"
        "Analyzer.check = lambda self, source: 1 // 0\n"
    )
    config = CONFIG.replace("shapesafe.mypy", "sabotage.py")
    write(folder, {"mypy.ini": config, "sabotage.py": program})


def test_a_cold_run_leaves_the_analysis_to_another_process(folder):
    sabotage(folder)
    write(folder, {"model.py": BROKEN})
    (scratch := folder / "scratch").mkdir()
    status, output = run(folder, "model.py", "--cache-dir", os.devnull, TMPDIR=str(scratch))
    assert status == 1
    assert "model.py:6:12: error: `@` cannot multiply" in output
    assert not [*scratch.iterdir()]


def test_an_internal_fault_stops_mypy(folder):
    sabotage(folder)
    write(folder, {"main.py": "import model", "model.py": CORRECT})
    status, output = run(folder, "main.py")
    assert status == 2
    assert "model.py:1:1: error: internal error in shapesafe" in output


def test_a_broken_stub_stops_mypy(folder):
    settings = '[tool.shapesafe]\nstubs = ["types"]'
    write(folder, {"pyproject.toml": settings, "types/widths.pyi": "def (", "model.py": IMPORTER})
    status, output = run(folder, "model.py")
    assert status == 2
    assert "types/widths.pyi:1:5: error" in output


@pytest.mark.parametrize("disabled", ["", "1"])
def test_dmypy_is_refused_plainly_unless_told_to_go_without(folder, disabled):
    write(folder, {"model.py": "x: int = ''\n"})
    start = ["run", "--timeout", "60", "--", "model.py"]
    try:
        for _ in ("first", "second"):
            status, output = run(folder, *start, module="mypy.dmypy", SHAPESAFE_DISABLE=disabled)
            assert status == (1 if disabled else 2)
            assert ("[assignment]" if disabled else "dmypy is unsupported") in output
            assert "Traceback" not in output
    finally:
        run(folder, "stop", module="mypy.dmypy")


@pytest.mark.parametrize("version", ["1.18.2", "2.4.1", "2.6.0+dev.abc", "3.0"])
def test_an_untested_mypy_is_refused(version):
    with pytest.raises(CompileError) as refusal:
        plugin(version)
    assert f"does not support mypy {version}" in refusal.value.messages[0]


def test_a_mypy_that_cannot_be_attached_to_is_refused():
    with pytest.raises(CompileError) as refusal:
        Build(Options())
    assert "cannot attach" in refusal.value.messages[0]
