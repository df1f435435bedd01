"""The cases in which torch's fused kernels, used as they are, go wrong."""

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode

import shapesafe as ss
from tests.optim.reference import FIRST_ORDER, Pair, assert_same_weights, kind, loss, plain_step
from tests.params.models import MLP, snapshot

FUSED = [ss.SGD(lr=0.1, momentum=0.9), ss.Adam(0.01, amsgrad=True), ss.AdamW(0.01), ss.Adagrad()]
each_fused = pytest.mark.parametrize("options", FUSED, ids=kind)


def is_fused(state):
    return state.torch_optimizer.param_groups[0]["fused"] is True


def holding(tensor):
    return nn.ParameterDict({"weight": nn.Parameter(tensor)})


def uneven(model):
    """A different gradient for each element, so that any mix-up of places shows."""
    weights = torch.linspace(-1, 2, model.weight.numel()).view(model.weight.shape)
    return (model.weight * weights.to(model.weight.dtype)).sum()


def convolve(model):
    x = torch.linspace(-1, 1, 96).view(2, 3, 4, 4).sin()
    return model(x.contiguous(memory_format=torch.channels_last)).square().mean()


@each_fused
def test_dense_float32_is_fused(options):
    model = MLP()
    state = ss.init_optimizer(options, model)
    with torch.profiler.profile() as profile:
        ss.run_step(model, state, loss)
    assert f"aten::_fused_{kind(options).lower()}_" in {event.name for event in profile.events()}


@each_fused
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision_is_not(options, dtype):
    pair = Pair(options, holding(torch.ones(64, dtype=dtype) / 4))
    pair.step(lambda model: model.weight.sum())
    assert (pair.ours.weight != 0.25).all()
    assert not is_fused(pair.state)


@each_fused
@pytest.mark.parametrize("way", ["apply_gradients", "dot grad"])
def test_a_gradient_laid_out_unlike_its_parameter(options, way):
    def contract(model):
        return (
            torch.einsum("bi,oi->bo", torch.arange(24.0).view(3, 8).sin(), model.weight).cos().sum()
        )

    pair = Pair(options, holding(torch.randn(6, 8)))
    for _ in range(2):
        grads = ss.grad(contract(pair.ours), pair.ours)
        assert grads[0].stride() != pair.ours.weight.stride()
        if way == "apply_gradients":
            ss.apply_gradients(pair.ours, pair.state, grads)
        else:
            pair.ours.weight.grad = grads[0]
            pair.state.torch_optimizer.step()
        plain_step(pair.theirs, pair.optimizer, contract)
    assert is_fused(pair.state)
    assert_same_weights(pair.ours, pair.theirs)


@each_fused
def test_an_expanded_gradient(options):
    pair = Pair(options, holding(torch.randn(6, 8)))
    pair.ours.weight.grad = ss.grad(pair.ours.weight.sum(), pair.ours.weight)
    pair.state.step()
    plain_step(pair.theirs, pair.optimizer, lambda model: model.weight.sum())
    assert_same_weights(pair.ours, pair.theirs)


@each_fused
def test_channels_last_inputs_with_functional_gradients(options):
    pair = Pair(options, nn.Conv2d(3, 4, 2))
    ss.apply_gradients(pair.ours, pair.state, ss.grad(convolve(pair.ours), pair.ours))
    plain_step(pair.theirs, pair.optimizer, convolve)
    assert_same_weights(pair.ours, pair.theirs)


@each_fused
def test_turning_channels_last_when_the_moments_exist(options):
    pair = Pair(options, nn.Conv2d(3, 4, 2))
    pair.step(convolve)
    pair.change(lambda model: model.to(memory_format=torch.channels_last))
    pair.step(convolve, times=2)
    assert is_fused(pair.state)


def test_lbfgs_on_channels_last():
    model = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
    before = convolve(model)
    ss.run_step(model, ss.init_optimizer(ss.LBFGS(), model), convolve)
    assert convolve(model) < before / 10


@each_fused
@pytest.mark.parametrize(("view", "fused"), [(lambda t: t[:, ::2], False), (torch.t, True)])
def test_strided_parameters(options, view, fused):
    storage = torch.randn(6, 8)
    gaps = storage[:, 1::2].clone()
    pair = Pair(options, holding(view(storage)))
    pair.step(uneven, times=3)
    assert is_fused(pair.state) == fused
    assert torch.equal(storage[:, 1::2], gaps) != fused


@pytest.mark.parametrize("options", FIRST_ORDER, ids=kind)
@pytest.mark.parametrize("adopted", [False, True])
def test_a_backward_pass_through_stale_weights_fails(options, adopted):
    model = MLP()
    state = ss.init_optimizer(options, model)
    if adopted:
        state = ss.adopt(torch.optim.Adam(model.parameters(), fused=True), model)
    stale = loss(model)
    ss.run_step(model, state, loss)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


@each_fused
def test_a_first_gradient_that_comes_late(options):
    pair = Pair(options, MLP())
    pair.step(lambda model: model.head(torch.ones(6)).square().sum() / 10)
    pair.step(times=2)
    assert is_fused(pair.state)


@pytest.mark.parametrize(
    "options", [ss.SGD(0.1), ss.SGD(0.1, momentum=0.9), ss.Adagrad()], ids=kind
)
@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_sparse_gradients_and_then_dense_ones(options):
    pair = Pair(options, nn.Embedding(5, 3, sparse=True))
    pair.step(uneven)
    pair.step(lambda model: model(torch.tensor([1, 1, 3])).square().sum(), times=2)
    assert not is_fused(pair.state)
    pair.step(uneven)


@pytest.mark.parametrize(
    "options",
    [ss.Adam(), ss.RMSprop(), ss.SGD(weight_decay=1), ss.Adagrad(weight_decay=1)],
    ids=kind,
)
def test_an_unsupported_sparse_gradient_is_refused_before_any_update(options):
    model = nn.ModuleDict({"head": nn.Linear(3, 1), "embed": nn.Embedding(5, 3, sparse=True)})
    state = ss.init_optimizer(options, model, [ss.Group("head.*")])
    model.head(model.embed(torch.tensor(1))).sum().backward()
    before = snapshot(model)
    with pytest.raises(ss.TensorTypeError, match=r"embed\.weight has a sparse gradient"):
        state.step()
    assert snapshot(model) == before


@each_fused
def test_float32_parameters_under_a_float64_default(options):
    model = holding(torch.randn(6, 8))
    torch.set_default_dtype(torch.float64)
    try:
        Pair(options, model).step(uneven, times=3)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_scheduler_may_set_the_momentum_later():
    pair = Pair(ss.SGD(lr=0.1), MLP())
    pair.step()
    for optimizer in (pair.state.torch_optimizer, pair.optimizer):
        optimizer.param_groups[0]["momentum"] = 0.9
    pair.step(times=2)


@pytest.mark.parametrize("options", FIRST_ORDER, ids=kind)
def test_fake_tensors_take_the_same_path(options):
    with FakeTensorMode():
        model = MLP()
        state = ss.init_optimizer(options, model)
        ss.run_step(model, state, loss)
    assert len(state.torch_optimizer.state) == 4
    assert state.torch_optimizer.param_groups[0].get("fused", True)


@each_fused
@pytest.mark.gpu
def test_cuda(options):
    Pair(options, MLP().cuda()).step(lambda model: model(torch.ones(4).cuda()).sum(), times=3)
