"""What the operators report for symbolic sizes, dtype classes and devices."""

import re

import pytest

from tests.static.operators.oracle import HEADER, findings_of

PARAMETERS = {
    "x": 'Float[Tensor, "batch seq dim"]',
    "image": 'Float[Tensor, "batch 3 height width"]',
    "any_rank": 'Float[Tensor, "*lead 12"]',
    "row": 'Float[Tensor, "batch"]',
    "column": 'Float[Tensor, "batch 1"]',
    "ids": 'Int[Tensor, "batch seq"]',
    "gpu": 'ss.Float32[Tensor, "4 4", ss.CUDA]',
    "opaque": "object",
}


@pytest.fixture
def check(tmp_path):
    def findings(statement):
        words = re.findall(r"\w+", statement)
        used = ", ".join(f"{name}: {hint}" for name, hint in PARAMETERS.items() if name in words)
        return findings_of(f"{HEADER}def f({used}) -> None:\n    {statement}\n", tmp_path)

    return findings


@pytest.mark.parametrize(
    ("expression", "shape"),
    [
        ("x.view(x.size(0), -1)", ("batch", "seq*dim")),
        ("x.flatten(0, 1).unflatten(0, (x.size(0), -1))", ("batch", "seq", "dim")),
        ("x[:, 1:] - x[:, :-1]", ("batch", "seq-1", "dim")),
        ("x[:, ::2]", ("batch", "(seq+1)//2", "dim")),
        ("torch.cat([x, x, x], -1).chunk(3, -1)[2]", ("batch", "seq", "dim")),
        ("torch.cat([x, x], -1).split(x.size(-1), -1)[1]", ("batch", "seq", "dim")),
        ("torch.cat(x.chunk(2, -1)[::-1], -1)", ("batch", "seq", "dim")),
        ("x + x.new_zeros(512, x.size(2))[: x.size(1)]", ("batch", "seq", "dim")),
        ("x + x.new_zeros(512, 1)[5 : 5 + x.size(1)]", ("batch", "seq", "dim")),
        ("x[torch.arange(len(x)), ids[:, 0].long()]", ("batch", "dim")),
        ("x.view(x.size(0), opaque, x.size(2))", ("batch", "seq", "dim")),
        ("[step for step in x.unbind(1)][-1]", ("batch", "dim")),
        ("x.split(128, 1)[0]", ("batch", None, "dim")),
        ("any_rank.reshape(-1, 12).view(*any_rank.shape[:-1], -1).flatten(0, -2)", (None, 12)),
        ("x[x[..., 0] > 0]", (None, "dim")),
        ("(x * opaque).view(x.shape)", ("batch", "seq", "dim")),
        ("any_rank.view(*any_rank.shape[:-1], 3, -1).sum(-2).reshape(-1, 4)", (None, 4)),
    ],
)
def test_follows_symbolic_sizes(check, expression, shape):
    (note,) = check(f"reveal_type({expression})")
    assert note.revealed.shape == shape


@pytest.mark.parametrize(
    ("statement", "severity", "code", "words"),
    [
        ("image + image[:, :2]", "error", "shape", "cannot broadcast [batch, 3, height, width]"),
        ("any_rank @ any_rank.new_ones(8, 2)", "error", "shape", "inner sizes are 12 and 8"),
        ("any_rank.view(*any_rank.shape[:-1], 5, -1)", "error", "shape", "cannot arrange"),
        ("x.view(x.size(0), x.size(1), 2 * x.size(2))", "error", "shape", "cannot arrange"),
        ("x.permute(0, 2, 1, 3)", "error", "shape", "with 4 axes, got [batch, seq, dim]"),
        ("x + x.transpose(1, 2)", "warning", "shape", "only when seq == dim"),
        ("x + torch.cat([x, x], -1)", "warning", "shape", "only when dim == 1"),
        ("torch.stack([x[..., ::2], x[..., 1::2]])", "warning", "shape", "only when dim % 2 == 0"),
        ("x.masked_fill(ids > 0, 0)", "warning", "shape", "[batch, seq, dim] with [batch, seq]"),
        ("row.new_ones(12) * row[::2]", "warning", "shape", "(batch+1)//2 == 12"),
        ("torch.einsum('bs,bs->b', x[..., 0], ids)", "warning", "dtype", "seq"),
        ("row.view(8, -1)", "warning", "shape", "only when batch % 8 == 0"),
        ("column.squeeze()[:, None]", "warning", "shape", "batch == 1"),
        ("ids.mean()", "error", "dtype", "floating-point"),
        ("x.masked_fill(ids[..., None], 0)", "error", "dtype", "a mask of bool"),
        ("ids /= 2", "error", "dtype", "cannot be stored in place"),
        ("gpu @ gpu.double()", "error", "dtype", "float32 and float64"),
        ("gpu @ gpu.half()", "warning", "dtype", "float32 and float16"),
        ("gpu.long() @ gpu.long()", "error", "dtype", "GPU tensors of a floating-point"),
        ("gpu + torch.ones(4)", "error", "device", "on cuda and on cpu"),
        ("gpu.cpu().pin_memory() + gpu.cpu().cuda()", "error", "device", "on cpu and on cuda"),
        ("torch.cuda.LongTensor(4) + torch.LongTensor(4)", "error", "device", "on cuda and on cpu"),
        ("row + torch.arange(len(row))", "warning", "device", "only on the CPU"),
        ("(row - column).pow(2).mean()", "warning", "broadcast", "[batch] and [batch, 1]"),
        ("-(column.sigmoid() * row).sum()", "warning", "broadcast", "squeeze(-1)"),
    ],
)
def test_reports(check, statement, severity, code, words):
    (finding,) = check(statement)
    assert (finding.severity, finding.code) == (severity, code)
    assert words in finding.message


def test_windows_are_put_back_together(check):
    *warnings, note = check(
        "b, c, h, w = image.shape; "
        "tiles = image.view(b, c, h // 4, 4, w // 4, 4).reshape(-1, 16); "
        "reveal_type(tiles.view(-1, c, h, w))"
    )
    assert note.revealed.shape == ("batch", 3, "height", "width")
    assert all(" % 4 == 0" in warning.message for warning in warnings)


@pytest.mark.parametrize(
    "statement",
    [
        "(row[:, None] - row).abs().mean()",
        "(2 * F.relu(row.unsqueeze(1)) - row).mean()",
        "(row.view(-1, 1) * row).sum()",
        "(row - column).softmax(-1)",
        "(row - column).mean(1)",
        "((x[:, 0] @ x[:, 0].T) / (row * column)).mean()",
        "gpu * torch.tensor(2.0)",
        "gpu[torch.arange(2)]",
        "x @ x.float().mT",
        "x[:, 0, : x.size(1)]",
        "x + x[x[:, 0, 0] > 0]",
        "with torch.autocast('cuda', torch.bfloat16): gpu @ gpu.half()",
    ],
)
def test_stays_silent(check, statement):
    assert check(statement) == []
