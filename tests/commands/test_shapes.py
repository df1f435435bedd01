from tests.static.project.sample import BROKEN, HEADER, notebook

PROGRAM = f"""{HEADER}
def f(x: Float[Tensor, "batch 8"]):
    y = x @ x.new_ones(8, 2)
    return y.T
"""


def test_types_stand_beside_the_unchanged_source(project):
    project.write({"model.py": PROGRAM})
    status, out, _ = project.run("shapes", "model.py")
    code, _, types = zip(*(line.partition("  # ") for line in out.splitlines()), strict=True)
    assert status == 0
    assert [line.rstrip() for line in code] == PROGRAM.splitlines()
    assert "[batch, 2]" in types[5]
    assert "[2, batch]" in types[6]
    assert len(code[5]) == len(code[6])


def test_cells_are_headed(project):
    project.write({"n.ipynb": notebook(HEADER, ("markdown", "text"), "!ls\nx = torch.ones(2)")})
    *_, heading, magic, line = project.run("shapes", "n.ipynb")[1].splitlines()
    assert (heading, magic) == ("# %% cell 3", "!ls")
    assert line.startswith("x = torch.ones(2)  # ")
    assert "float32[2]" in line


def test_findings_follow_the_source(project):
    project.write({"model.py": BROKEN, "bad.py": "def ("})
    for file, code in (("model.py", "[shape]"), ("bad.py", "[syntax]")):
        status, out, _ = project.run("shapes", file)
        assert status == 1
        assert code in out


def test_it_takes_one_file(project):
    assert project.run("shapes", ".")[0] == 2
    assert project.run("shapes", "gone.py")[0] == 2
