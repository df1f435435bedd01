"""What the last run saw is shown where the checker has lost track, until the line is edited."""

from tests.commands.conftest import project
from tests.static.project.sample import notebook, write

__all__ = ["project"]

MODEL = """\
from torch import nn

class Net(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.layer = nn.Linear(config["inputs"], config["outputs"])

    def forward(self, x):
        "é"; y = self.layer(
            x
        )
        self.last = y[y > 0]
        return y, None
"""
TRAIN = """\
import pickle, torch
from model import Net

known = torch.ones(10, 4)
model = Net({"inputs": 4, "outputs": 3}).cuda()
for x, _ in torch.utils.data.DataLoader(pickle.loads(pickle.dumps([*zip(known, range(10))])), 4):
    out = model(x.cuda())[0]
"""
SEEN = {
    (8, 14): ": float32[4|2, 3] on cuda:0 (last run)",
    (11, 17): ": float32[?] on cuda:0 (last run)",
    (12, 22): "-> (float32[4|2, 3] on cuda:0, _) (last run)",
}


def test_in_the_editor(editor, forks, tmp_path):
    write(tmp_path, {"model.py": MODEL.replace("\n", "\r\n"), "train.py": TRAIN})
    model, train = (
        editor.open(tmp_path / "model.py", MODEL),
        editor.open(tmp_path / "train.py", TRAIN),
    )
    assert "last run" not in str([editor.hints(model), editor.hints(train)])
    refreshes = editor.refreshes
    assert forks.dry_run(tmp_path, "train.py", is_recorded=True).status == "passed"
    editor.until(lambda: editor.refreshes > refreshes)
    assert editor.hints(model) == SEEN
    assert editor.hints(train)[3, 5] == ": float32[10, 4]"
    assert editor.hints(train)[5, 5] == ": float32[4|2, 4] (last run)"
    assert "last `shapesafe run`" in editor.hover(model, 8, 13)

    editor.change(model, "# a new line\n", (0, 0))
    moved = {(row + 1, column): text for (row, column), text in SEEN.items()}
    assert editor.hints(model) == moved
    editor.change(model, ".T", (10, 13))
    del moved[9, 14]
    assert editor.hints(model) == moved


def test_in_the_shapes_command_and_in_a_notebook(project, forks):
    cells = ("markdown", "text"), f"%time 1\n{MODEL}", TRAIN.replace("from model import Net", "")
    project.write({"n.ipynb": notebook(*cells)})
    forks.dry_run(project.folder, "n.ipynb", is_recorded=True)
    lines = project.run("shapes", "n.ipynb")[1].splitlines()
    assert lines[-3].endswith("# float32[4|2, 4], int64[4|2] (last run)")
    assert lines[-4].endswith("cuda()")
    assert lines[-5].endswith("# float32[10, 4]")
    [record] = project.folder.glob(".shapesafe_cache/run-*")
    for damaged in ("", "[]", '{"format": 1, "checksums": [], "sightings": [[1]]}'):
        record.write_text(damaged)
        status, out, _ = project.run("shapes", "n.ipynb")
        assert status == 0
        assert "last run" not in out
