import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import shapesafe as ss
from tests.params.models import MLP, Mixed, Tied


def test_gradients_are_autograds_and_leave_dot_grad_alone():
    model = Mixed()
    grads = ss.grad(model(), ss.flatten_parameters(model))
    assert isinstance(grads, ss.Gradients)
    assert all(parameter.grad is None for parameter in model.parameters())
    model().backward()
    for name, parameter in model.named_parameters():
        expected = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        torch.testing.assert_close(grads[name], expected)
        assert not grads[name].requires_grad


def test_frozen_and_unused_parameters_take_no_memory():
    model = Mixed()
    grads = ss.grad(model(), model)
    assert grads.unused == {"frozen", "counts", "spare"}
    assert grads["spare"].untyped_storage().nbytes() == 4


def test_a_tied_weight_gets_the_sum_of_its_uses():
    model, tokens = Tied(), torch.arange(5)
    grads = ss.grad(model(tokens).square().sum(), model)
    model(tokens).square().sum().backward()
    assert torch.equal(grads["head.weight"], model.embed.weight.grad)


def test_create_graph_keeps_the_whole_signature():
    model = Mixed()
    params = ss.flatten_parameters(model)
    assert ss.grad(model(), params, create_graph=True).signature == params.signature


def test_derivatives_of_any_order():
    x = torch.tensor(2.0, requires_grad=True)
    value, found = x * x * x + x, []
    for _ in range(3):
        value = ss.grad(value, x, create_graph=True)
        found.append(value.item())
    assert found == [13, 12, 6]


def test_a_constant_gradient_has_derivative_zero():
    x = torch.tensor(2.0, requires_grad=True)
    assert ss.grad(ss.grad(3 * x, x, create_graph=True), x) == 0


def test_retain_graph_allows_a_second_pass():
    model = MLP()
    loss = model(torch.ones(4)).sum()
    first = ss.grad(loss, model, retain_graph=True)
    assert all(map(torch.equal, first, ss.grad(loss, model)))


def test_several_models_and_iterators():
    first, second = nn.Linear(2, 2), nn.Linear(2, 1)
    loss = second(first(torch.ones(2))).sum()
    grads = ss.grad(loss, {"first": first, "second": second.weight}, retain_graph=True)
    assert grads["first"].names == ("weight", "bias")
    assert ss.grad(loss, second.parameters())[1].tolist() == [1]


def test_sparse_gradients_stay_sparse():
    model = nn.Embedding(9, 2, sparse=True)
    assert ss.grad(model(torch.tensor([1])).sum(), model)["weight"].is_sparse


def test_map_keeps_track_of_unused_parameters():
    model = Mixed()
    del model.counts
    model.counts = 0
    grads = ss.grad(model(), model)
    other = ss.grad(model.spare.sum(), model)
    assert grads.map(lambda g: g / 2).unused == {"frozen", "spare"}
    assert grads.map(torch.add, other).unused == {"frozen"}
    assert grads.map(lambda g: g + 1).unused == set()


@pytest.mark.parametrize(
    "use",
    [
        ss.grad,
        lambda loss, model: ss.value_and_grad(lambda _: loss)(model),
        lambda loss, model: ss.run_step(model, ss.init_optimizer(ss.Adam(), model), loss),
    ],
)
@pytest.mark.parametrize(
    ("spoil", "code", "message"),
    [
        (lambda out: out, "shape", r"must be a scalar, got float32\[3\]. Reduce it"),
        (lambda out: out.sum().detach(), "grad", "not in the autograd graph"),
        (lambda out: out.argmax(), "dtype", r"got int64\[\]"),
        (lambda out: out.sum() * 1j, "dtype", "must be a real"),
        (lambda out: MLP()(torch.ones(4)).sum(), "grad", "reaches none of"),
    ],
)
def test_a_bad_loss_is_refused(use, spoil, code, message):
    model = MLP()
    with pytest.raises(ss.TensorTypeError, match=message) as caught:
        use(spoil(model(torch.ones(4))), model)
    assert caught.value.code == code


def test_the_message_knows_about_item_no_grad_and_frozen_models():
    model = MLP()
    with pytest.raises(ss.TensorTypeError, match=r"without \.item\(\)"):
        ss.grad(1.5, model)
    with torch.no_grad(), pytest.raises(ss.TensorTypeError, match="Autograd is off here"):
        ss.grad(model(torch.ones(4)).sum(), model)
    with pytest.raises(ss.TensorTypeError, match="all frozen or detached"):
        ss.grad(model(torch.ones(4)).sum(), MLP().requires_grad_(False))


@pytest.mark.parametrize("power", [1, 2], ids=["expanded", "shared"])
def test_scaling_gradients_in_place_scales_each_once(power):
    model = nn.ParameterList([torch.ones(2), torch.ones(2)])
    total = model[0] + model[1]
    grads = ss.grad((total if power == 1 else total**2).sum(), model)
    expected = [gradient / 2 for gradient in grads]
    torch.testing.assert_close([gradient.div_(2) for gradient in grads], expected)


def test_a_pullback_does_not_hand_back_the_cotangent_itself():
    model = nn.ParameterList([torch.ones(2), torch.ones(2)])
    _, pullback = ss.vjp(lambda model: model[0] + model[1], model)
    cotangent = torch.ones(2)
    grads = [gradient.mul_(3) for gradient in pullback(cotangent)]
    assert [t.tolist() for t in (*grads, cotangent)] == [[3, 3], [3, 3], [1, 1]]


def test_grad_takes_a_dicts_values_but_not_its_names():
    model = MLP()
    named, loss = dict(model.named_parameters()), model(torch.ones(4)).sum()
    with pytest.raises(TypeError, match="not names"):
        ss.grad(loss, list(named))
    assert ss.grad(loss, named.values())[3].tolist() == [1, 1, 1]


def test_a_bad_loss_is_told_its_cause():
    model, x = MLP(), torch.ones(4)
    with torch.inference_mode(), pytest.raises(ss.TensorTypeError, match="Autograd is off"):
        ss.value_and_grad(lambda model: model(x).sum())(model)
    with pytest.raises(ss.TensorTypeError, match="give only the loss"):
        ss.grad((model(x).sum(), {}), model)


def test_a_layer_hidden_by_reentrant_checkpointing_does_not_read_as_zeros():
    model, x = MLP(), torch.ones(4, requires_grad=True)

    def loss(model):
        return model.head(checkpoint(model.body, x, use_reentrant=True)).sum()

    for differentiate in (
        lambda: ss.grad(loss(model), model),
        lambda: ss.value_and_grad(loss)(model),
        lambda: ss.vjp(loss, model)[1](torch.ones(())),
    ):
        with pytest.raises(ss.TensorTypeError, match="use_reentrant=False"):
            differentiate()
    assert ss.grad(loss(model), model.head)["bias"].tolist() == [1, 1, 1]
