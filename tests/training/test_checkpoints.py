"""What `save_checkpoint` and `load_checkpoint` carry, and which objects they fit."""

import copy
import os
import random
from collections import Counter, deque

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, load_model
from torch import nn
from torch.optim import lr_scheduler

import shapesafe as ss
from tests.training.models import assert_identical, fit, noisy_model, plain_model, snapshot


class Box:
    def __init__(self, value=None):
        self.value = value

    def state_dict(self):
        return {"value": self.value}

    def load_state_dict(self, state):
        self.value = state["value"]


class Picky(Box):
    def load_state_dict(self, state):
        self.value = state["value"]
        assert self.value != "bad", "not that"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def tied(seed=0):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
    model[1].weight = model[0].weight
    return model


def test_training_goes_on_identically_with_the_saved_options(path):
    first = fit(noisy_model(), ss.AdamW(lr=0.02, betas=(0.8, 0.9)))
    ss.save_checkpoint(path, first.model, first.optimizer)
    model = noisy_model(seed=1)
    state = ss.init_optimizer(ss.AdamW(), model)
    ss.load_checkpoint(path, model, state)
    assert state.options == first.optimizer.options
    for pair in (first.model, first.optimizer), (model, state):
        torch.manual_seed(0)
        fit(*pair)
    assert_identical(model, first.model)


def test_the_weights_open_with_plain_safetensors(path):
    model = noisy_model()
    ss.save_checkpoint(path, model)
    assert_identical(load_file(path), model)
    ss.save_checkpoint(path, tied())
    assert load_file(path).keys() == {"0.weight", "1.bias"}
    load_model(other := tied(seed=1), path)
    assert_identical(other, tied())


def test_matches_by_name_not_by_position(path):
    saved = nn.ParameterDict([("a", torch.randn(2)), ("b", torch.randn(2))])
    model = nn.ParameterDict([("b", torch.randn(2)), ("a", torch.randn(2))])
    old, state = (ss.init_optimizer(ss.Adam(), each) for each in (saved, model))
    ss.run_step(saved, old, (saved["a"] + 2 * saved["b"]).sum())
    ss.save_checkpoint(path, saved, old)
    ss.load_checkpoint(path, model, state)
    assert_identical(model, saved)
    assert_identical(state.state_dict()["state"], old.state_dict()["state"])


def test_sees_through_compile_at_any_depth(path):
    saved, model = noisy_model(), noisy_model(seed=1)
    ss.save_checkpoint(path, torch.compile(saved, backend="eager"))
    wrapped = nn.Sequential(torch.compile(model[0], backend="eager"), *model[1:])
    ss.load_checkpoint(path, wrapped)
    assert_identical(model, saved)


def test_trainable_only_keeps_buffers_and_leaves_frozen_weights_alone(path):
    saved, model = noisy_model(), noisy_model(seed=1)
    saved[0].requires_grad_(False)
    ss.save_checkpoint(path, fit(saved).model, trainable_only=True)
    assert load_file(path).keys() == saved.state_dict().keys() - {"0.weight", "0.bias"}
    ss.load_checkpoint(path, model)
    assert_identical(model[1:], saved[1:])
    assert_identical(model[0], noisy_model(seed=1)[0])


def test_extras(path):
    def make(seed):
        critic, third = plain_model(seed), plain_model(seed)
        optimizer = torch.optim.Adam(third.parameters())
        return third, {
            "critic": critic,
            "critic state": ss.init_optimizer(ss.Adam(), critic),
            "averaged": torch.optim.swa_utils.AveragedModel(critic),
            "torch optimizer": optimizer,
            "scheduler": lr_scheduler.MultiStepLR(optimizer, [1, 5]),
            "scaler": torch.amp.GradScaler("cpu", init_scale=2.0 + seed),
        }

    (third, saved), (_, loaded) = make(0), make(1)
    fit(saved["critic"], saved["critic state"])
    third(torch.ones(4)).backward()
    saved["torch optimizer"].step()
    saved["scheduler"].step()
    ss.save_checkpoint(path, third, extra=saved)
    ss.load_checkpoint(path, third, extra=loaded)
    for name in "critic", "averaged":
        assert_identical(loaded[name], saved[name])
    for name in "critic state", "torch optimizer":
        assert_identical(loaded[name].state_dict()["state"], saved[name].state_dict()["state"])
    for name in "scheduler", "scaler":
        assert loaded[name].state_dict() == saved[name].state_dict()


def round_trip(path, value):
    ss.save_checkpoint(path, nn.Identity(), extra={"box": Box(value)})
    ss.load_checkpoint(path, nn.Identity(), extra={"box": (box := Box())})
    return box.value


PLAIN_VALUES = [
    *(None, True, 2**100, -0.0, 0.1, float("inf"), float("nan"), "é\ud800", b"\0\xff"),
    *((1, [2]), {1: 2, (3, 4): {}}, {"$tensor": "0.weight"}, {1}, Counter("aab"), deque([1], 3)),
    *(torch.bfloat16, torch.device("cuda:1"), np.float32(1.5), np.arange(3, dtype="uint32")),
    random.Random(0).getstate(),
]


def test_plain_values_keep_their_types(path):
    assert repr(round_trip(path, PLAIN_VALUES)) == repr(PLAIN_VALUES)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_awkward_tensors(path):
    base = torch.arange(12.0).view(3, 4)
    tensors = [
        *(base, base, base.T, base[1], base[:1, 1], base[0, 0], base[:0], base[0].expand(2, 4)),
        *(base > 3, base.bfloat16(), base.to(torch.float8_e4m3fn)),
        *((base * 1j).conj(), (base * 1j).cdouble(), base.to_sparse(), base.to_sparse_csr()),
        torch.sparse_coo_tensor([[1, 1]], [1.0, 2.0], [3], check_invariants=True),
    ]
    assert_identical(round_trip(path, tensors), tensors)


def test_what_was_loaded_does_not_depend_on_the_file(path):
    loaded = round_trip(path, torch.ones(5))
    path.write_bytes(bytes(path.stat().st_size))
    assert loaded.tolist() == [1] * 5
    assert loaded.untyped_storage().nbytes() == 20


class Tagged(nn.Linear):
    tag = None

    def get_extra_state(self):
        return self.tag

    def set_extra_state(self, tag):
        if tag == "bad":
            raise ValueError("not that")
        self.tag = tag


def test_a_modules_extra_state_is_carried_and_may_refuse(path):
    saved, model = Tagged(2, 2), Tagged(2, 2)
    saved.tag = {"vocabulary": ["a"]}
    ss.save_checkpoint(path, saved)
    ss.load_checkpoint(path, model)
    assert model.tag == saved.tag
    (other := Tagged(2, 2)).tag = "bad"
    ss.save_checkpoint(path, other)
    with pytest.raises(ss.CheckpointError, match="not that"):
        ss.load_checkpoint(path, model)
    assert torch.equal(model.weight, saved.weight)


def test_a_mismatch_lists_every_parameter(path):
    ss.save_checkpoint(path, nn.Sequential(*(nn.Linear(2, 2) for _ in range(30))))
    model = nn.Sequential(nn.Linear(2, 2), *(nn.Linear(3, 2, bias=False) for _ in range(30)))
    model[0].bias.data = model[0].bias.data.double()
    before = snapshot(model)
    with pytest.raises(ss.CheckpointError) as caught:
        ss.load_checkpoint(path, model)
    lines = str(caught.value).splitlines()[1:-1]
    assert len(lines) == 60
    assert {
        "  0.bias: saved as float32[2], but is float64[2] here",
        "  29.weight: saved as float32[2, 2], but is float32[2, 3] here",
        "  29.bias: saved as float32[2], but is not here",
        "  30.weight: is float32[2, 3] here, but is not in the checkpoint",
    } <= set(lines)
    assert isinstance(caught.value, ss.ParameterMismatchError)
    assert_identical(model, before)


def test_two_weights_do_not_fit_one_tied_one(path):
    ss.save_checkpoint(path, nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5)))
    with pytest.raises(ss.CheckpointError, match=r"1\.weight: is tied to 0\.weight here"):
        ss.load_checkpoint(path, tied())


def test_a_meta_model_is_refused_both_ways(path):
    with pytest.raises(ss.CheckpointError, match="meta device"):
        ss.save_checkpoint(path, plain_model().to("meta"))
    ss.save_checkpoint(path, plain_model())
    with pytest.raises(ss.CheckpointError, match="to_empty"):
        ss.load_checkpoint(path, plain_model().to("meta"))


@pytest.mark.parametrize(
    ("options", "groups", "extra", "message"),
    [
        (ss.SGD(), None, {}, "optimizer: saved as Adam, but is SGD"),
        (ss.Adam(), [ss.Group("0.*", lr=1)], {}, "1 groups, not 2"),
        (ss.Adam(), None, {"ema": Box()}, r"extra\['ema'\]: not in the checkpoint"),
        (ss.Adam(), None, {"picky": nn.Identity()}, "saved from another object"),
        (ss.Adam(), None, {"picky": Picky()}, r"extra\['picky'\] refused its state.*not that"),
        (
            ss.Adam(),
            None,
            {"torch": torch.optim.Adam(plain_model(hidden=3).parameters())},
            r"parameter 0: saved for float32\[8, 4\], but is float32\[3, 4\]",
        ),
    ],
)
def test_one_misfit_keeps_everything_from_loading(path, options, groups, extra, message):
    run = fit(optimizer=ss.Adam())
    saved = {
        "box": Box(1),
        "picky": Picky("bad"),
        "torch": torch.optim.Adam(run.model.parameters()),
    }
    ss.save_checkpoint(path, run.model, run.optimizer, saved)
    model, extra = plain_model(seed=1), {"box": Box(2)} | extra
    state = ss.init_optimizer(options, model, groups)
    before = copy.deepcopy([holder.state_dict() for holder in (state, *extra.values())])
    with pytest.raises(ss.CheckpointError, match=message):
        ss.load_checkpoint(path, model, state, extra)
    assert_identical(model, plain_model(seed=1))
    assert [holder.state_dict() for holder in (state, *extra.values())] == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"extra": {"box": Box([print])}}, "cannot save extra/box/state/value/0, which is of type"),
        ({"extra": {"epoch": 3}}, "must have state_dict and load_state_dict"),
        ({"state": ss.init_optimizer(ss.Adam(), plain_model())}, "made for another model"),
    ],
)
def test_what_cannot_be_saved_leaves_no_file(path, arguments, message):
    with pytest.raises((TypeError, ss.CheckpointError), match=message):
        ss.save_checkpoint(path, plain_model(), **arguments)
    assert not list(path.parent.iterdir())


@pytest.mark.gpu
def test_follows_the_models_device(path):
    run = fit(optimizer=ss.Adam())
    ss.save_checkpoint(path, run.model, run.optimizer)
    model = plain_model(seed=1).cuda()
    ss.load_checkpoint(path, model, state := ss.init_optimizer(ss.Adam(), model))
    assert state.state_dict()["state"]["0.bias"]["exp_avg"].is_cuda
    assert_identical(model.cpu(), run.model)


def test_a_module_may_resize_its_buffers_as_it_loads(tmp_path):
    saved, loaded = (torch.ao.quantization.PerChannelMinMaxObserver() for _ in range(2))
    saved(torch.arange(6.0).view(3, 2))
    ss.save_checkpoint(tmp_path / "file", saved)
    ss.load_checkpoint(tmp_path / "file", loaded)
    assert loaded.max_val.tolist() == [1, 3, 5]


def test_a_module_that_does_not_resize_after_all_is_left_as_it_was(tmp_path):
    class Table(nn.Linear):
        def __init__(self, size):
            super().__init__(2, 2)
            self.register_buffer("table", torch.zeros(size))

        def _load_from_state_dict(self, *args):
            super()._load_from_state_dict(*args)

    ss.save_checkpoint(tmp_path / "file", Table(3))
    model = Table(4)
    weight = model.weight.clone()
    with pytest.raises(ss.CheckpointError, match="size mismatch for table"):
        ss.load_checkpoint(tmp_path / "file", model)
    assert torch.equal(model.weight, weight)


def test_what_safetensors_cannot_name_is_kept(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.safetensors")
    model = nn.Module()
    model.register_buffer("__metadata__", torch.ones(2))
    ss.save_checkpoint(path, model)
    model.__metadata__.zero_()
    ss.load_checkpoint(path, model)
    assert model.__metadata__.tolist() == [1, 1]
    assert round_trip(path, {"\udce9": np.array([1, 2], ">i4")})["\udce9"].tolist() == [1, 2]


@pytest.mark.parametrize("dtype", [torch.int4, torch.bits8])
def test_a_dtype_that_safetensors_lacks_is_named(path, dtype):
    with pytest.raises(ss.CheckpointError, match=r"box/state/value: safetensors has no \w+[48]"):
        round_trip(path, torch.empty(2, dtype=dtype))
