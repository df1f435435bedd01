"""Imports across the user's files, and into installed packages."""

import pytest

from tests.static.harness import analyse, mismatches, write

LAYERS = """
    from torch import nn

    __all__ = ["Head"]
    WIDTH = 4
    DOUBLE = 2 * WIDTH
    WIDTH = 5

    class Head(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(DOUBLE, WIDTH)

        def forward(self, x):
            return self.layer(x){}
"""


def test_a_fault_is_reported_at_the_innermost_checked_line(tmp_path):
    main, *others = write(
        tmp_path,
        {
            "train.py": """
            import torch
            import net.layers
            from net import Head as Renamed

            y = Renamed()(torch.ones(3, 8))  # type is float32[3, 5]
            net.layers.Head()(torch.ones(3, 7))
        """,
            "net/__init__.py": "from .layers import *",
            "net/layers.py": LAYERS.format(
                "  # error: shape, self.layer expects 8 features, got 7"
            ),
        },
    )
    assert mismatches(main, others) == []
    (finding,) = analyse(main, others).findings
    assert finding.details == (
        "x: float32[3, 7]",
        "self.layer = nn.Linear(8, 5), line 12",
        "built by train.py, line 7: net.layers.Head()",
        "called from train.py, line 7: net.layers.Head()(torch.ones(3, 7))",
    )


def test_a_fault_in_an_installed_package_is_reported_at_the_call(tmp_path):
    main, library = write(
        tmp_path,
        {
            "project/train.py": "import torch, zoo\nmodel = zoo.Head()\nmodel(torch.ones(3, 7))",
            "site/zoo.py": LAYERS.format(""),
        },
    )
    analysis = analyse(main, search_path=[library.parent])
    (finding,) = analysis.findings
    assert (finding.line, finding.message) == (3, "model.layer expects 8 features, got 7")
    assert "inside zoo, line 15" in finding.details
    assert {library, main.with_name("zoo.py")} <= analysis.files


def test_an_instance_is_checked_where_it_is_built(tmp_path):
    main, *others = write(
        tmp_path,
        {
            "train.py": "from model import Net\n\ndef build():\n    return Net(3)",
            "shapes.py": """
            from jaxtyping import Float
            from torch import Tensor

            Rows = Float[Tensor, "batch 8"]
        """,
            "model.py": """
            from torch import nn
            from shapes import Rows

            class Net(nn.Module):
                def __init__(self, width):
                    super().__init__()
                    self.layer = nn.Linear(width, 2)

                def forward(self, x: Rows):
                    return self.layer(x)  # error: shape
        """,
        },
    )
    assert mismatches(main, others) == []


def test_a_registry_filled_by_decorators_is_not_taken_for_empty(tmp_path):
    main, _ = write(
        tmp_path,
        {
            "main.py": """
            import torch
            from registry import WIDTHS

            torch.ones(3) @ torch.ones(WIDTHS.get("wide", 4))
        """,
            "registry.py": """
            WIDTHS = {}

            def register(function):
                WIDTHS[function.__name__] = function()

            @register
            def wide():
                return 3
        """,
        },
    )
    assert mismatches(main) == []


def test_only_the_modules_that_are_used_are_dependencies(tmp_path):
    main, used, unused = write(
        tmp_path,
        {
            "main.py": "from a import N\nfrom b import M\nprint(N + 1)",
            "a.py": "N = 1",
            "b.py": "M = 2",
        },
    )
    dependencies = analyse(main).files
    assert used in dependencies
    assert unused not in dependencies


def test_the_message_names_the_tensor_and_the_layer(tmp_path):
    (main,) = write(
        tmp_path,
        {
            "model.py": """\
        from jaxtyping import Float
        from torch import Tensor, nn

        class Net(nn.Module):
            def __init__(self, hidden):
                super().__init__()
                self.body = nn.Linear(32, 64)
                self.head = nn.Linear(hidden, 10)

            def forward(self, x: Float[Tensor, "batch 32"]):
                x = self.body(x)
                return self.head(x)

        Net(128)
    """
        },
    )
    (finding,) = analyse(main).findings
    assert str(finding).endswith(":12:16: error: self.head expects 128 features, got 64  [shape]")
    assert finding.details == (
        "x: float32[batch, 64], from line 11",
        "self.head = nn.Linear(128, 10), line 8",
        "for Net(128), line 14",
    )


def test_checking_goes_on_after_a_package_whose_registry_looks_empty(tmp_path):
    main, library = write(
        tmp_path,
        {
            "project/train.py": """
            import torch, zoo
            model = zoo.Net()
            def run():
                zoo.Net()
                return torch.ones(2) + torch.ones(3)
            """,
            "site/zoo.py": """
            KINDS = set()
            exec("KINDS.add('plain')")
            class Net:
                def __init__(self):
                    if "plain" not in KINDS:
                        raise KeyError("plain")
            """,
        },
    )
    assert [f.line for f in analyse(main, search_path=[library.parent]).findings] == [6]


REGISTRIES = """
    class Registry:
        shared = {}

        def __init__(self):
            self.table = {"narrow": 2}

        def register(self, function):
            self.table[function.__name__] = Registry.shared[function.__name__] = function()

        @classmethod
        def add(cls, name, width):
            cls.shared[name] = width

    HERE, ELSEWHERE, TABLE, FIXED = Registry(), Registry(), {}, {"narrow": 2}

    @HERE.register
    def wide():
        return 8

    EARLY = HERE.table.get("wide", 4)
"""
PLUGIN = """
    from registries import ELSEWHERE, TABLE

    TABLE["wide"] = 8

    @ELSEWHERE.register
    def wide():
        return 8
"""


@pytest.mark.parametrize(
    ("width", "fails"),
    [
        ('HERE.table.get("wide", 4)', False),
        ('ELSEWHERE.table.get("wide", 4)', False),
        ('Registry.shared.get("wide", 4)', False),
        ('TABLE.get("wide", 4)', False),
        ("EARLY", False),
        ('HERE.table["narrow"]', True),
        ('FIXED.get("wide", 4)', True),
    ],
)
def test_a_registry_may_hold_what_an_import_put_there(tmp_path, width, fails):
    program = f"import torch, plugin\nfrom registries import *\ntorch.ones(8) @ torch.ones({width})"
    files = {"main.py": program, "registries.py": REGISTRIES, "plugin.py": PLUGIN}
    main, *_ = write(tmp_path, files)
    assert bool(analyse(main).findings) == fails


def test_numpy_is_known_to_a_package_that_is_installed_beside_it(tmp_path):
    files = {
        "project/train.py": "import tables\nreveal_type(tables.make())\n",
        "site/tables.py": """
            import numpy, torch
            def make():
                return torch.from_numpy(numpy.zeros((2, 3)))
        """,
        "site/numpy/__init__.py": "from ._core import zeros",
    }
    (note,) = analyse(write(tmp_path, files)[0], search_path=[tmp_path / "site"]).findings
    assert note.message == "type is float64[2, 3]"
