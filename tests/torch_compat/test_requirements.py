"""On a torch that lacks a private name, only the feature that needs it stops."""

import os
import re
import subprocess
import sys
from pathlib import Path

from shapesafe.torch_compat import requirements

LACKING = "import torch\ndel torch._C._set_meta_in_tls_dispatch_include\n"
MESSAGE = "needs torch._C._set_meta_in_tls_dispatch_include, which torch"
PROGRAM = """
import torch, shapesafe as ss
from shapesafe.cli import main

@ss.checked
def loss(model, x: ss.Float[torch.Tensor, "batch 2"]):
    return model(x).sum()

model, data = torch.nn.Linear(2, 1), (torch.ones(4, 2),)
print("steps:", ss.train(model, ss.SGD(), loss=loss, data=data, steps=2, progress=False).step)
print("status:", main(["preflight", "model.py:build"]))
print("status:", main(["run", "model.py"]))
"""


def test_training_goes_on_and_the_dry_runs_say_why_they_cannot(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(LACKING)
    (tmp_path / "model.py").touch()
    path = os.pathsep.join(filter(None, [str(tmp_path), os.getenv("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.stdout.splitlines() == ["steps: 2", "status: 2", "status: 2"], done.stderr
    assert done.stderr.count(MESSAGE) == 3
    assert "train goes on without its preflight" in done.stderr
    assert "Traceback" not in done.stderr


def test_each_private_native_name_of_the_dry_runs_is_looked_up_first():
    listed = f"{requirements.EVERY_DRY_RUN} {requirements.SCRIPTS}".split()
    for name in "dryrun.py", "scripts.py":
        source = Path(requirements.__file__).with_name(name).read_text()
        used = set(re.findall(r"\b_C\._[\w.]+", source))
        assert used and used <= set(listed)
