"""The sizes of the first run, and further ones."""

import inspect
import random
from dataclasses import dataclass
from typing import TypedDict

import pytest
import torch
from jaxtyping import Bool, Float, Int, Shaped
from torch import Tensor, nn
from torch.nn import functional as F

import shapesafe as ss
from shapesafe import Dim

pytestmark = pytest.mark.usefixtures("unforked")


class Images(nn.Sequential):
    def forward(self, x: Float[Tensor, "batch channels height width"]):
        return super().forward(x)


class Text(nn.Module):
    def __init__(self, function, positions=16):
        super().__init__()
        self.function = function
        self.tokens, self.positions = nn.Embedding(50, 8), nn.Embedding(positions, 8)
        self.positions.requires_grad_(False)

    def forward(self, tokens: Int[Tensor, "batch seq"]):
        return self.function(self, self.tokens(tokens))


def with_positions(self, x):
    return x + self.positions(torch.arange(x.size(1), device=x.device))  # here


def lenet(features):
    layers = nn.Conv2d(3, 6, 5), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.MaxPool2d(2)
    return Images(*layers, nn.Flatten(), nn.Linear(features, 10))


@pytest.mark.parametrize("features", [16 * 5 * 5, 16 * 9 * 9, 16 * 5 * 7])
def test_open_axes_take_the_sizes_that_the_model_demands(features):
    report = ss.preflight(lenet(features))
    assert report.findings == []
    assert report.sizes["channels"] == 3
    lenet(features)(torch.ones(tuple(report.sizes.values())))


def test_a_size_that_gets_further_by_luck_is_not_the_end():
    class Digits(nn.Linear):
        def forward(self, x: Float[Tensor, "batch height width"]) -> Float[Tensor, "batch 10"]:
            return super().forward(x.view(-1, 784))

    assert ss.preflight(Digits(784, 10)).sizes == {"batch": 5, "height": 28, "width": 28}


def test_it_is_an_error_if_no_size_works(report_of):
    (finding,) = report_of(Images(nn.Conv2d(3, 4, 3), nn.Conv2d(5, 4, 3))).findings
    assert finding.severity == "error"
    assert "expects 5 channels, got 4" in finding.message


def test_a_failure_at_given_sizes_is_an_error(report_of):
    assert report_of(lenet(400), sizes={"height": 28, "width": 28}).status == "failed"


def test_a_size_that_an_assert_demands_is_found():
    def forward(self, x):
        assert x.size(1) == 77
        return x

    report = ss.preflight(Text(forward))
    assert (report.findings, report.sizes["seq"]) == ([], 77)


def test_a_sequence_longer_than_the_position_table(only_finding):
    warning = only_finding(Text(with_positions), sizes={"seq": 10})
    assert warning.severity == "warning"
    assert warning.message.startswith("self.positions has 16 rows")
    assert "; this works only when seq <= 16 (" in warning.message
    assert only_finding(Text(with_positions), sizes={"seq": 17}).severity == "error"
    assert only_finding(Text(with_positions), torch.ones(2, 17).long()).severity == "error"


def test_sizes_that_the_model_rejects_are_out_of_its_domain():
    def guarded(self, x):
        if x.size(1) > 16:
            raise ValueError("too long")
        torch._assert(len(x) % 2 == 0, "pairs")
        return with_positions(self, x).view(-1, 2, x.size(1), 8)

    assert ss.preflight(Text(guarded), sizes={"batch": 4, "seq": 10}).findings == []


def test_sizes_too_small_for_a_layer_are_out_of_its_domain():
    layers = nn.Conv2d(3, 4, 7), nn.AdaptiveAvgPool2d(1), nn.BatchNorm2d(4)
    assert ss.preflight(Images(*layers), sizes={"height": 8, "width": 8}).findings == []


TABLE = torch.ones(20, 8)
# fmt: off
LIMITS = [
    ("works, but not when batch == 1", lambda m, x: x.sum(1).squeeze().sum(1)),  # here
    ("works only when batch == 4", lambda m, x: x.view(4, x.size(1), 8)),  # here
    ("works only when batch % 2 == 0", lambda m, x: x.view(-1, 2, x.size(1), 8)),  # here
    ("works only when seq % 8 == 0", lambda m, x: x.unflatten(1, (-1, 8))),  # here
    ("works only when seq <= 20", lambda m, x: x + TABLE[: x.size(1)]),  # here
    ("works only when seq <= 20", lambda m, x: x + TABLE.narrow(0, 0, x.size(1))),  # here
]
# fmt: on


@pytest.mark.parametrize(("condition", "function"), LIMITS)
def test_a_warning_says_for_which_sizes(only_finding, condition, function):
    finding = only_finding(Text(function), sizes={"batch": 4, "seq": 16})
    assert finding.severity == "warning"
    assert f"; this {condition} (" in finding.message


def test_two_axes_that_must_be_equal(only_finding):
    def transposed(self, x):
        return x + x.transpose(0, 1)  # here

    assert "works only when batch == seq" in only_finding(Text(transposed)).message


def test_without_annotations_the_leading_axis_varies(only_finding):
    def loss(model, batch):
        return F.binary_cross_entropy_with_logits(model(batch["x"]).squeeze(), batch["y"])  # here

    batch = {"x": torch.ones(4, 8), "y": torch.ones(4), "name": "first"}
    assert "batch == 1" in only_finding(nn.Linear(8, 1), batch, loss=loss).message


def test_an_input_with_no_batch_axis_is_not_held_to_have_one():
    assert ss.preflight(nn.Linear(8, 2), torch.ones(8)).findings == []
    assert ss.preflight(nn.Conv2d(3, 2, 1), torch.ones(3, 4, 4)).findings == []


def test_a_real_batch_can_be_resized():
    report = ss.preflight(Text(lambda m, x: x), torch.ones(2, 3).long(), sizes={"seq": 9})
    assert report.sizes == {"batch": 2, "seq": 9}


@dataclass
class Pair:
    x: Float[Tensor, "batch 8"]
    y: Int[Tensor, "batch"]


class Record(TypedDict):
    x: Float[Tensor, "batch 8"]
    y: Int[Tensor, "batch"]


def of_a_dataclass(model, pair: Pair):
    return F.cross_entropy(model(pair.x), pair.y)


def of_a_dict(model, record: Record, *, smoothing: float = 0.1):
    return F.cross_entropy(model(record["x"]), record["y"], label_smoothing=smoothing), {}


def of_a_tuple(model, pair: tuple[Float[Tensor, "n d"], Float[Tensor, "n+1"]], /):
    return model(pair[0]).sum(1) @ pair[1][1:]


def of_open_shapes(model, x: Float[Tensor, "*batch _"], y: Shaped[Tensor, "*batch"]):
    return F.cross_entropy(model(x), y)


def of_any_rank(model, x: Float[Tensor, "batch ..."]):
    return model(x.transpose(1, 2)).sum()


def of_a_dim(model, x: Float[Tensor, "batch n 8"], n: Dim):
    return model(x.view(len(x) * n, 8)).sum()


def of_markers(model, x: ss.Float[Tensor, "b 8", ss.CUDA], n: ss.Int[Tensor, "b", ss.CPU]):
    assert x.is_cuda and n.is_cpu
    return model(x).sum()


@pytest.mark.parametrize(
    "loss",
    [of_a_dataclass, of_a_dict, of_a_tuple, of_open_shapes, of_any_rank, of_a_dim, of_markers],
)
def test_inputs_are_made_from_any_annotation(loss):
    assert ss.preflight(nn.Linear(8, 3), loss=loss, device="cuda").problems() == ""


def test_float_takes_the_models_own_dtype():
    assert ss.preflight(nn.Linear(8, 3).double(), loss=of_a_dataclass).findings == []


def test_optional_inputs_are_tried_too(only_finding):
    class Masked(nn.Linear):
        def forward(self, x: Float[Tensor, "b n 8"], mask: Bool[Tensor, "b n"] | None = None):
            y = super().forward(x)
            return y if mask is None else y * mask  # here

    assert "optional inputs" in only_finding(Masked(8, 3)).message


@pytest.mark.parametrize("decorate", [ss.checked, lambda cls: cls])
def test_dims_size_the_inputs_and_bind_the_result(report_of, decorate):
    @decorate
    class Head(nn.Module):
        def __init__(self, features: Dim, classes: Dim, outputs: int):
            super().__init__()
            self.fc = nn.Linear(features, outputs)

        def forward(self, x: Float[Tensor, "batch features"]) -> Float[Tensor, "batch classes"]:
            return self.fc(x)

    assert ss.preflight(lambda: Head(64, 10, 10)).sizes["features"] == 64
    (finding,) = report_of(lambda: Head(64, 10, 9)).findings
    assert "expected classes = 10" in finding.message
    assert finding.line == inspect.unwrap(Head.forward).__code__.co_firstlineno + 1


def test_a_loop_that_takes_no_turn_is_below_the_models_sizes():
    def forward(self, x):
        return sum((x[:, step] for step in range(1, x.size(1))), torch.zeros(8))

    assert ss.preflight(Text(forward)).problems() == ""


def test_a_layer_fixes_an_image_that_pools_down_to_one_cell():
    layers = nn.Conv2d(3, 4, 3, 4, 1), nn.Conv2d(4, 4, 3, 4, 1), nn.Flatten(), nn.Linear(4, 2)
    assert ss.preflight(Images(*layers), sizes={"height": 16, "width": 16}).problems() == ""


def test_a_random_crop_may_refuse_what_is_smaller_than_it():
    def forward(self, x):
        start = random.randint(0, x.size(1) - 4)
        return x[:, start : start + 4]

    assert ss.preflight(Text(forward), sizes={"seq": 6}).problems() == ""


def test_a_list_takes_the_length_that_the_model_demands():
    class Views(nn.Linear):
        def forward(self, views: list[Float[Tensor, "batch 8"]]):
            return super().forward(torch.cat(views, 1))

    assert ss.preflight(Views(24, 2)).problems() == ""


def test_a_tensor_of_any_dtype_may_be_a_mask():
    class Masked(nn.Linear):
        def forward(self, x: Float[Tensor, "batch 8"], mask: Shaped[Tensor, "batch 8"]):
            return super().forward(x.masked_fill(mask, 0))

    assert ss.preflight(Masked(8, 2)).problems() == ""


def by_key(model, batch: dict[str, Float[Tensor, "batch 8"]]):
    return model(batch["image"]).sum()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"loss": by_key}, "gives no keys"),
        ({"loss": lambda: 0}, "takes no arguments"),
        ({"loss": F.mse_loss}, "not mse_loss"),
        ({"optimizer": ss.Adam}, r"Pass Adam\(\)"),
        ({"sizes": (4, 8)}, "sizes names the axes"),
        ({"device": "cuda:999"}, "unknown device"),
    ],
)
def test_a_slip_in_the_arguments_is_not_held_against_the_model(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        inspect.unwrap(ss.preflight)(nn.Linear(8, 2), **options)


def test_a_length_that_must_equal_a_width(only_finding):
    def forward(self, x):
        return self.conv(x)  # here

    model = Text(forward)
    model.conv = nn.Conv1d(8, 4, 3)
    assert "works only when seq == 8" in only_finding(model).message
    model.conv = nn.Conv1d(12, 4, 3)  # made for this length
    assert ss.preflight(model).problems() == ""


def test_a_size_that_changes_the_batch(only_finding):
    class Viewing(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.fc = nn.Conv2d(3, 4, 3, 2, 1), nn.Linear(64, 2)

        def forward(self, x: Float[Tensor, "batch 3 side side"]) -> Float[Tensor, "batch 2"]:
            x = self.conv(x).view(-1, 64)  # here
            return self.fc(x)

    message = only_finding(Viewing(), sizes={"batch": 4, "side": 8}).message
    assert "changes the batch" in message
    assert "works only when side == 8" in message


class Language(nn.Linear):
    def forward(self, x: Float[Tensor, "b n 8"], targets: Int[Tensor, "b n"] | None = None):
        logits = super().forward(x)
        return logits if targets is None else F.cross_entropy(logits, targets)  # here


def test_an_annotated_input_that_a_batch_lacks_is_tried(only_finding):
    assert "optional inputs" in only_finding(Language(8, 3), torch.ones(2, 5, 8)).message


def test_one_with_no_annotation_is_named():
    class Plain(nn.Linear):
        def forward(self, x, targets=None, scale: float | None = None):
            return super().forward(x)

    report = ss.preflight(Plain(8, 3), torch.ones(2, 8))
    assert report.left_out == ("targets",)
    assert str(report).endswith("not tried: targets")
    assert ss.preflight(Plain(8, 3), torch.ones(2, 8), torch.ones(2)).left_out == ()
