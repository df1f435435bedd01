"""The server, through its protocol, as an editor meets it."""

import re
import sys
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest

from tests.editor.client import CAPABILITIES, EVERYWHERE, Client, position
from tests.static.project.sample import CALLER, HEADER, IMPORTER, LIBRARY, widths

MODEL = """\
from jaxtyping import Float
from torch import Tensor, nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(32, 64)
        self.head = nn.Linear(64, 10)

    def forward(self, x: Float[Tensor, "batch 32"]):
        hidden = self.body(x).relu()
        logits = self.head(hidden)
        return logits.T
"""
BROKEN = MODEL.replace("Linear(64, 10)", "Linear(65, 10)")
HINTS = {
    (11, 14): ": float[batch, 64]",
    (12, 14): ": float[batch, 10]",
    (13, 23): "-> float[10, batch]",
}


def span(diagnostic):
    start, end = diagnostic["range"]["start"], diagnostic["range"]["end"]
    return start["line"], start["character"], end["character"]


def applied(text, action):
    """The ASCII text after a quick fix."""
    [edits] = action["edit"]["changes"].values()
    lines = text.splitlines(keepends=True)
    for edit in sorted(edits, key=span, reverse=True):
        row, column, _ = span(edit)
        lines[row] = lines[row][:column] + edit["newText"] + lines[row][column:]
    return "".join(lines)


def test_an_error_comes_and_goes_with_unsaved_edits(editor, tmp_path):
    uri = editor.open(tmp_path / "model.py", MODEL)
    assert editor.problems(uri) == []
    editor.change(uri, "5", (8, 31), (8, 32))
    [error] = editor.problems(uri)
    assert (error["code"], error["severity"], span(error)) == ("shape", 1, (12, 17, 34))
    assert error["message"] == "self.head expects 65 features, got 64"
    related = {span(one["location"]): one["message"] for one in error["relatedInformation"]}
    assert related[8, 8, 37] == "self.head = nn.Linear(65, 10), line 9"
    link = urlparse(error["codeDescription"]["href"])
    assert f"## `{link.fragment}`" in Path(url2pathname(link.path)).read_text()
    editor.change(uri, "4", (8, 31), (8, 32))
    assert editor.problems(uri) == []
    assert editor.is_fresh(uri)


def test_closing_clears_the_diagnostics(editor, tmp_path):
    uri = editor.open(tmp_path / "model.py", BROKEN)
    assert editor.problems(uri)
    editor.notify("textDocument/didClose", textDocument={"uri": uri})
    editor.until(lambda: not editor.diagnostics[uri])


def test_a_text_that_has_no_file_is_checked(editor):
    assert len(editor.problems(editor.open("untitled:Untitled-1", BROKEN))) == 1


def test_hints_and_hover(editor, tmp_path):
    uri = editor.open(tmp_path / "model.py", MODEL)
    assert editor.hints(uri) == HINTS
    assert editor.hover(uri, 13, 22).splitlines()[1:] == [
        "logits.T: float[10, batch]",
        "```",
        "- `10`: from `self.head(hidden)`, line 13; `self.head = nn.Linear(64, 10)`, line 9",
        "- `batch`: axis 0 of the argument `x`, line 11",
    ]
    assert "`64`: from `self.body(x)`, line 12" in editor.hover(uri, 11, 9)
    assert editor.hover(uri, 4, 7) is None
    assert editor.hover(uri, 400, 0) is None


def test_a_short_last_batch_does_not_double_the_hint(editor, tmp_path):
    text = "import torch\nfor x in torch.ones(6, 3).split(4):\n    y = x @ x.T"
    assert editor.hints(editor.open(tmp_path / "train.py", text)) == {
        (1, 5): ": float32[4|2, 3]",
        (2, 5): ": float32[4, 4] | float32[2, 2]",
    }


def test_half_typed_code_keeps_the_hints_of_unedited_lines(editor, tmp_path):
    uri = editor.open(tmp_path / "model.py", MODEL)
    editor.hints(uri)
    editor.change(uri, "        y = torch.cat([\n", (12, 0))
    assert editor.hints(uri) == {(row + (row > 11), at): text for (row, at), text in HINTS.items()}
    assert [one["code"] for one in editor.problems(uri)] == ["syntax"]
    assert "float[batch, 10]" in editor.hover(uri, 13, 9)
    assert editor.actions(uri, 13) == []


@pytest.mark.parametrize(
    ("newline", "encoding", "extra"),
    [("\n", "utf-16", 1), ("\r\n", "utf-16", 1), ("\r\n", "utf-8", 4)],
)
def test_positions_after_other_scripts(editor, tmp_path, newline, encoding, extra):
    if encoding == "utf-8":
        general = {"general": {"positionEncodings": [encoding]}}
        editor = Client(tmp_path, capabilities=CAPABILITIES | general)
    text = MODEL.replace("logits =", '"é😀"; logits =').replace("\n\n\n", "\n# \u2028\n\f\n")
    uri = editor.open(tmp_path / "mödel 1.py", "\ufeff" + text.replace("\n", newline))
    shift = len('"é😀"; ') + extra
    assert editor.hints(uri)[12, 14 + shift] == ": float[batch, 10]"
    assert "logits: " in editor.hover(uri, 12, 13 + shift)
    editor.change(uri, "x", (12, 27 + shift), (12, 33 + shift))
    assert [*map(span, editor.problems(uri))] == [(12, 17 + shift, 29 + shift)]
    if encoding == "utf-8":
        editor.close()


def test_it_follows_another_file_in_the_editor_and_on_disk(editor, tmp_path):
    uri = editor.open(tmp_path / "model.py", IMPORTER)
    assert editor.problems(uri) == []
    (tmp_path / "widths.py").write_text(widths(9))
    editor.until(lambda: editor.diagnostics[uri])
    other = editor.open(tmp_path / "widths.py", widths(8))
    assert editor.problems(uri) == []
    editor.change(other, widths(7))
    assert editor.problems(uri)
    editor.change(other, "def width(")
    assert editor.problems(uri)
    editor.change(other, widths(8))
    assert editor.problems(uri) == []
    editor.notify("textDocument/didClose", textDocument={"uri": other})
    assert editor.problems(uri)


def test_a_callers_fault_shows_in_the_file_that_fails(editor, tmp_path):
    (library := tmp_path / "library.py").write_text(LIBRARY)
    caller = editor.open(tmp_path / "train.py", CALLER)
    assert editor.problems(caller) == []
    [error] = editor.diagnostics[library.as_uri()]
    assert error["relatedInformation"][-1]["location"]["uri"] == caller
    uri = editor.open(library, f"\n{LIBRARY}")
    editor.hints(caller)
    assert [span(one)[0] for one in editor.problems(uri)] == [span(error)[0] + 1]
    editor.change(caller, CALLER.replace("batch 9", "batch 8"))
    editor.hints(caller)
    assert editor.diagnostics[uri] == []


def test_it_follows_the_settings(editor, tmp_path):
    def codes_become(settings, codes):
        (tmp_path / "pyproject.toml").write_text(f"[tool.shapesafe]\n{settings}\n")
        editor.notify("workspace/didChangeWatchedFiles", changes=[])
        editor.until(lambda: [one["code"] for one in editor.diagnostics[uri]] == codes)

    (tmp_path / "model.py").write_text(BROKEN)
    uri = editor.open(tmp_path / "model.py", BROKEN)
    assert editor.problems(uri)
    codes_become('exclude = ["model.py"]', [])
    codes_become("strickt = true", ["inconclusive"])
    assert "did you mean `strict`" in editor.diagnostics[uri][0]["message"]
    codes_become("", ["shape"])


def test_it_follows_the_users_stubs(editor, tmp_path):
    def stub(width):
        return f'{HEADER}def kernel() -> Float[Tensor, "{width}"]: ...\n'

    (tmp_path / "pyproject.toml").write_text('[tool.shapesafe]\nstubs = ["shapes"]\n')
    (tmp_path / "shapes").mkdir()
    uri = editor.open(tmp_path / "model.py", "import compiled\ny = compiled.kernel()\n")
    assert editor.hints(uri) == {}
    for width in (5, 66):
        refreshes = editor.refreshes
        (tmp_path / "shapes/compiled.pyi").write_text(stub(width))
        editor.notify("workspace/didChangeWatchedFiles", changes=[])
        editor.until(lambda before=refreshes: editor.refreshes > before)
        assert editor.hints(uri) == {(1, 1): f": float[{width}]"}
    editor.open(tmp_path / "shapes/compiled.pyi", stub(7))
    assert editor.hints(uri) == {(1, 1): ": float[7]"}


@pytest.mark.parametrize(
    ("comment", "mended"),
    [
        ("", "  # type: ignore[shape]"),
        ("  # why", "  # type: ignore[shape]  # why"),
        ("  # type: ignore[misc]", "  # type: ignore[misc, shape]"),
    ],
)
def test_the_fix_that_ignores(editor, tmp_path, comment, mended):
    text = BROKEN.replace("(hidden)", f"(hidden){comment}").replace("\n", "\r\n")
    uri = editor.open(tmp_path / "model.py", text)
    fixed = applied(text, editor.actions(uri, 12)[0])
    assert fixed == text.replace(f"(hidden){comment}", f"(hidden){mended}")
    editor.change(uri, fixed)
    assert editor.problems(uri) == []


@pytest.mark.parametrize(
    ("body", "annotation"),
    [
        ("return x.T", 'Float[Tensor, "d n"]'),
        ("return x.flatten(), x.argmax(1)", 'tuple[Float[Tensor, "n*d"], Int[Tensor, "n"]]'),
        ("return x[x > 0]", 'Float[Tensor, "_"]'),
        ("if x.sum() > 0: return x", None),
        ("yield x; return x", None),
        ("return unknown(x)", None),
    ],
)
def test_the_fix_that_annotates_the_result(editor, tmp_path, body, annotation):
    text = f'{HEADER}def f(\n    x: Float[Tensor, "n d"], key=lambda: 0\n) :  # c\n    {body}\n'
    uri = editor.open(tmp_path / "f.py", text)
    actions = editor.actions(uri, 3)
    assert len(actions) == bool(annotation)
    if annotation:
        fixed = applied(text, actions[0])
        assert f") -> {annotation} :  # c" in fixed
        assert ("import Int" in fixed) == ("Int[" in annotation)
        exec(fixed, {})
        editor.change(uri, fixed)
        assert (editor.problems(uri), editor.actions(uri, 4)) == ([], [])


FOUR = "import torch\ny = torch.ones(4)"


def test_a_notebook(editor, tmp_path):
    uri = (tmp_path / "n.ipynb").as_uri()
    head, _, body = MODEL.partition("\n\n\n")
    texts = [
        f"%matplotlib inline\n{head}",
        "# Title (",
        body,
        "  import torch\n  y = torch.ones(3)",
    ]
    uris = [f"vscode-notebook-cell:{tmp_path}/n.ipynb#c{n}" for n in range(5)]
    items = [editor.item(*pair) for pair in zip(uris, texts, strict=False)]
    items[1]["languageId"] = "markdown"
    cells = [{"kind": 1 if n == 1 else 2, "document": cell} for n, cell in enumerate(uris)]
    notebook = {"uri": uri, "notebookType": "jupyter-notebook", "version": 1, "cells": cells[:4]}
    editor.notify("notebookDocument/didOpen", notebookDocument=notebook, cellTextDocuments=items)
    assert editor.hints(uris[2]) == {(row - 4, at): text for (row, at), text in HINTS.items()}
    assert editor.hints(uris[3]) == {(1, 3): ": float32[3]"}
    assert editor.hover(uris[1], 0, 1) is None

    def change(**cells):
        document = {"uri": uri, "version": 2}
        editor.notify(
            "notebookDocument/didChange", notebookDocument=document, change={"cells": cells}
        )

    added = editor.item(uris[4], "import torch\nz = y @ torch.ones(4)")
    change(
        structure={"array": {"start": 4, "deleteCount": 0, "cells": cells[4:]}, "didOpen": [added]}
    )
    assert [span(one)[0] for one in editor.problems(uris[4])] == [1]
    edit = {"range": {"start": position(4, 31), "end": position(4, 32)}, "text": "5"}
    change(textContent=[{"document": editor.next_version(uris[2]), "changes": [edit]}])
    [error] = editor.problems(uris[2])
    made = error["relatedInformation"][-1]["location"]
    assert (span(error)[0], made["uri"], span(made)[0]) == (8, uris[2], 4)
    editor.hints(uris[4])
    refreshes = editor.refreshes
    change(textContent=[{"document": editor.next_version(uris[3]), "changes": [{"text": FOUR}]}])
    editor.until(lambda: editor.refreshes > refreshes)
    assert editor.hints(uris[4]) == {(1, 1): ": float32[]"}
    change(
        textContent=[{"document": editor.next_version(uris[3]), "changes": [{"text": texts[3]}]}]
    )
    assert editor.problems(uris[4])
    change(structure={"array": {"start": 4, "deleteCount": 1}, "didClose": [{"uri": uris[4]}]})
    editor.until(lambda: not editor.diagnostics[uris[4]])
    editor.notify("notebookDocument/didClose", notebookDocument={"uri": uri}, cellTextDocuments=[])
    editor.until(lambda: not editor.diagnostics[uris[2]])


SLOW = MODEL + "".join(MODEL.partition("\n\n\n")[2].replace("Net", f"Net{n}") for n in range(150))


def test_stale_requests_are_cancelled(editor, tmp_path):
    uri = editor.open(tmp_path / "slow.py", SLOW)
    asking = {"textDocument": {"uri": uri}, "range": EVERYWHERE}
    cancelled, outdated = (editor.ask("textDocument/inlayHint", **asking) for _ in range(2))
    editor.notify("$/cancelRequest", id=cancelled)
    editor.change(uri, MODEL)
    assert editor.response(cancelled)["error"]["code"] == -32800
    assert editor.response(outdated)["error"]["code"] == -32801
    assert editor.hints(uri) == HINTS


def test_the_edited_class_is_told_first_and_other_errors_stay(editor, tmp_path):
    def lines():
        return [span(one)[0] for one in editor.diagnostics[uri]]

    uri = editor.open(tmp_path / "slow.py", SLOW + BROKEN.replace("Net", "Last"))
    [last] = [span(one)[0] for one in editor.problems(uri)]
    for text, expected in (("5", [12, last]), ("4", [last])):
        editor.change(uri, text, (8, 31), (8, 32))
        editor.until(lambda: editor.is_fresh(uri))
        first, first_at = lines(), editor.received_at
        editor.until(lambda at=first_at: editor.received_at > at)
        assert first == lines() == expected


def test_the_lifecycle_with_a_client_that_can_do_nothing(tmp_path):
    def refusal(method, **params):
        return editor.response(editor.ask(method, **params))["error"]["code"]

    editor = Client(tmp_path, capabilities=None)
    uri = editor.open(tmp_path / "model.py", MODEL)
    hover = {"textDocument": {"uri": uri}, "position": position(11, 9)}
    assert refusal("textDocument/hover", **hover) == -32002
    editor.initialize(tmp_path, {})
    assert refusal("initialize", capabilities={}) == -32600
    assert editor.hover(uri, 11, 9) is None

    editor.open(uri, BROKEN)
    [error] = editor.problems(uri)
    assert "relatedInformation" not in error
    assert "\nself.head = nn.Linear(65, 10), line 9" in error["message"]
    assert editor.hover(uri, 11, 9).startswith("hidden: float[batch, 64]\n- ")
    assert editor.actions(uri, 12) == []
    editor.request("shutdown")
    assert refusal("textDocument/hover", **hover) == -32600
    assert editor.exit() == 0


def test_one_file_that_is_open_under_two_names(editor, tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "link.py").symlink_to("model.py")
    uri, link = (editor.open(tmp_path / name, MODEL) for name in ("model.py", "link.py"))
    editor.notify("textDocument/didClose", textDocument={"uri": link})
    assert editor.hints(uri) == HINTS
    editor.change(uri, "5", (8, 31), (8, 32))
    assert editor.problems(uri)


def test_a_crash_on_one_file_leaves_the_others_served(tmp_path):
    program = """if True:
        from shapesafe.cli import main
        from shapesafe.static.rules import RULES, find_rule
        find_rule("torch.Tensor.relu")
        RULES["torch.Tensor.relu"] = lambda call, input: {}["a bug"]
        raise SystemExit(main(["lsp"]))
    """
    editor = Client(tmp_path, [sys.executable, "-c", program])
    [fault] = editor.problems(editor.open(tmp_path / "one.py", MODEL))
    assert re.match("internal error in shapesafe .*a bug", fault["message"])
    assert span(fault)[0] == 11
    [error] = editor.problems(editor.open(tmp_path / "two.py", BROKEN.replace(".relu()", "")))
    assert error["code"] == "shape"
    assert editor.exit() == 1  # without `shutdown`
