import codecs
import sys

import pytest

from shapesafe.static.project.sources import read_source
from tests.static.project.sample import BROKEN, BROKEN_LINE, HEADER

ACCENTED = f"""# a comment
{HEADER}
def größe(é: Float[Tensor, "batch 8"]) -> Tensor:
    ü = "ß"; return é @ torch.ones(9, 2)
"""


def with_coding(encoding):
    return ACCENTED.replace("# a comment", f"# -*- coding: {encoding} -*-").encode(encoding)


@pytest.mark.parametrize(
    "saved",
    [
        ACCENTED.encode(),
        codecs.BOM_UTF8 + ACCENTED.encode(),
        ACCENTED.replace("\n", "\r\n").encode(),
        ACCENTED.replace("\n", "\r").encode(),
        ACCENTED.rstrip().encode(),
        ACCENTED.replace("comment", "form\x0cfeed, \u2028 and \x85").encode(),
        with_coding("latin-1"),
        with_coding("cp1252").replace(b"\n", b"\r"),
    ],
    ids=["plain", "bom", "crlf", "cr", "no last newline", "odd breaks", "latin-1", "cp1252 cr"],
)
def test_a_file_means_the_same_however_it_was_saved(project, saved):
    project.write({"modèle final.py": saved})
    [finding] = project.findings()
    assert (finding["file"], finding["line"], finding["code"]) == ("modèle final.py", 7, "shape")
    assert finding["column"] == len('    ü = "ß"; return ') + 1


def test_a_tab_is_one_column_and_the_underline_still_fits(project):
    project.write({"model.py": BROKEN.replace("    ", "\t")})
    assert project.findings()[0]["column"] == len("\treturn ") + 1
    _, quoted, underline, *_ = project.run("check")[1].splitlines()
    assert quoted[underline.index("^") :] == "x @ x.new_ones(9, 2)"


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (b"x = 1\ndef f(:\n", 2, "cannot parse"),
        (b"x = (1,\n", 1, "never closed"),
        (b"if x:\n\ty\n        z\n", 3, "tabs"),
        ("x = 1".encode("utf-16"), 1, "UTF-16"),
        ("x = 1".encode("utf-16-le"), 1, "NUL bytes"),
        (b"x = 1\n\ny = '\xe9'\n", 3, "0xe9 is not valid UTF-8"),
        (b"# caf\xe9\n", 1, "0xe9 is not valid UTF-8"),
        (b"# coding: klingon\n", 1, "klingon"),
        (b"# coding: hex\n", 1, "coding"),
        (codecs.BOM_UTF8 + b"# coding: latin-1\n", 1, "coding"),
        (b"x = " + b"(" * 500 + b")" * 500, 1, "nested"),
        (b"x = " + b"-" * 100_000 + b"1", 1, "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_one_finding_and_the_others_are_checked(project, content, line, cause):
    project.write({"bad.py": content, "model.py": BROKEN})
    bad, other = project.findings()
    assert (bad["file"], bad["line"], bad["code"]) == ("bad.py", line, "syntax")
    assert cause in bad["message"]
    assert (other["file"], other["line"]) == ("model.py", BROKEN_LINE)


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="this Python has the syntax")
@pytest.mark.parametrize("code", ["type Pair = tuple", "def f[T](x: T): ...", 'f"{d["k"]}"'])
def test_newer_syntax_is_named_as_a_cause(project, code):
    project.write({"new.py": code})
    [finding] = project.findings()
    assert "Python 3.11" in finding["message"]
    assert "newer syntax" in finding["message"]


def test_a_link_to_nothing_is_a_finding(project):
    (project.folder / "gone.py").symlink_to("nowhere.py")
    status, out, _ = project.run("check")
    assert status == 1
    assert "cannot read this file" in out


def test_pythons_own_warnings_are_not_passed_on(tmp_path, recwarn):
    (tmp_path / "escape.py").write_text(r'pattern = "\d"')
    assert read_source(tmp_path / "escape.py").tree.body
    assert not recwarn


def test_an_empty_file_passes(project):
    project.write({"__init__.py": ""})
    assert project.run("check") == (
        0,
        "Found no errors in 1 file. No tensor expression was reached.\n",
        "",
    )
