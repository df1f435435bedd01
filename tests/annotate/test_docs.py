"""The pages on `annotate` and the editor show what the commands print."""

from tests.docs.test_pages import ROOT, blocks


def example(name):
    """A page's script, and the lines of output that it shows."""
    page = ROOT / "docs" / name
    [script], [console] = blocks(page, "python"), blocks(page, "console")
    return {"train.py": script}, [line for line in console.splitlines() if line[0] != "$"]


def test_the_diff(annotate):
    files, shown = example("annotate.md")
    diff = annotate(files)[1].splitlines()[2:]
    assert [line for line in diff if line[0] in "+-"] == shown


def test_the_shapes_from_the_last_run(project, forks):
    files, [shown] = example("editor.md")
    project.write(files)
    forks.dry_run(project.folder, "train.py", is_recorded=True)
    printed = project.run("shapes", "train.py")[1].splitlines()
    assert shown.split() in [line.split() for line in printed]


def test_neovims_settings_are_the_tested_ones():
    tested = (ROOT / "editors/neovim/shapesafe.lua").read_text()
    assert blocks(ROOT / "docs/editor.md", "lua") == [tested]
