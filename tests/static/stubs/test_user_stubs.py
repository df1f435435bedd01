"""A user's stubs, for a library that is not installed."""

import re
from pathlib import Path

import pytest

from shapesafe.static.stubs.finder import StubFinder

LIBRARY = """
T = DTypeVar("t")

def project(x: Float[Tensor, "*batch d", T], w: Float[Tensor, "e d", T]) -> Float[Tensor, "*batch e", T]: ...
def window(x: Float[Tensor, "b n"], k: Dim = 3) -> Float[Tensor, "b n-k+1"]: ...
def blend(x: Float[Tensor, "#*s"], y: Float[Tensor, "#*s"]) -> Float[Tensor, "*s"]: ...
def resize(x: Float[Tensor, "b n"], sizes: tuple[int, int]) -> Float[Tensor, "b {sizes[0]}*{sizes[1]}"]: ...
def shrink(x: Float[Tensor, "m n"]) -> Float[Tensor, "min(m,n)"]: ...
def before(longer: Float[Tensor, "n+1"], x: Float[Tensor, "n"]) -> Float[Tensor, "n"]: ...
def scale(x: Float[Tensor, "*b seq"], by: Float[Tensor, "*b #seq"]) -> Float[Tensor, "*b seq"]: ...
def keep(boxes: Float[Tensor, "n 4"]) -> Int64[Tensor, "kept"]: ...
def total(*parts: Float[Tensor, "n"], scale: Float[Tensor, ""] | None = None) -> Float[Tensor, "n"]: ...
def gather(parts: list[Float[Tensor, "n _"]]) -> Float[Tensor, "n"]: ...
def ragged(x: Float[Tensor, "b n"], lengths: Int[Tensor, "b", CPU]) -> Float[Tensor, "b", NoGrad]: ...
def either(x: Float[Tensor, "n"] | Int[Tensor, "n 2"]) -> Float[Tensor, "n"]: ...

class Split(NamedTuple):
    low: Float[Tensor, "n"]
    high: Float[Tensor, "m"]

def split(x: Float[Tensor, "n m"]) -> Split: ...

@overload
def pool(x: Float[Tensor, "b n"], where: Literal[False] = False) -> Float[Tensor, "b"]: ...
@overload
def pool(x: Float[Tensor, "b n"], where: Literal[True]) -> tuple[Float[Tensor, "b"], Int64[Tensor, "b"]]: ...
@overload
def pool(x: Float[Tensor, "b n 3"]) -> Float[Tensor, "b 3"]: ...

class Mixer(nn.Module):
    def __init__(self, width: Dim, depth: int = 2) -> None: ...
    def forward(self, x: Float[Tensor, "b t width"]) -> Float[Tensor, "b t 2*width"]: ...

class Scale(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(width))

    def forward(self, x):
        return nn.functional.rms_norm(x, self.weight.shape, self.weight)
"""  # noqa: E501


@pytest.fixture
def call(check):
    def run(expression):
        program = f"""
            from fused import ops
            from missing import anything
            z = torch.zeros
            def f(x: Float[Tensor, "batch seq 8"], lead: Float[Tensor, "*lead 8"]) -> None:
                reveal_type({expression})
        """
        return check(program, {"fused/ops.pyi": LIBRARY})

    return run


@pytest.mark.parametrize(
    ("expression", "shape"),
    [
        ("ops.project(x, x.new_zeros(5, 8))", ("batch", "seq", 5)),
        ("ops.project(w=z(5, 8), x=z(8))", (5,)),
        ("ops.project(lead, x.new_zeros(5, 8)).flatten(0, -2)[0]", (5,)),
        ("ops.window(x[..., 0], 1)", ("batch", "seq")),
        ("ops.window(z(2, 7))", (2, 5)),
        ("ops.window(anything, anything)", (None, None)),
        ("ops.blend(z(3, 1), z(2, 1, 4))", (2, 3, 4)),
        ("ops.resize(z(2, 3), (4, 5))", (2, 20)),
        ("ops.resize(z(2, 3), [4, 5])", (2, 20)),
        ("ops.shrink(z(4, 3))", (3,)),
        ("ops.before(z(4), z(3))", (3,)),
        ("ops.keep(z(9, 4))", (None,)),
        ("ops.total(z(3), anything, z(3), scale=None)", (3,)),
        ("ops.gather([z(3, 1), z(3, 2)])", (3,)),
        ("ops.ragged(x[..., 0], x[:, 0, 0].long().cpu())", ("batch",)),
        ("ops.either(z(3, 2).long())", (3,)),
        ("ops.split(z(3, 2)).high", (2,)),
        ("ops.split(z(3, 2))[0]", (3,)),
        ("ops.pool(z(2, 5))", (2,)),
        ("ops.pool(z(2, 5), True)[1]", (2,)),
        ("ops.pool(z(2, 5, 3))", (2, 3)),
        ("ops.Mixer(8)(x)", ("batch", "seq", 16)),
        ("nn.Sequential(ops.Mixer(8), ops.Scale(16), ops.Mixer(16))(x)", ("batch", "seq", 32)),
        ("ops.pool(z(2, 5), anything)", None),
        ("ops.pool(anything)", None),
        ("ops.project(x)", None),
        ("ops.project(x, 'text')", None),
        ("ops.undescribed(x)", None),
    ],
)
def test_results(call, expression, shape):
    (note,) = call(expression)
    assert note.severity == "note"
    assert (note.revealed.shape if note.revealed else None) == shape


@pytest.mark.parametrize(
    ("expression", "code", "words"),
    [
        (
            "ops.project(x, z(5, 7))",
            "shape",
            "has size 7 on axis 1, expected d = 8 (from argument x",
        ),
        ("ops.project(lead, z(5, 7))", "shape", "argument w of ops.project"),
        ("ops.project(x, z(8))", "shape", "has 1 axis, expected 2"),
        ("ops.project(x.long(), z(5, 8))", "dtype", "expected Float: it is int64[batch, seq, 8]"),
        ("ops.project(x.half(), z(5, 8))", "dtype", "expected float16 like argument x"),
        ("ops.project(z(8).cuda(), z(5, 8).cpu())", "device", "cuda"),
        ("ops.window(z(2, 3), 5)", "shape", "(n-k+1) the size -1"),
        ("ops.blend(z(3), z(2, 4))", "shape", "[2, 4] for *s, which do not broadcast with [3]"),
        ("ops.before(z(3), z(3))", "shape", "expected n+1 = 4"),
        ("ops.scale(z(2, 3), z(2, 4))", "shape", "size 4 on axis 1, expected seq = 3 or 1"),
        ("ops.scale(z(x.size(1) + 2), z(x.size(1) + 3))", "shape", "expected seq+2 or 1"),
        ("ops.total(z(3), z(3), z(4))", "shape", "item 2 of argument parts"),
        ("ops.total(z(3), scale=z(3))", "shape", "argument scale"),
        ("ops.gather([z(3, 1), z(2, 1)])", "shape", "item 1 of argument parts"),
        ("ops.ragged(z(2, 3), z(2).long().cuda())", "device", "on cuda"),
        ("ops.either(z(3, 2))", "shape", '"n"] | Int[Tensor, "n 2"]'),
        ("ops.either(z(3).bool())", "dtype", "it is bool[3]"),
        ("ops.pool(z(2, 5, 4))", "shape", "has size 4 on axis 2, expected 3"),
        ("ops.pool(z(2))", "shape", "got (float32[2])"),
        ("ops.Mixer(6)(x)", "shape", "has size 8 on axis 2, expected width = 6"),
        ("ops.Scale(6)(x)", "shape", "expects 6 features, got 8"),
    ],
)
def test_errors_are_reported_at_the_call(call, expression, code, words):
    (error,) = (finding for finding in call(expression) if finding.severity != "note")
    assert (error.severity, error.code, error.line) == ("error", code, 7)
    assert error.file.endswith("model.py")
    assert words in error.message


def test_two_free_axes_forced_equal_is_a_warning(call):
    warning, *_ = (f for f in call("ops.total(x[:, 0, 0], x[0, :, 0])") if f.severity != "note")
    assert warning.severity == "warning"
    assert re.search("only when (batch == seq|seq == batch)", warning.message)


def test_each_value_that_an_argument_may_have_is_matched_afresh(check):
    program = """
        from fused import ops
        def f(wide: bool) -> None:
            x = torch.zeros(1, 2, 8) if wide else torch.zeros(3, 4, 6)
            ops.shrink(x[0])
            ops.Mixer(8 if wide else 6)(x)
    """
    assert check(program, {"fused/ops.pyi": LIBRARY}) == []


def test_a_tensor_with_no_shaped_annotation_may_bring_a_gradient(check):
    stub = 'def scale(x: Float[Tensor, "n"], by: Tensor) -> Float[Tensor, "n"]: ...'
    program = """
        import lib
        def f(x: Float[Tensor, "n", NoGrad], w: Float[Tensor, "", Grad]) -> Float[Tensor, "n", Grad]:
            return lib.scale(x, w)
    """  # noqa: E501
    assert check(program, {"lib.pyi": stub}) == []


def test_dtype_and_device_flow_through(call):
    (note,) = call("ops.project(z(8).half().cuda(), z(5, 8).half().cuda())")
    assert (note.revealed.dtype, note.revealed.device) == ("float16", "cuda")


def test_the_gradient_flag_flows_through_unless_the_stub_says_otherwise(check):
    program = """
        from fused import ops
        def f(x: Float[Tensor, "b 8", Grad]) -> Float[Tensor, "b 6", Grad]:
            return ops.window(x)
        def g(x: Float[Tensor, "b 8", Grad], n: Int[Tensor, "b", CPU]) -> Float[Tensor, "b", Grad]:
            return ops.ragged(x, n)
    """
    assert [(f.line, f.code) for f in check(program, {"fused/ops.pyi": LIBRARY})] == [(7, "grad")]


def test_autocast_may_reconcile_the_dtypes_that_a_stub_wants_equal(check):
    program = """
        from fused import ops
        def f() -> None:
            with torch.autocast("cuda", torch.bfloat16):
                ops.project(torch.zeros(8).bfloat16(), torch.zeros(5, 8))
    """
    assert check(program, {"fused/ops.pyi": LIBRARY}) == []


def test_a_stub_adds_to_torch_and_leaves_the_rest_of_it(check):
    stub = 'def novel(x: Float[Tensor, "n"]) -> Float[Tensor, "n n"]: ...'
    program = "reveal_type(nn.functional.gelu(nn.functional.novel(torch.zeros(3))))"
    (note,) = check(program, {"torch/nn/functional.pyi": stub})
    assert note.revealed.shape == (3, 3)


def test_a_stub_wins_over_the_source(check, tmp_path):
    (tmp_path / "local.py").write_text("def f(x): return x\ndef g(x): return x[0]\n")
    stub = 'def f(x: Float[Tensor, "n"]) -> Float[Tensor, "n 2"]: ...'
    program = "import local\nreveal_type(local.g(local.f(torch.zeros(3))))"
    (note,) = check(program, {"local.pyi": stub})
    assert note.revealed.shape == (2,)


@pytest.mark.parametrize(
    ("stub", "code"),
    [("def f(x: ", "syntax"), ('def f(x: Float[Tensor, "a, b"]) -> Tensor: ...', "annotation")],
)
def test_a_broken_stub_is_reported(check, stub, code):
    (finding,) = check("import lib\nlib.f(torch.zeros(3))", {"lib.pyi": stub})
    assert (finding.code, Path(finding.file).name, finding.line) == (code, "lib.pyi", 2)


def test_the_example_in_the_docs(check):
    page = (Path(__file__).parents[3] / "docs" / "stubs.md").read_text()
    stub, program, output = (
        re.search(f"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("pyi", "text", "console")
    )
    (finding,) = check(program, {"flash_attn.pyi": stub}, imports="")
    assert f"model.py:{str(finding).partition('model.py:')[2]}" in output


def test_the_finder_takes_folders_and_single_files(tmp_path):
    single, nested = tmp_path / "one.pyi", tmp_path / "all" / "pkg" / "sub" / "__init__.pyi"
    nested.parent.mkdir(parents=True)
    for path in (single, nested):
        path.touch()
    finder = StubFinder([single, tmp_path / "all"])
    assert [finder.find(name) for name in ("one", "pkg.sub", "pkg")] == [single, nested, None]
    assert finder.find("torch.nn.functional").name == "functional.pyi"
