import copy
import pickle

import pytest
import torch
from torch import nn

import shapesafe as ss
from shapesafe.params import plain_name, unwrap
from tests.params.models import MLP, Mixed, Tied


def test_flatten_follows_torchs_order_and_holds_the_objects():
    model = nn.Sequential(MLP(), nn.BatchNorm1d(3), Mixed(), Tied())
    params = ss.flatten_parameters(model)
    assert isinstance(params, tuple)
    assert [(name, id(p)) for name, p in params.items()] == [
        (name, id(p)) for name, p in model.named_parameters()
    ]
    assert params["0.head.bias"] is params[3] is model[0].head.bias
    assert params[-1] is model[3].head.bias
    assert len(params[1:3]) == 2


def test_a_tied_weight_appears_once_and_answers_to_both_names():
    params = ss.flatten_parameters(Tied())
    assert params.names == ("embed.weight", "head.bias")
    assert params["head.weight"] is params["embed.weight"]
    assert "head.weight" in params
    assert params[1] in params
    assert "head" not in params


def test_a_shared_module_and_a_reference_to_the_parent_count_once():
    layer = nn.Linear(2, 2)
    model = nn.Sequential(layer, layer)
    layer.parent = model
    params = ss.flatten_parameters(model)
    assert params.names == ("0.weight", "0.bias")
    assert params["1.bias"] is layer.bias


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(KeyError, match=r"did you mean 'head\.weight'"):
        ss.flatten_parameters(MLP())["head.wieght"]


def test_the_tuple_is_immutable_and_cannot_be_repeated():
    params = ss.flatten_parameters(MLP())
    with pytest.raises(TypeError):
        params[0] = params[1]
    with pytest.raises(AttributeError, match="immutable"):
        params.names = ()
    with pytest.raises(TypeError, match="map"):
        2 * params


def test_a_model_without_parameters_has_an_empty_tuple():
    model = nn.ReLU()
    params = ss.flatten_parameters(model)
    assert (len(params), params.names, len(params.signature)) == (0, (), 0)
    assert ss.replace_parameters(model, ss.to_parameter(ss.to_dependent(params))) is model
    assert ss.call_with(model, params, torch.tensor(-1.0)) == 0
    assert len(ss.grad(torch.ones((), requires_grad=True) * 2, params)) == 0


@pytest.mark.parametrize(
    "use",
    [
        ss.flatten_parameters,
        ss.to_dependent,
        lambda model: ss.to_parameter(model.weight),
        lambda model: ss.init_optimizer(ss.Adam(), model),
        lambda model: ss.update_parameters(model, [torch.ones(2, 2), torch.ones(2)]),
    ],
)
def test_uninitialised_lazy_modules_are_refused(use):
    with pytest.raises(ss.ParameterMismatchError, match=r"(?s)lazy.*Run one batch"):
        use(nn.LazyLinear(2))


def test_an_initialised_lazy_module_is_ordinary():
    model = nn.LazyLinear(2)
    model(torch.ones(3))
    assert ss.flatten_parameters(model).signature["weight"].shape == (2, 3)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_tuples_survive_copying(clone):
    model = Mixed()
    for original in (ss.flatten_parameters(model), ss.grad(model(), model)):
        second = clone(original)
        assert type(second) is type(original)
        assert second.signature == original.signature
        assert torch.equal(second["wide"], original["wide"])
    assert second.unused == {"frozen", "counts", "spare"}


def test_names_have_no_prefix_at_any_depth():
    model = nn.Sequential(MLP())
    plain = ss.flatten_parameters(model).signature
    model[0].head = torch.compile(model[0].head, backend="eager")
    wrapped = torch.compile(nn.DataParallel(model), backend="eager")
    assert ss.flatten_parameters(wrapped).signature == plain
    assert unwrap(wrapped) is model
    assert tuple(plain_name(wrapped, key) for key in wrapped.state_dict()) == plain.names


def test_a_users_own_attribute_called_module_keeps_its_name():
    model = nn.ModuleDict({"module": nn.Linear(1, 1)})
    assert ss.flatten_parameters(model).names == ("module.weight", "module.bias")
    assert plain_name(model, "module.bias") == "module.bias"


class TestSignature:
    def test_it_holds_every_part_of_the_type(self):
        entry = ss.flatten_parameters(Mixed()).signature["counts"]
        assert (entry.shape, entry.dtype) == ((3,), torch.int64)
        assert (entry.device.type, entry.requires_grad) == ("cpu", False)
        assert str(entry) == "counts: int64[3] on cpu (frozen)"

    def test_equal_types_are_equal_and_hash_alike(self):
        assert len({ss.flatten_parameters(MLP()).signature for _ in range(2)}) == 1

    @pytest.mark.parametrize(
        ("change", "line"),
        [
            (lambda m: m.head.double(), "head.bias: expected float32[3], got float64[3]"),
            (
                lambda m: m.head.to("meta"),
                "head.bias: expected float32[3] on cpu, got float32[3] on meta",
            ),
            (
                lambda m: m.head.requires_grad_(False),
                "head.bias: expected float32[3] (trainable), got float32[3] (frozen)",
            ),
            (
                lambda m: setattr(m, "head", nn.Linear(6, 5)),
                "head.bias: expected float32[3], got float32[5]",
            ),
            (lambda m: delattr(m, "head"), "head.bias: expected float32[3], but it is missing"),
            (lambda m: setattr(m, "tail", nn.PReLU()), "tail.weight: unexpected float32[1]"),
        ],
    )
    def test_a_diff_names_only_what_differs(self, change, line):
        model = MLP()
        before = ss.flatten_parameters(model).signature
        change(model)
        after = ss.flatten_parameters(model).signature
        assert before != after
        assert line in before.diff(after).splitlines()
        assert "body" not in before.diff(after)
        assert before.diff(before) == ""

    def test_order_counts(self):
        signature = ss.flatten_parameters(MLP()).signature
        assert "order differs" in signature.diff(ss.Signature(signature.entries[::-1]))


class TestMap:
    def test_it_combines_leaf_by_leaf(self):
        first, second = MLP(), MLP().requires_grad_(False)
        total = ss.to_dependent(first).map(torch.add, ss.flatten_parameters(second))
        assert isinstance(total, ss.Dependent)
        assert torch.equal(total["head.bias"], first.head.bias + second.head.bias)

    @pytest.mark.parametrize(
        ("fn", "got"),
        [
            (lambda t: t.sum(), "got float32[]"),
            (lambda t: t.double(), "got float64[6, 4]"),
            (lambda t: t.to("meta"), "got float32[6, 4] on meta"),
            (lambda t: None, "got None"),
        ],
    )
    def test_results_keep_their_types(self, fn, got):
        with pytest.raises(ss.ParameterMismatchError) as caught:
            ss.to_dependent(MLP()).map(fn)
        assert "body.weight: expected float32[6, 4]" in str(caught.value)
        assert got in str(caught.value)
        assert caught.value.code == "parameters"

    def test_another_list_is_refused_before_fn_runs(self):
        calls = []
        with pytest.raises(ss.ParameterMismatchError, match=r"head\.weight"):
            ss.to_dependent(MLP()).map(calls.append, ss.to_dependent(MLP(classes=1)))
        assert not calls

    def test_a_long_diff_is_cut_short(self):
        model = nn.Sequential(*(nn.Linear(1, 1) for _ in range(50)))
        with pytest.raises(ss.ParameterMismatchError, match="and 80 more"):
            ss.to_dependent(model).map(torch.Tensor.double)


def test_the_error_is_a_tensor_type_error_that_survives_pickling():
    error = pickle.loads(pickle.dumps(ss.ParameterMismatchError("message")))
    assert isinstance(error, ss.TensorTypeError)
    assert (str(error), error.code) == ("message", "parameters")


def test_comparing_and_searching_go_by_identity():
    model = MLP()
    params, others = ss.flatten_parameters(model), ss.flatten_parameters(copy.deepcopy(model))
    assert params == ss.flatten_parameters(model) == tuple(model.parameters())
    assert params != others
    assert len({params, others, ss.flatten_parameters(model)}) == 2
    assert params.index(model.head.bias) == params.index("head.bias") == 3
    assert (params.count(model.head.bias), others.count(model.head.bias)) == (1, 0)
    with pytest.raises(ValueError, match="not in the tuple"):
        others.index(model.head.bias)


class Forwarding(nn.DataParallel):
    """The subclass that people write to reach their model's attributes."""


@pytest.mark.parametrize("wrap", [Forwarding, torch.optim.swa_utils.AveragedModel])
def test_set_dims_reaches_a_wrapped_model(wrap):
    @ss.checked
    class Head(nn.Module):
        def __init__(self, classes: ss.Dim):
            super().__init__()

        def forward(self, x: ss.Float[torch.Tensor, "classes"]):
            return x

    model = ss.set_dims(wrap(Head(3)), classes=5)
    assert model.module(torch.ones(5)).shape == (5,)


def test_a_tuple_that_the_first_release_pickled_opens():
    pickled = pickle.dumps(ss.flatten_parameters(nn.Linear(2, 1)), protocol=2)
    old = pickled.replace(b"params.name_table", b"params.roster").replace(b"NameTable", b"Roster")
    assert pickle.loads(old).names == ("weight", "bias")
