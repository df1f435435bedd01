import pytest

from tests.static.project.sample import BROKEN, CORRECT, HEADER, RISKY


@pytest.mark.parametrize(
    ("program", "options", "status", "summary"),
    [
        (CORRECT, ["--strict"], 0, "Found no errors in 1 file."),
        (BROKEN, [], 1, "Found 1 error in 1 file."),
        (RISKY, [], 0, "Found 1 warning in 1 file."),
        (RISKY, ["--strict"], 1, "Found 1 warning in 1 file, and strict makes a warning fail."),
        (f"{HEADER}reveal_type(torch.ones(2))", ["--strict"], 0, "Found no errors in 1 file."),
    ],
    ids=["correct", "error", "warning", "strict warning", "strict note"],
)
def test_exit_status_and_summary(project, program, options, status, summary):
    project.write({"model.py": program})
    got, out, err = project.run("check", "model.py", *options)
    assert (got, out.splitlines()[-1][: len(summary)], err) == (status, summary, "")


def test_text_quotes_the_line(project):
    project.write({"model.py": BROKEN})
    headline, quoted, underline, *_ = project.run("check")[1].splitlines()
    assert headline.startswith("model.py:6:12: error: ")
    assert headline.endswith("  [shape]")
    assert quoted == "    6 |     return x @ x.new_ones(9, 2)"
    assert underline == "      |            ^^^^^^^^^^^^^^^^^^^^"


def test_control_characters_are_not_quoted(project):
    project.write({"pasted.py": "\x1b[31mimport torch"})
    assert "1 | ?[31mimport torch" in project.run("check")[1]


def test_json_holds_findings_and_nothing_else(project):
    project.write({"model.py": CORRECT})
    status, out, err = project.run("check", "--output", "json", "--stats")
    assert (status, out) == (0, "")
    assert "Known shapes" in err
    project.write({"model.py": f"{HEADER}reveal_type(torch.ones(2, 3))"})
    [note] = project.findings()
    assert (note["severity"], note["shape"], note["dtype"]) == ("note", [2, 3], "float32")


def test_github_paths_start_at_the_repository(project, monkeypatch):
    project.write({"sub/model.py": BROKEN})
    (project.folder / "link").symlink_to(project.folder)
    monkeypatch.setenv("GITHUB_WORKSPACE", str(project.folder / "link"))
    monkeypatch.chdir("sub")
    status, out, _ = project.run("check", "--output", "github")
    [line] = out.splitlines()
    assert status == 1
    assert line.startswith("::error file=sub/model.py,line=6,col=12,")


def test_a_file_outside_the_current_folder_keeps_its_whole_path(project, monkeypatch):
    project.write({"model.py": BROKEN, "mod/empty.txt": ""})
    monkeypatch.chdir("mod")
    assert project.places("..") == [(str(project.folder / "model.py"), 6)]


def test_stats_name_the_calls_that_lose_track(project):
    project.write({"model.py": CORRECT})
    assert "(100.0%)" in project.run("check", "--stats")[1]
    lossy = CORRECT.replace("x @", "opaque.kernel(x) @").replace("\n\n", "\nimport opaque\n")
    project.write({"model.py": lossy})
    out = project.run("check", "--stats")[1]
    assert "(100.0%)" not in out
    assert out.endswith("1  opaque.kernel\n")


def test_the_summary_and_the_stats_say_what_was_not_seen(project):
    project.write({"model.py": "import torch\ndef f(x):\n    return torch.relu(x)"})
    summary = (
        "Found no errors in 1 file. 0% of shapes are known; --stats says where track was lost."
    )
    assert project.run("check")[1] == f"{summary}\n"
    assert "model.py:2: f has no shape annotation" in project.run("check", "--stats")[1]
    lines = ["import torch, opaque", "x = torch.ones(3)", "x.nonzero()", "y = opaque.kernel(x)"]
    project.write({"model.py": "\n".join([*lines, "x * y", "torch.relu(y)"])})
    assert project.run("check", "--stats")[1].splitlines()[1:4] == [
        "model.py:3: the shape from x.nonzero depends on data, or on a number that is unknown",
        "model.py:4: opaque.kernel has no rule, stub or source that is read",
        "model.py:5: `y` is unknown, and goes into `*`",
    ]
