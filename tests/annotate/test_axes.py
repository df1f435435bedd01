"""What is written holds for other sizes too, although the one run has every size the same."""

import re
from pathlib import Path

PROGRAM = (Path(__file__).parent / "program.txt").read_text()
UNDER_THE_HOOK = """\
import os, shapesafe, torch
os.environ["SIZES"] = "3 5 6 7 9"
shapesafe.install_import_hook("train")
import train
train.Model(train.Config(4, 9))(torch.ones(2, 1, dtype=int))
try:
    train.Join()(torch.ones(1, 2, 3), torch.ones(5, 4, 3))
except shapesafe.TensorTypeError:
    pass
else:
    raise AssertionError("the hook checks nothing")
"""


def test_the_signatures_are_a_persons_and_true(annotate, project, forks):
    status, _, err = annotate({"train.py": PROGRAM}, "--write")
    assert status == 0, err
    text = Path("train.py").read_text()
    pairs = re.findall(r"# expect (.*)\n *def \w+(.*):\n", text.replace('Tensor, "', 'T"'))
    assert len(pairs) == PROGRAM.count("# expect (")
    assert not [written for expected, written in pairs if written != expected]

    join, pyramid = (finding["message"] for finding in project.findings())
    assert join.endswith("this works only when 2*seq == high_seq")
    assert "only when height % 2 == 0" in pyramid
    assert "`shapesafe check` has 2 new warnings" in err
    assert "# float[batch, seq, vocab]" in project.run("shapes", "train.py")[1]
    project.write({"real.py": f"import sys; sys.path.insert(0, '')\n{UNDER_THE_HOOK}"})
    assert forks.real_run(project.folder, "real.py") is None
    status, out, err = annotate({}, "--write")
    assert (status, out, Path("train.py").read_text()) == (0, "", text)
    assert "Passed" in err
    assert "Nothing to annotate" in err
