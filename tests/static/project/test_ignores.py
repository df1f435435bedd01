import pytest

from tests.static.project.sample import BROKEN, CALLER, HEADER, LIBRARY, notebook


@pytest.mark.parametrize(
    ("comment", "silenced"),
    [
        ("# type: ignore[shape]", True),
        ("# type: ignore", True),
        ("#type:ignore [misc, shape]  # why", True),
        ("# type: ignore[dtype]", False),
        ("# type: ignored", False),
        ("# noqa  # type: ignore", False),
        ('; "# type: ignore"', False),
        ('; "a" # "b" # type: ignore', False),
    ],
)
def test_comments_are_read_as_mypy_reads_them(project, comment, silenced):
    project.write({"model.py": f"{BROKEN.rstrip()}  {comment}\n"})
    assert project.run("check")[0] == (0 if silenced else 1)


def test_a_comment_above_all_code_silences_the_file(project):
    project.write({"a.py": f"# type: ignore\n{BROKEN}", "b.py": f"0  # type: ignore\n{BROKEN}"})
    assert [file for file, _ in project.places()] == ["b.py"]


def test_the_comment_belongs_where_the_finding_is_reported(project):
    project.write({"caller.py": CALLER, "library.py": LIBRARY})
    assert project.places() == [("library.py", 6)]
    project.write({"library.py": f"{LIBRARY.rstrip()}  # type: ignore[shape]\n"})
    assert project.places() == []


def test_comments_work_in_notebooks(project):
    cell = "torch.ones(2) + torch.ones(3)  # type: ignore[shape]"
    project.write({"n.ipynb": notebook(HEADER, cell)})
    assert project.places() == []


def test_a_syntax_error_cannot_be_silenced(project):
    project.write({"bad.py": "# type: ignore\ndef (  # type: ignore\n"})
    assert project.places() == [("bad.py", 2)]
