"""What an editor needs: types by span, texts from memory, and one entry point at a time."""

from shapesafe.static.analysis import Analyzer
from shapesafe.static.project.settings import ProjectSettings
from shapesafe.static.project.source_cache import SourceCache
from shapesafe.static.reporting.types import SourceSpan
from tests.static.harness import analyse, write

MAIN = """\
import torch
from jaxtyping import Float
from sizes import WIDTH
def first(é: Float[torch.Tensor, "b 8"]):
    y = é.T; return y @ y.new_ones(WIDTH, 2)
def second(x: Float[torch.Tensor, "b 8"]):
    return x @ x.new_ones(WIDTH, 2)
def third(x: Float[torch.Tensor, "b 8"]):
    return x.sum(2)
"""


def check(folder, unsaved, **options):
    sources = SourceCache({folder / name: text for name, text in unsaved.items()})
    main = folder / "main.py"
    analyzer = Analyzer(ProjectSettings(folder), frozenset([main]), sources)
    return analyzer.check(sources.read(main), **options)


def test_types_are_keyed_by_span(tmp_path):
    types = analyse(write(tmp_path, {"main.py": MAIN})[0]).types
    expected = {
        SourceSpan(5, 5, 5, 6): ("target", "float[8, b]"),
        SourceSpan(5, 5, 5, 12): ("statement", "float[8, b]"),
        SourceSpan(5, 9, 5, 10): ("expression", "float[b, 8]"),
    }
    assert {span: (types[span].role, types[span].text) for span in expected} == expected
    assert types[SourceSpan(5, 5, 5, 6)].tensor.shape == (8, "b")


def test_unsaved_text_counts_in_place_of_the_disk(tmp_path):
    write(tmp_path, {"sizes.py": "WIDTH = 8"})
    assert 7 not in [finding.line for finding in check(tmp_path, {"main.py": MAIN}).findings]
    unsaved = {"main.py": MAIN.replace("\n", "\r\n"), "sizes.py": "WIDTH = 9"}
    assert 7 in [finding.line for finding in check(tmp_path, unsaved).findings]


def test_one_entry_point_can_be_selected(tmp_path):
    unsaved = {"main.py": MAIN, "sizes.py": "WIDTH = 9"}
    analysis = check(tmp_path, unsaved, select=lambda entry: entry.function.name == "third")
    assert [finding.line for finding in analysis.findings] == [9]
