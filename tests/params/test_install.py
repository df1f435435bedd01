import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import shapesafe as ss
from tests.params.models import MLP, Mixed, Tied, snapshot


def test_replace_installs_the_objects_and_keeps_ties():
    model, new = Tied(), ss.flatten_parameters(Tied())
    assert ss.replace_parameters(model, new) is model
    assert model.embed.weight is model.head.weight is new[0]
    assert model.head.bias is new[1]


def test_replace_reaches_a_recurrent_layers_cached_weights():
    model, other, x = nn.LSTM(2, 3), nn.LSTM(2, 3), torch.randn(4, 2)
    ss.replace_parameters(model, ss.flatten_parameters(other))
    assert torch.equal(model(x)[0], other(x)[0])


def test_replace_wants_separate_parameters_of_the_exact_type():
    model = MLP(3, 3, 3)
    before, params = snapshot(model), ss.to_parameter(model)
    with pytest.raises(ss.ParameterMismatchError, match=r"(?s)plain tensor.*to_parameter"):
        ss.replace_parameters(model, ss.to_dependent(params))
    with pytest.raises(ss.ParameterMismatchError, match=r"head\.bias is the same object as body"):
        ss.replace_parameters(model, (*params[:3], params[1]))
    with pytest.raises(ss.ParameterMismatchError, match=r"\(trainable\), got .* \(frozen\)"):
        ss.replace_parameters(model, ss.flatten_parameters(MLP(3, 3, 3).requires_grad_(False)))
    assert snapshot(model) == before


def test_update_copies_values_and_keeps_objects():
    model, other = Mixed(), Mixed().requires_grad_(False)
    params = ss.flatten_parameters(model)
    signature = params.signature
    assert ss.update_parameters(model, ss.flatten_parameters(other)) is model
    assert list(map(id, model.parameters())) == list(map(id, params))
    assert all(map(torch.equal, model.parameters(), other.parameters()))
    assert params.signature == signature


def test_update_takes_a_state_dict_with_both_names_of_a_tie():
    model, other = Tied(), Tied()
    ss.update_parameters(model, other.state_dict())
    assert torch.equal(model.head.weight, other.embed.weight)
    untied = other.state_dict() | {"head.weight": torch.zeros(5, 4)}
    with pytest.raises(ss.ParameterMismatchError, match=r"ties it to embed\.weight"):
        ss.update_parameters(model, untied)


def test_update_reads_the_models_own_tensors_before_it_writes():
    model = MLP(3, 3, 3)
    old = copy.deepcopy(model)
    ss.update_parameters(
        model, [model.head.weight.T, model.head.bias, model.body.weight, model.body.bias]
    )
    assert torch.equal(model.body.weight, old.head.weight.T)
    assert torch.equal(model.head.weight, old.body.weight)


@pytest.mark.gpu
def test_update_crosses_devices():
    average, model = MLP(), MLP().cuda()
    ss.update_parameters(average, ss.flatten_parameters(model))
    assert torch.equal(average.head.bias, model.head.bias.cpu())


def renamed():
    return ss.flatten_parameters(nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 3)))


@pytest.mark.parametrize(
    "use",
    [
        ss.replace_parameters,
        ss.update_parameters,
        lambda model, tensors: ss.call_with(model, tensors, torch.ones(4)),
        lambda model, tensors: ss.apply_gradients(
            model, ss.init_optimizer(ss.SGD(), model), tensors
        ),
        lambda model, tensors: ss.jvp(lambda model: model(torch.ones(4)), model, tensors),
        lambda model, tensors: ss.value_and_grad(lambda m: m(torch.ones(4)).sum(), at=tensors)(
            model
        ),
    ],
)
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p: p[:3], r"expected 4 tensors \(body.weight, .*\), got 3"),
        (lambda p: (*p, p[0]), "expected 4 tensors .* got 5"),
        (lambda p: (*p[:3], nn.Parameter(torch.ones(1))), r"head.bias: .*got float32\[1\]"),
        (lambda p: (*p[:3], nn.Parameter(p[3].double())), r"head.bias: .*got float64\[3\]"),
        (lambda p: (*p[:3], nn.Parameter(p[3].to("meta"))), "head.bias: .* on meta"),
        (lambda p: dict(list(p.items())[:3]), "head.bias: .* it is missing"),
        (lambda p: dict(p.items()) | {"tail": p[0]}, "tail: the model has no such parameter"),
        (lambda p: renamed(), "0.weight: the model has no such parameter"),
    ],
)
def test_a_wrong_tuple_is_refused_and_changes_nothing(use, spoil, message):
    model = MLP()
    before = snapshot(model)
    with pytest.raises(ss.ParameterMismatchError, match=message):
        use(model, spoil(ss.flatten_parameters(MLP())))
    assert snapshot(model) == before


class TestCallWith:
    def test_it_gives_the_other_models_output_and_gradients(self):
        model, other, tokens = Tied(), Tied(), torch.arange(5)
        before = snapshot(model)
        out = ss.call_with(model, ss.to_dependent(other), tokens=tokens)
        assert torch.equal(out, other(tokens))
        (expected,) = torch.autograd.grad(other(tokens).sum(), other.embed.weight)
        out.sum().backward()
        torch.testing.assert_close(other.embed.weight.grad, expected)
        assert snapshot(model) == before

    def test_buffers_behave_as_in_any_call(self):
        model, x = nn.BatchNorm1d(2), torch.randn(8, 2)
        second = copy.deepcopy(model)
        ss.call_with(model, ss.to_dependent(model), x)
        second(x)
        torch.testing.assert_close(model.state_dict(), second.state_dict())

    def test_the_parameters_come_back_after_an_error(self):
        model = MLP()
        before = snapshot(model)
        with pytest.raises(RuntimeError, match="shapes"):
            ss.call_with(model, ss.to_dependent(MLP()), torch.ones(9))
        assert snapshot(model) == before

    def test_a_recurrent_layer_uses_the_tensors_and_then_forgets_them(self):
        model, other, x = nn.GRU(2, 3), nn.GRU(2, 3), torch.randn(4, 2)
        own = model(x)[0]
        assert torch.equal(ss.call_with(model, ss.to_dependent(other), x)[0], other(x)[0])
        assert torch.equal(copy.deepcopy(model)(x)[0], own)

    def test_keywords_may_be_called_model_or_tensors(self):
        class Echo(nn.Module):
            def forward(self, model, tensors):
                return model, tensors

        assert ss.call_with(Echo(), (), model=1, tensors=2) == (1, 2)

    def test_a_compiled_model_has_second_derivatives(self):
        model, x = MLP(), torch.randn(4)

        def meta_gradient(wrapped):
            weights = ss.to_dependent(wrapped)
            inner = ss.grad(ss.call_with(wrapped, weights, x).sum(), weights, create_graph=True)
            return ss.grad(ss.call_with(wrapped, weights.map(torch.sub, inner), x).sum(), wrapped)

        compiled = torch.compile(model, backend="aot_eager")
        torch.testing.assert_close(list(meta_gradient(compiled)), list(meta_gradient(model)))

    @pytest.mark.parametrize("reentrant", [False, True])
    def test_a_layer_that_would_be_recomputed_on_other_weights_is_refused(self, reentrant):
        class Saving(MLP):
            def forward(self, x):
                return checkpoint(super().forward, x, use_reentrant=reentrant)

        model, other, x = Saving(), MLP(), torch.ones(4, requires_grad=True)
        with pytest.raises(ss.TensorTypeError, match=r"body\.weight is used under activation"):
            ss.call_with(model, ss.to_dependent(other), x)
        with torch.no_grad():
            assert torch.equal(ss.call_with(model, ss.to_dependent(other), x), other(x))
        assert torch.equal(ss.call_with(model, ss.to_dependent(model), x), model(x))

    def test_a_checkpoint_around_the_whole_call_is_right(self):
        model, other, x = MLP(), MLP(), torch.ones(4)
        out = checkpoint(ss.call_with, model, ss.to_dependent(other), x, use_reentrant=False)
        torch.testing.assert_close(ss.grad(out.sum(), other), ss.grad(other(x).sum(), other))

    def test_a_meta_model_runs_on_real_tensors(self):
        other, x = MLP(), torch.randn(4)
        assert torch.equal(ss.call_with(MLP().to("meta"), ss.to_dependent(other), x), other(x))


def test_common_slips_come_with_advice():
    model = nn.BatchNorm1d(2)
    params = ss.flatten_parameters(model)
    with pytest.raises(ss.ParameterMismatchError, match=r"a\.map\(torch\.add, b\)"):
        ss.update_parameters(model, params + params)
    with pytest.raises(ss.ParameterMismatchError, match="leave out buffers"):
        ss.update_parameters(model, model.state_dict())
    with pytest.raises(ss.TensorTypeError, match=r'output\["loss"\]'):
        ss.value_and_grad(lambda model: {"loss": model.weight.sum()})(model)
