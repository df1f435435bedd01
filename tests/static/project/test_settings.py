import codecs

import pytest

from shapesafe.static.project.settings import ProjectSettings, load_settings
from tests.static.project.sample import RISKY, write

TOML = '# réglages\n[tool.shapesafe]\nstrict = true\nexclude = ["old\\\\runs"]\nstubs = "types"\n'


@pytest.mark.parametrize(
    "saved",
    [TOML, codecs.BOM_UTF8 + TOML.encode(), TOML.replace("\n", "\r\n"), TOML.replace("\n", "\r")],
    ids=["plain", "bom", "crlf", "cr"],
)
def test_settings_are_found_from_a_subfolder(tmp_path, saved):
    write(tmp_path, {"pyproject.toml": saved, "types/a.pyi": "", "sub/pyproject.toml": "[project]"})
    expected = ProjectSettings(tmp_path, True, ("old/runs",), (tmp_path / "types",))
    assert load_settings(tmp_path / "sub") == expected


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ("[tool.shapesafe]\nexlude = []", "no setting `exlude`; did you mean `exclude`?"),
        ("[tool.shapesafe]\nSTRICT = true", "did you mean `strict`?"),
        ("[tool.shapesafe]\nzzz = 1", "strict, exclude, stubs"),
        ("[tool.ShapeSafe]\nstrict = true", "spelled [tool.shapesafe]"),
        ("[tool.shape-safe]\nstrict = true", "spelled [tool.shapesafe]"),
        ("[Tool.shapesafe]\nstrict = true", "spelled [tool.shapesafe]"),
        ("[tools.shapesafe]\nstrict = true", "spelled [tool.shapesafe]"),
        ("[shapesafe]\nstrict = true", "spelled [tool.shapesafe]"),
        ("[tool]\nshapesafe = true", "must be a table"),
        ('[tool.shapesafe]\nstrict = "false"', "true or false"),
        ("[tool.shapesafe]\nexclude = [1]", "list of paths"),
        ('[tool.shapesafe]\nstubs = ["gone"]', "gone, which does not exist"),
        ("[tool.shapesafe]\nstrict = True", "not valid TOML"),
        ("[tool.shapesafe]\nstrict =\xa0true", "no-break space"),
        (TOML.encode("utf-16"), "UTF-16"),
        (TOML.encode("latin-1"), "pyproject.toml:1 is not valid UTF-8"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_bad_settings_stop_the_run(project, content, advice):
    project.write({"pyproject.toml": content, "model.py": ""})
    status, out, err = project.run("check")
    assert (status, out) == (2, "")
    assert "pyproject.toml" in err
    assert advice in err


def test_each_file_follows_its_nearest_settings(project):
    strict = "[tool.shapesafe]\nstrict = true"
    project.write({"lax/model.py": RISKY, "firm/model.py": "", "firm/pyproject.toml": strict})
    assert project.run("check")[0] == 0
    project.write({"firm/model.py": RISKY})
    assert project.run("check")[0] == 1
    assert project.run("check", "firm/model.py")[0] == 1
    assert project.run("check", "lax")[0] == 0
