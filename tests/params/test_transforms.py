"""Every transform against central finite differences in float64."""

import copy
import io
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import prune
from torch.nn.utils.parametrizations import weight_norm
from torch.utils.checkpoint import checkpoint

import shapesafe as ss
from tests.params.models import MLP, Tied, snapshot

STEP = 1e-5


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 1)

    def forward(self, x):
        return self.lstm(x)[0]


def partly_frozen():
    model = MLP(2, 2, 2)
    model.body.weight.requires_grad_(False)
    model.spare = nn.Parameter(torch.ones(2))
    return model


CASES = {
    "mlp": lambda: (MLP(2, 3, 2), torch.randn(3, 2)),
    "tied": lambda: (Tied(), torch.tensor([1, 4])),
    "frozen": lambda: (partly_frozen(), torch.randn(3, 2)),
    "batch norm": lambda: (
        nn.Sequential(nn.Conv1d(1, 2, 2), nn.BatchNorm1d(2)),
        torch.randn(2, 1, 3),
    ),
    "weight norm": lambda: (weight_norm(nn.Linear(3, 2)), torch.randn(4, 3)),
    "group norm": lambda: (nn.Sequential(nn.Linear(2, 4), nn.GroupNorm(2, 4)), torch.randn(3, 2)),
    "lstm": lambda: (Recurrent(), torch.randn(3, 1, 2)),
    "attention": lambda: (
        nn.TransformerEncoderLayer(4, 2, 1, activation="gelu", batch_first=True).eval(),
        torch.randn(1, 2, 4),
    ),
}


@pytest.fixture(params=CASES)
def case(request):
    model, x = CASES[request.param]()
    return model.double(), x.double() if x.is_floating_point() else x


def output(model, x):
    return model(x)


def loss(model, x):
    return (model(x) + 0.3).sin().sum()


def direction(model):
    """Random, but along no frozen parameter."""
    return ss.flatten_parameters(model).map(lambda p: torch.randn_like(p) * p.requires_grad)


def slope(fn, model, towards, x):
    def moved(step):
        second = copy.deepcopy(model)
        with torch.no_grad():
            for parameter, change in zip(second.parameters(), towards, strict=True):
                parameter += step * change
        return fn(second, x).detach()

    return (moved(STEP) - moved(-STEP)) / (2 * STEP)


def along(blocks, towards):
    return sum(torch.tensordot(b, t, t.ndim) for b, t in zip(blocks, towards, strict=True))


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-6, rtol=1e-5)


def test_value_and_grad(case):
    model, x = case
    towards = direction(model)
    value, grads = ss.value_and_grad(loss)(model, x)
    close(value, loss(model, x))
    close(along(grads, towards), slope(loss, model, towards, x))
    assert not value.requires_grad
    assert all(parameter.grad is None for parameter in model.parameters())


def test_jvp(case):
    model, x = case
    towards = direction(model)
    value, change = ss.jvp(output, model, towards, x)
    close(value, model(x))
    close(change, slope(output, model, towards, x))


def test_vjp(case):
    model, x = case
    towards = direction(model)
    value, pullback = ss.vjp(output, model, x)
    for _ in range(2):
        cotangent = torch.randn_like(value)
        expected = (cotangent * slope(output, model, towards, x)).sum()
        close(along(pullback(cotangent), towards), expected)


@pytest.mark.parametrize("jacobian", [ss.jacrev, ss.jacfwd])
def test_jacobians(case, jacobian):
    model, x = case
    towards = direction(model)
    blocks = jacobian(output)(model, x)
    assert blocks.names == towards.names
    close(along(blocks, towards), slope(output, model, towards, x))


def test_hessian_and_second_order_grad(case):
    model, x = case
    first, second = direction(model), direction(model)

    def first_slope(model, x, create_graph=False):
        return along(ss.value_and_grad(loss, create_graph=create_graph)(model, x)[1], first)

    expected = slope(first_slope, model, second, x)
    rows = ss.hessian(loss)(model, x)
    close(along([along(row, second) for row in rows], first), expected)
    close(along(ss.grad(first_slope(model, x, True), model), second), expected)
    close(ss.jvp(first_slope, model, second, x)[1], expected)


def first(result):
    return result if isinstance(result, torch.Tensor) else first(result[0])


TRANSFORMS = {
    "value_and_grad": lambda fn, m, x, **options: ss.value_and_grad(fn, **options)(m, x)[::-1],
    "jvp": lambda fn, m, x, **options: ss.jvp(
        fn, m, ss.flatten_parameters(m).map(torch.ones_like), x, **options
    )[1:],
    "vjp": lambda fn, m, x, **options: (
        (result := ss.vjp(fn, m, x, **options))[1](torch.ones_like(result[0])),
        *result[2:],
    ),
    "jacrev": lambda fn, m, x, **options: ss.jacrev(fn, **options)(m, x),
    "jacfwd": lambda fn, m, x, **options: ss.jacfwd(fn, **options)(m, x),
    "hessian": lambda fn, m, x, **options: ss.hessian(fn, **options)(m, x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
class TestEveryTransform:
    def test_at_moves_the_point(self, name):
        model, other, x = MLP(), MLP(), torch.randn(2, 4)
        before = snapshot(model)
        at = ss.flatten_parameters(other).map(torch.Tensor.detach)
        close(
            first(TRANSFORMS[name](loss, model, x, at=at)), first(TRANSFORMS[name](loss, other, x))
        )
        assert snapshot(model) == before

    def test_aux_may_hold_anything(self, name):
        @dataclass
        class Metrics:
            logits: torch.Tensor
            label: str

        model, x = MLP(), torch.randn(2, 4)
        result = TRANSFORMS[name](
            lambda model, x: (loss(model, x), Metrics(model(x), "train")), model, x, has_aux=True
        )
        aux = result[-1][1] if name == "value_and_grad" else result[-1]
        assert aux.label == "train"
        assert not aux.logits.requires_grad
        close(aux.logits, model(x))
        with pytest.raises(TypeError, match=r"must return \(value, aux\)"):
            TRANSFORMS[name](loss, model, x, has_aux=True)

    def test_only_value_and_grad_moves_buffers(self, name):
        model, x = nn.BatchNorm1d(2), torch.randn(4, 2)
        mean = model.running_mean
        TRANSFORMS[name](loss, model, x)
        assert model.running_mean is mean
        assert bool(mean.any()) == bool(model.num_batches_tracked) == (name == "value_and_grad")

    def test_results_are_in_the_graph_only_on_request(self, name):
        model, x = MLP(), torch.randn(2, 4)
        assert not first(TRANSFORMS[name](loss, model, x)).requires_grad
        result = first(TRANSFORMS[name](loss, model, x, create_graph=True))
        assert ss.grad(result.sum(), model)["head.weight"].any()

    def test_it_works_under_no_grad_and_through_compile(self, name):
        model, x = MLP(), torch.randn(2, 4)
        expected = first(TRANSFORMS[name](loss, model, x))
        with torch.no_grad():
            close(first(TRANSFORMS[name](loss, torch.compile(model, backend="eager"), x)), expected)

    def test_a_failure_leaves_the_model_and_torch_as_they_were(self, name):
        model = nn.Sequential(nn.BatchNorm1d(2), Recurrent())
        before = snapshot(model), list(map(id, model.buffers()))
        with pytest.raises(ZeroDivisionError):
            TRANSFORMS[name](lambda model, x: 1 / 0, model, None)
        assert (snapshot(model), list(map(id, model.buffers()))) == before
        assert torch.backends.mkldnn.enabled
        assert torch.backends.mha.get_fastpath_enabled()

    def test_a_frozen_model_is_refused(self, name):
        with pytest.raises(ss.TensorTypeError, match="MLP has no trainable parameters"):
            TRANSFORMS[name](loss, MLP().requires_grad_(False), torch.ones(4))


@pytest.mark.parametrize("name", ["lstm", "attention"])
def test_float32_fast_kernels_do_not_get_in_the_way(name):
    model, x = CASES[name]()
    assert first(ss.hessian(loss)(model, x)).isfinite().all()


def test_frozen_blocks_are_zero_and_have_their_shapes():
    model, x = partly_frozen(), torch.randn(3, 2)
    rows = ss.hessian(loss)(model, x)
    assert (
        rows["body.weight"]["head.bias"].shape
        == rows["head.bias"]["body.weight"].shape
        == (2, 2, 2)
    )
    assert not rows["body.weight"]["body.weight"].any()
    assert ss.jacrev(output)(model, x)["body.weight"].shape == (3, 2, 2, 2)
    value, pullback = ss.vjp(output, model, x)
    assert pullback(value).unused == {"body.weight", "spare"}


def test_structured_outputs():
    def heads(model, x):
        return {"logits": model(x), "hidden": model.body(x)}

    model, x = MLP(), torch.randn(4)
    value, change = ss.jvp(heads, model, ss.flatten_parameters(model).map(torch.ones_like), x)
    close(change["hidden"], (x.sum() + 1).expand(6))
    _, pullback = ss.vjp(heads, model, x)
    grads = pullback({"hidden": torch.ones(6), "logits": torch.zeros_like(value["logits"])})
    assert grads["body.bias"].tolist() == [1] * 6


@pytest.mark.parametrize(
    ("cotangent", "code"),
    [(torch.ones(2), "shape"), (torch.ones(3).double(), "dtype"), (1, "shape")],
)
def test_a_cotangent_of_the_wrong_type_is_refused(cotangent, code):
    _, pullback = ss.vjp(output, MLP(), torch.ones(4))
    with pytest.raises(ss.TensorTypeError, match=r"expected float32\[3\]") as caught:
        pullback(cotangent)
    assert caught.value.code == code


def test_a_module_in_aux_is_handed_on_as_it_is():
    model = MLP()
    (_, aux), _ = ss.value_and_grad(lambda m: (loss(m, torch.ones(4)), [m]), has_aux=True)(model)
    assert aux == [model]


def test_wrong_results_are_explained():
    model, x = MLP(), torch.ones(4)
    with pytest.raises(ss.TensorTypeError, match="pass has_aux=True"):
        ss.value_and_grad(lambda model: (loss(model, x), {}))(model)
    with pytest.raises(ss.TensorTypeError, match="returns one tensor, got tuple"):
        ss.jacrev(lambda model: (model(x), x))(model)
    with pytest.raises(ss.TensorTypeError, match="must be a scalar"):
        ss.hessian(output)(model, x)


@pytest.mark.parametrize("transform", [ss.hessian, ss.jacfwd])
def test_a_matrix_too_large_to_hold_is_refused_at_once(transform):
    with pytest.raises(ValueError, match=r"at most 32,768 .* has 40,200"):
        transform(loss)(nn.Linear(200, 200), torch.ones(200))


def test_dropout_has_one_mask_for_all_directions():
    model, x = nn.Sequential(nn.Linear(2, 8), nn.Dropout()), torch.ones(2)
    blocks, out = ss.jacfwd(lambda model: (model(x),) * 2, has_aux=True)(model)
    close(blocks["0.bias"].diagonal(), 2.0 * (out != 0))


@pytest.mark.parametrize("name", ["value_and_grad", "vjp"])
def test_a_checkpointed_layer_is_recomputed_at_the_same_point(name):
    def saving(model, x):
        return checkpoint(loss, model, x, use_reentrant=False)

    model, other, x = MLP(), MLP(), torch.randn(4)
    found = TRANSFORMS[name](saving, model, x, at=ss.to_dependent(other))
    close(first(found), ss.grad(loss(other, x), other)[0])


def test_vmap_gives_a_gradient_for_each_example():
    def one(model, x, y):
        return F.mse_loss(model(x), y)

    model, x, y = MLP(), torch.randn(5, 4), torch.randn(5, 3)
    _, each = torch.func.vmap(ss.value_and_grad(one), in_dims=(None, 0, 0))(model, x, y)
    close(each["body.weight"][2], ss.grad(one(model, x[2], y[2]), model)["body.weight"])


def test_a_hessian_of_more_rows_than_are_made_at_once_with_dropout():
    model = nn.Sequential(nn.Linear(1, 300), nn.Dropout())

    def squares(model):
        out = model(torch.ones(1))
        return out.square().sum(), out

    rows, out = ss.hessian(squares, has_aux=True)(model)
    close(rows["0.bias"]["0.bias"], torch.diag(8.0 * (out != 0)))


def test_everything_runs_within_a_compiled_function():
    def step(model, x):
        _, grads = ss.value_and_grad(loss)(model, x)
        weights = ss.to_dependent(ss.flatten_parameters(model)).map(torch.sub, grads)
        outer = ss.grad(ss.call_with(model, weights, x).sum(), model)
        ss.update_parameters(model, ss.to_parameter(weights))
        return ss.jvp(output, model, outer, x)[1] + outer["head.bias"]

    model, x = MLP(), torch.randn(4)
    expected = step(copy.deepcopy(model), x)
    close(torch.compile(step, backend="eager")(model, x), expected)


def test_maml_gradient():
    model, x = MLP().double(), torch.randn(3, 4).double()

    def adapted_loss(model, x):
        weights = ss.to_dependent(model)
        for _ in range(2):
            _, grads = ss.value_and_grad(loss, at=weights, create_graph=True)(model, x)
            weights = weights.map(lambda weight, gradient: weight - 0.1 * gradient, grads)
        return ss.call_with(model, weights, x).square().sum()

    towards = direction(model)
    grads = ss.grad(adapted_loss(model, x), model)
    close(along(grads, towards), slope(adapted_loss, model, towards, x))


class Caching(nn.Module):
    """Grows its table on demand, as rotary embeddings do."""

    def __init__(self):
        super().__init__()
        self.layer = prune.l1_unstructured(nn.Linear(2, 1), "weight", 1)
        self.length = 0
        self.register_buffer("table", torch.zeros(0))

    def forward(self, x):
        if len(x) > self.length:
            self.length, self.table = len(x), torch.arange(float(len(x)))
            self.register_buffer("first", self.table[:1])
        return (self.layer(x)[:, 0] + self.table[: len(x)]).square().sum()


@pytest.mark.parametrize("transform", [ss.jacrev, ss.jacfwd, ss.hessian])
def test_a_transform_leaves_a_model_that_runs_and_can_be_saved(transform):
    model, x = Caching(), torch.randn(3, 2)
    keys = list(model.state_dict())
    transform(lambda model: model(x))(model)
    assert list(model.state_dict()) == keys
    torch.save(model, io.BytesIO())
    expected = (model.layer(x)[:, 0] + torch.arange(3)).square().sum()
    torch.testing.assert_close(model(x), expected)
