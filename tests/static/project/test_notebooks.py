import codecs
import json

import pytest

from shapesafe.static.project.notebooks import read_cells
from tests.static.project.sample import HEADER, notebook

MISTAKE = "w = torch.ones(9, 2)\ny = x @ w"
NOTEBOOK = notebook(
    ("markdown", "# Modèle"),
    f"%matplotlib inline\n!pip install 'it\n{HEADER}",
    "x = torch.ones(4, 8)",
    MISTAKE,
)


@pytest.mark.parametrize(
    "saved",
    [
        NOTEBOOK.encode(),
        codecs.BOM_UTF8 + NOTEBOOK.encode(),
        NOTEBOOK.encode("utf-16"),
        NOTEBOOK.replace("\n", "\r\n").replace("\\n", "\\r\\n").encode(),
    ],
    ids=["plain", "bom", "utf-16", "crlf"],
)
def test_a_finding_names_its_cell(project, saved):
    project.write({"Try it.IPYNB": saved})
    [finding] = project.findings()
    assert [finding[key] for key in ("cell", "line", "column", "code")] == [4, 2, 5, "shape"]
    text = project.run("check")[1]
    assert text.startswith("Try it.IPYNB:cell 4:2:5: error")
    assert "2 | y = x @ w" in text


@pytest.mark.parametrize(
    ("cell", "python"),
    [
        ("%load_ext autoreload\nx = 1", "pass\nx = 1"),
        ("if x:\n    !echo (\nelse:\n    %env A=1", "if x:\n    pass\nelse:\n    pass"),
        ("files = !ls", "files = get_ipython()"),
        ("best = %timeit -o f()", "best = get_ipython()"),
        ("d['py'] = !ls\nn: list = !ls", "d['py'] = get_ipython()\nn: list = get_ipython()"),
        (">>> if x:\n...     y = 1", "if x:\n    y = 1"),
        ("%time y = f(x)", "if 1: y = f(x)"),
        ("!pip install \\\n  torch\nx = 1", "pass\n\nx = 1"),
        ("torch.cat?\n??torch.cat", "pass\npass"),
        ("pip install torch", "pass"),
        ("%%time\nx = 1", "pass\nx = 1"),
        ("%%bash\nx = 1", "\n"),
        ("%%writefile a.py\nx = 1", "\n"),
        ("  x = 1\n  y = 2", "x = 1\ny = 2"),
        ("x = (7\n  % 3)", "x = (7\n  % 3)"),
        ('x = """\n!not a magic\n"""', 'x = """\n!not a magic\n"""'),
        ("In [1]: if x:\n   ...:     y = 1\nIn [2]: %env A=1", "if x:\n    y = 1\npass"),
        ("history -n 1 2\nset_env A=1\nconfig A.b = 1\nstore x", "pass\npass\npass\npass"),
        ("cd /content/my drive\nsave = 1", "pass\nsave = 1"),
        ("%%sql\nSELECT * FROM runs", "\n"),
        ("%sql\nSELECT * FROM runs", "\n"),
        ("await f()", "await f()"),
    ],
)
def test_magics_become_python_line_for_line(cell, python):
    [read] = read_cells(notebook(cell).encode())
    assert ("\n".join(read.code), read.error) == (python, None)


def test_a_timed_assignment_still_assigns(project):
    cells = HEADER, "x = torch.ones(4, 8)", "%time x = torch.ones(4, 9)", MISTAKE
    project.write({"timed.ipynb": notebook(*cells)})
    assert project.findings() == []


def test_a_syntax_error_stays_in_its_cell(project):
    project.write({"open.ipynb": notebook("x = 1", "y = 2\nf(", "3)")})
    [finding] = project.findings()
    assert (finding["cell"], finding["line"], finding["code"]) == (2, 2, "syntax")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (NOTEBOOK[:50], "not valid JSON"),
        ("[1]", "no list of cells"),
        ('{"worksheets": []}', "format 3"),
        ('{\n<<<<<<< HEAD\n"cells": []}', "merge conflict"),
        (b'{"cells": "\xe9"}', "UTF-8"),
        (json.dumps({"cells": [{"cell_type": "code", "source": 3}]}), "cell 1"),
        (notebook("x = 1", ("Code", "y = 2")), "cell 2"),
    ],
)
def test_a_damaged_notebook_says_how(project, content, cause):
    project.write({"bad.ipynb": content})
    [finding] = project.findings()
    assert finding["code"] == "syntax"
    assert cause in finding["message"]


@pytest.mark.parametrize(
    "content", ["", notebook(), notebook("x <- (", kernelspec={"language": "R"})]
)
def test_a_notebook_without_python_passes(project, content):
    project.write({"other.ipynb": content})
    assert project.run("check")[0] == 0


@pytest.mark.parametrize(
    "metadata",
    [{"vscode": {"languageId": "sql"}}, {"deepnote_cell_type": "sql"}, {"language": "sql"}],
)
def test_a_cell_in_another_language_is_left_out(metadata):
    cell = {"cell_type": "code", "source": "SELECT * FROM runs", "metadata": metadata}
    [read] = read_cells(json.dumps({"cells": [cell]}).encode())
    assert (read.code, read.error) == (("",), None)
