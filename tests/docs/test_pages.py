"""The code in the README and the docs runs, and prints what the pages say."""

import json
import re
import runpy
from pathlib import Path
from typing import get_args

import pytest
import torch

import shapesafe as ss
from shapesafe.cli import main
from shapesafe.spec.findings import Code

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "ARCHITECTURE.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [body for kind, body in BLOCK.findall(page.read_text("utf-8")) if kind == language]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_blocks_run_and_print_the_output_blocks(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text("\n\n".join(blocks(page, "python")), "utf-8")
    runpy.run_path("example.py", run_name="__main__")
    printed = capsys.readouterr().out
    for output in blocks(page, "output"):
        assert output in printed


def test_the_readmes_error_is_the_real_one(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text(blocks(PAGES[0], "python")[0])
    command, _, output = blocks(PAGES[0], "console")[1].partition("\n")
    assert main(command.split()[2:]) == 1
    assert capsys.readouterr().out == output


def test_the_readmes_dry_run_is_the_real_one(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    command, _, output = blocks(PAGES[0], "console")[0].partition("\n")
    assert main(command.split()[2:]) == 1
    assert capsys.readouterr().out.startswith(output)


def codes_found(source, capsys, forks=None):
    Path("example.py").write_text(source)
    main(["check", "--no-cache", "--output", "json", "example.py"])
    codes = {json.loads(line)["code"] for line in capsys.readouterr().out.splitlines()}
    if "def sparsify" in source:  # only a run shows a layout
        try:
            runpy.run_path("example.py")["sparsify"](torch.eye(2))
        except ss.TensorTypeError as error:
            codes.add(error.code)
    if called := re.search(r"def (label_loss|all_pairs|save_best|reduce_loss)", source):
        Path("example.py").write_text(f"{source}\n{called[1]}()\n")
        report = forks.dry_run(Path.cwd(), "example.py", gpu_memory="24GiB")
        codes |= {finding.code for finding in report.findings}
    return codes


def test_each_code_has_an_example_that_gives_it_and_a_fix_that_works(
    tmp_path, monkeypatch, capsys, forks
):
    monkeypatch.chdir(tmp_path)
    start, *sections = (ROOT / "docs/codes.md").read_text().split("\n## ")
    assert [section.split("`")[1] for section in sections] == list(get_args(Code))
    for section in (section for section in sections if BLOCK.search(section)):
        source = BLOCK.search(start)[2] + BLOCK.search(section)[2]
        wrong, right = re.search(r"Fix: `(.*?)` becomes `(.*?)`", section).groups()
        assert codes_found(source, capsys, forks) == {section.split("`")[1]}
        assert codes_found(source.replace(wrong, right), capsys, forks) == set()


def test_the_tour_is_clean_but_for_the_mistakes_that_it_catches(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert codes_found("\n".join(blocks(ROOT / "docs/tour.md", "python")), capsys) == set()


def test_the_reference_has_every_public_name():
    text = (ROOT / "docs/api.md").read_text()
    listed = set(re.findall(r"^::: shapesafe\.(\w+)$", text, re.MULTILINE))
    assert set(ss.__all__) <= listed | set(re.findall(r"`(\w+)`", text))


def test_the_architecture_names_every_package_and_only_paths_that_exist():
    source = ROOT / "src/shapesafe"
    named = set(re.findall(r"`([\w/]+(?:/|\.py))`", PAGES[1].read_text()))
    assert {f"{p.parent.relative_to(source)}/" for p in source.glob("*/**/__init__.py")} <= named
    assert [
        path for path in named if not ((source / path).exists() or (ROOT / path).exists())
    ] == []
