import json

from shapesafe.spec.findings import Finding, Revealed
from shapesafe.spec.render import render_github, render_json, render_text


def test_the_underline_sits_below_the_culprit_after_tabs_and_wide_characters():
    finding = Finding("m.py", 14, 7, "error", "shape", "no", ("x: float32[3]",), end_column=11)
    assert render_text(finding, "\t高さ = f(x) + 1").splitlines() == [
        "m.py:14:7: error: no  [shape]",
        "   14 |     高さ = f(x) + 1",
        "      |            ^^^^",
        "      x: float32[3]",
    ]


def test_json_carries_a_revealed_type():
    revealed = Revealed((2, "n", None), "float32", None)
    row = json.loads(render_json(Finding("m.py", 1, 2, "note", "shape", "m", revealed=revealed)))
    assert (row["shape"], row["dtype"], row["device"]) == ([2, "n", None], "float32", None)


def test_github_escapes_what_would_end_the_command():
    finding = Finding("a,b.py", 1, 2, "warning", "shape", "h % 4", ("more",))
    assert render_github(finding) == (
        "::warning file=a%2Cb.py,line=1,col=2,title=shapesafe [shape]::h %25 4%0Amore"
    )
