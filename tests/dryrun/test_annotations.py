"""Every tensor annotation on the way is checked, and no other hint."""

import functools

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

import shapesafe as ss
from tests.dryrun.correct import ROWS, Net


def net(function):
    return Net(function, fc=nn.Linear(8, 8))


def pooled(x: Float[Tensor, "n d"]) -> Float[Tensor, "n"]:
    return x.mean(0)  # here


def test_the_result_of_a_plain_function(only_finding):
    finding = only_finding(net(lambda m, x: pooled(m.fc(x))), ROWS)
    assert (finding.severity, finding.code) == ("error", "shape")


def test_an_argument_is_blamed_on_its_caller(only_finding):
    @functools.lru_cache
    def local(labels: "Int[Tensor, 'n d']"):
        return labels

    def forward(self, x):
        return local(self.fc(x))  # here

    assert only_finding(net(forward), ROWS).code == "dtype"


def test_a_method_behind_a_decorator(only_finding):
    class Model(nn.Linear):
        @torch.enable_grad()
        def encode(self, x) -> ss.Float[Tensor, "n 3", ss.CPU]:
            return super().forward(x)  # here

        def forward(self, x):
            return self.encode(x)

    assert ss.preflight(Model(8, 3), ROWS).findings == []
    assert only_finding(Model(8, 3), ROWS, device="cuda").code == "device"


def test_other_hints_are_left_alone():
    def scaled(x: Float[Tensor, "n d"], factor: str, extra: Tensor) -> int:
        return x * factor

    assert ss.preflight(net(lambda m, x: scaled(m.fc(x), 2, None)), ROWS).findings == []


def test_a_function_that_raises_has_no_result_to_check():
    def refuses(x: Float[Tensor, "n d"]) -> Float[Tensor, "n"]:
        raise KeyError

    def forward(self, x):
        try:
            return refuses(x)
        except KeyError:
            return self.fc(x)

    assert ss.preflight(net(forward), ROWS).findings == []


def test_a_malformed_annotation_is_a_finding(report_of):
    def odd(x: "Float[Tensor, 'n, d']"):
        return x

    (finding,) = report_of(net(lambda m, x: odd(m.fc(x))), ROWS).findings
    assert finding.code == "annotation"
