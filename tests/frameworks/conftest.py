"""These run the real packages. `make test` takes one of each, `make test-frameworks` all."""

import os
import textwrap
from importlib.machinery import PathFinder
from pathlib import Path

import pytest

import shapesafe as ss

PACKAGES = os.environ.get("FRAMEWORK_PACKAGES", "")


@pytest.fixture
def run(tmp_path, monkeypatch, request):
    """Dry-run a script that needs `packages`, and hold that it changes no file."""
    if request.node.get_closest_marker("slow") and not os.environ.get("ALL_FRAMEWORK_TESTS"):
        pytest.skip("for make test-frameworks")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    search = filter(None, [os.environ.get("PYTHONPATH"), PACKAGES])
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(search))

    def files():
        return {path for path in tmp_path.rglob("*") if ".shapesafe_cache" not in path.parts}

    def run(packages, text, *args, **options):
        for package in packages.split():
            if not (PathFinder.find_spec(package) or PathFinder.find_spec(package, [PACKAGES])):
                pytest.skip(f"needs {package}")
        Path("train.py").write_text(source := textwrap.dedent(text), encoding="utf-8")
        before = files()
        report = ss.dry_run("train.py", *args, **options)
        assert files() == before
        lines = enumerate(source.splitlines(), 1)
        expected = [(number, line.partition("  # ")[2]) for number, line in lines if "  # " in line]
        found = [(f.line, f"{f.severity}: {f.code}") for f in report.findings]
        assert found == expected, "\n".join(map(str, report.findings))
        return report

    return run
