from typing import Annotated

import jaxtyping
import numpy as np
import pytest
import torch
from torch import Tensor, ones
from torch.utils.checkpoint import checkpoint

import shapesafe as ss
from shapesafe import CPU, CUDA, Device, DeviceVar, DTypeVar, Float, Grad, Layout, NoGrad

META = ones(2, device="meta")
LEAF = ones(2, requires_grad=True)


@pytest.mark.parametrize(
    ("marker", "good", "bad", "code"),
    [
        (CPU, ones(2), META, "device"),
        (Device(torch.device("meta")), META, ones(2), "device"),
        (Device("cpu:0"), ones(2), META, "device"),
        (Grad, LEAF, ones(2), "grad"),
        (NoGrad, ones(2), LEAF, "grad"),
        (Layout(torch.sparse_coo), ones(2).to_sparse(), ones(2), "layout"),
    ],
)
def test_markers_in_each_spelling(marker, good, bad, code):
    plain = jaxtyping.Float[Tensor, "n"]
    for hint in (
        Float[Tensor, "n", marker],
        Annotated[plain, marker],
        Annotated[plain | None, marker],
        Annotated[Tensor, marker],
        Float[Float[Tensor, "n", marker], ""],
    ):

        @ss.checked
        def function(x: hint):
            return x

        assert function(good) is good
        with pytest.raises(ss.TensorTypeError) as caught:
            function(bad)
        assert caught.value.code == code


def test_cuda_takes_any_index_and_a_device_only_its_own():
    class OnSecondGpu(Tensor):  # torch's own fakes would start the GPU, if the machine has one
        device, is_cuda, is_cpu = torch.device("cuda:1"), True, False

    second = ones(2).as_subclass(OnSecondGpu)
    for marker in (CUDA, Device("cuda:1")):
        assert ss.check(second, Float[Tensor, "2", marker]) is second
    with pytest.raises(ss.TensorTypeError, match="is on cuda:1, expected cuda:0"):
        ss.check(second, Float[Tensor, "2", Device("cuda:0")])
    with pytest.raises(ss.TensorTypeError, match="is on cpu, expected cuda"):
        ss.check(ones(2), Float[Tensor, "2", CUDA])


def test_variables_make_arguments_and_result_agree():
    same = Float[Tensor, "...", DTypeVar("t"), DeviceVar("t")]

    @ss.checked
    def function(x: same, y: same, result=None) -> same:
        return x if result is None else result

    assert function(META.half(), META.half()).dtype == torch.float16
    with pytest.raises(ss.TensorTypeError, match="y has dtype float16, expected float32 like x"):
        function(ones(2), ones(2).half())
    with pytest.raises(ss.TensorTypeError, match="result is on meta, expected cpu like x"):
        function(ones(2), ones(2), META)
    with torch.autocast("cpu"):
        assert function(ones(2), ones(2).bfloat16()).dtype == torch.float32
        with pytest.raises(ss.TensorTypeError, match="float64"):
            function(ones(2), ones(2).double())


def test_grad_on_a_result_is_waived_while_autograd_is_off():
    @ss.checked
    def loss(x: Float[Tensor, "n"]) -> Float[Tensor, "", Grad]:
        return x.sum()

    assert loss(LEAF).requires_grad
    for off in (torch.no_grad, torch.inference_mode):
        with off():
            assert loss(LEAF) == 2
    with pytest.raises(ss.TensorTypeError, match="result does not require grad"):
        loss(ones(2))


def test_grad_on_an_argument_is_waived_only_where_torch_hides_the_flag():
    @ss.checked
    def double(x: Float[Tensor, "n", Grad]):
        return x * 2

    assert checkpoint(lambda x: double(x + 1), LEAF, use_reentrant=True).requires_grad
    assert torch.func.jacfwd(double)(LEAF).shape == (2, 2)
    for off in (torch.no_grad, torch.inference_mode):
        with off(), pytest.raises(ss.TensorTypeError, match="does not require grad"):
            double(ones(2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Float["b d"], "needs an array type and a shape"),
        (lambda: Float[Tensor, 3], "needs an array type and a shape"),
        (lambda: Float[Tensor, "b", "cuda"], "not a marker"),
        (lambda: Float[Tensor, "b", CPU, CUDA], "contradict"),
        (lambda: Float[3, "b"], "not valid"),
        (lambda: Device("gpu"), "not a device"),
        (lambda: Layout("dense"), "not a layout"),
        (lambda: DTypeVar(torch.float32), "takes a name"),
        (lambda: ss.check(np.ones(1), Float[np.ndarray, "b", CPU]), "is for tensors"),
        (lambda: ss.check([], Annotated[list[Tensor], CPU]), "is for tensors"),
        (lambda: ss.check(ones(1), Annotated[Tensor, DTypeVar]), "takes an argument"),
        (lambda: ss.check(ones(1), "b"), "is a string"),
        (lambda: ss.check(ones(1), Float), "not a type"),
        (lambda: ss.check(ones(1), Float[Tensor, "n+1"]), "'n' is not bound yet"),
        (lambda: ss.check(ones(1), Float[Tensor, "{n}"]), "no argument 'n'"),
    ],
)
def test_malformed_annotations(make, message):
    with pytest.raises(ss.AnnotationError, match=message):
        make()


def test_an_axis_is_never_run_as_code(tmp_path):
    file = tmp_path / "made"
    for axis in (f"open('{file}','w').write('')", f'{{open("{file}","w")}}'):
        with pytest.raises(ss.AnnotationError):
            ss.check(ones(1), jaxtyping.Float[Tensor, axis])
    assert not file.exists()
