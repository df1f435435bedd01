import textwrap

import pytest

HEAD = """\
import math, os, sys
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset
model = nn.Linear(4, 3).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
X, Y = torch.randn(1003, 4), torch.arange(1003) % 3
def step(x=X[:8], y=Y[:8]):
    loss = F.cross_entropy(model(x.cuda()), y.cuda())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss
"""


@pytest.fixture
def run(forks, tmp_path):
    """Dry-run a script, and hold that its findings are those that its comments name.

    A comment reads `# error: shape`, `# warning: index` or `# warning: inconclusive`.
    """

    def run(text, *args, head=HEAD, allowance=300, **options):
        source = head + textwrap.dedent(text)
        (tmp_path / "train.py").write_text(source, encoding="utf-8")
        report = forks.dry_run(tmp_path, "train.py", *args, allowance=allowance, **options)
        expected = {
            (number, line.partition("  # ")[2])
            for number, line in enumerate(source.splitlines(), 1)
            if line.partition("  # ")[2].startswith(("error: ", "warning: "))
        }
        found = {(f.line, f"{f.severity}: {f.code}") for f in report.findings}
        assert found == expected, "\n".join([*map(str, report.findings), forks.output])
        return report

    return run
