"""Comments, line breaks and the names of variables change no finding."""

import ast
import builtins
import io
import textwrap
import tokenize
from pathlib import Path

import pytest

from tests.static.harness import analyse, write
from tests.static.test_false_errors import HEADER, PROGRAMS

ROOT = Path(__file__).parents[2]
FILES = [
    *sorted(ROOT.glob("tests/static/**/programs/*.py")),
    *sorted(ROOT.glob("benchmarks/cases/bugs/*/bug.py")),
]
TEXTS = {f"{path.parent.name}/{path.stem}": path.read_text(encoding="utf-8") for path in FILES}
TEXTS["correct programs"] = HEADER + "\n".join(p for p in PROGRAMS.values() if "exec" not in p)
COMMENT = "  # __main__; global WIDTH, x; torch.zeros( yield no_grad Parameter( .weight loss 'cpu'"
IMPORTS = "import torch\nfrom torch import Tensor, nn\n"


def renamed(tree):
    """Rename `self`, `torch`, and each variable that nothing but the code itself names."""
    nodes = list(ast.walk(tree))
    names = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    fixed = set(dir(builtins))
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            fixed.update(name for name in (*names, "self") if name in node.value)
        if isinstance(node, ast.alias):
            fixed.add(node.asname or node.name)
        fixed.update(str(getattr(node, key, "")) for key in ("arg", "attr", "name", "rest"))
        if isinstance(node, ast.ClassDef):
            fields = (line for line in node.body if isinstance(line, ast.Assign | ast.AnnAssign))
            fixed.update(getattr(part, "id", "") for line in fields for part in ast.walk(line))
    new = {name: f"with_loss_{name.swapcase()}" for name in names - fixed}
    if not any("{self" in str(getattr(node, "value", "")) for node in nodes):
        new["self"] = "this"
    if not any(isinstance(n, ast.alias) and "." in n.name and not n.asname for n in nodes):
        new["torch"] = "th"
    for node in nodes:
        if isinstance(node, ast.Name):
            node.id = new.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = new.get(node.arg, node.arg)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            node.names = [new.get(name, name) for name in node.names]
        elif isinstance(node, ast.alias) and node.name == "torch" and not node.asname:
            node.asname = new.get("torch")
    return tree


def wrapped(text):
    """Break the line after every opening bracket, and end every line with a comment."""
    lines, in_string = text.split("\n"), 0
    for token in reversed(list(tokenize.generate_tokens(io.StringIO(text).readline))):
        kind, (row, column) = tokenize.tok_name[token.type], token.end
        in_string += {"FSTRING_END": 1, "FSTRING_START": -1}.get(kind, 0)
        line = lines[row - 1] if token.string else ""
        if kind == "OP" and token.string in "([{" and not in_string:
            lines[row - 1] = f"{line[:column]}{COMMENT}\n{line[column:]}"
        elif kind == "NEWLINE" and token.string:
            lines[row - 1] = line + COMMENT
    return "\n".join(lines)


def verdicts(folder, text):
    """Each finding with the number of its statement, and how much is known."""
    analysis = analyse(write(folder, {"program.py": text})[0])
    starts = [node.lineno for node in ast.walk(ast.parse(text)) if isinstance(node, ast.stmt)]
    found = [(sum(s <= f.line for s in starts), f.severity, f.code) for f in analysis.findings]
    return sorted(found), analysis.coverage.known, analysis.coverage.total


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_a_test_program_spelt_otherwise(tmp_path, text):
    respelt = wrapped(ast.unparse(renamed(ast.parse(text))))
    assert verdicts(tmp_path, respelt) == verdicts(tmp_path, ast.unparse(ast.parse(text)))


@pytest.fixture
def assert_same_findings(tmp_path):
    def compare(program, old, new):
        assert old in program
        texts = (IMPORTS + textwrap.dedent(p) for p in (program, program.replace(old, new)))
        first, second = (verdicts(tmp_path, text)[0] for text in texts)
        assert first == second

    return compare


def test_comment_that_mentions_main(assert_same_findings):
    """A comment with __main__ in it does not decide how far a function is followed."""
    program = """
        def project(layer, x):
            return layer(x)

        def run(verbose):
            x = torch.arange(8.0)  # the input
            return project(nn.Linear(4, 2), x)
    """
    assert_same_findings(program, "# the input", "# as in __main__")


def test_wrapped_line(assert_same_findings):
    """A tensor that needs a gradient and is no parameter is found on one line or on three."""
    program = """
        from jaxtyping import Float

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.scale = torch.ones(
                    4, requires_grad=True
                )

            def forward(self, x: Float[Tensor, "batch 4"]):
                return x * self.scale.to(x.device)
    """
    wrapped = program[program.index("torch.ones(") : program.index("\n\n            def forward")]
    assert_same_findings(program, wrapped, "torch.ones(4, requires_grad=True)")


def test_name_of_the_loss(assert_same_findings):
    """A loss that is cut off from the parameters gets one verdict under any name."""
    program = """
        from jaxtyping import Float

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = nn.Linear(4, 4)

            def forward(self, x: Float[Tensor, "batch 4"]):
                loss = self.layer(x).detach().square().mean()
                return loss
    """
    assert_same_findings(program, "loss", "total")


def test_variable_whose_name_begins_with_with(assert_same_findings):
    """set_grad_enabled lasts, whatever the variable that takes its result is called."""
    program = """
        layer = nn.Linear(4, 2)
        with torch.no_grad():
            mode = torch.set_grad_enabled(True)
            layer(torch.ones(3, 4)).sum().backward()
    """
    assert_same_findings(program, "mode", "with_gradients")


def test_comment_that_mentions_global(assert_same_findings):
    """A comment that reads like a global statement does not hide an error."""
    program = """
        from jaxtyping import Float

        WIDTH = 4  # fixed

        def project(x: Float[Tensor, "batch 8"]):
            return nn.Linear(WIDTH, 2)(x)
    """
    assert_same_findings(program, "# fixed", "# note: global WIDTH is fixed")
