"""The parameters and buffers of a loss are trained and saved, or clearly refused."""

import re

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import shapesafe as ss


class Tempered(nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature = nn.Parameter(torch.ones(()))

    def forward(self, model, x, y):
        return F.cross_entropy(model(x) / self.temperature, y)


class Normalised(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("running", torch.ones(()))

    def forward(self, model, x, y):
        loss = F.cross_entropy(model(x), y)
        self.running.lerp_(loss.detach() * 3, 0.5)
        return loss / self.running.clone()


def setup():
    torch.manual_seed(0)
    return nn.Linear(4, 3), [(torch.randn(8, 4), torch.randint(3, (8,))) for _ in range(3)]


def plain_loop(loss, epochs):
    model, data = setup()
    optimizer = torch.optim.SGD([*model.parameters(), *loss.parameters()], lr=0.1)
    for batch in data * epochs:
        optimizer.zero_grad()
        loss(model, *batch).backward()
        optimizer.step()
    return model


def test_learnt_temperature_is_trained():
    """A parameter of the loss module is trained, or train refuses and says why."""
    expected, loss = Tempered(), Tempered()
    plain_loop(expected, epochs=2)
    model, data = setup()
    try:
        ss.train(model, ss.SGD(lr=0.1), loss=loss, data=data, epochs=2)
    except Exception as error:
        assert re.search("temperature|parameter", str(error))
        return
    torch.testing.assert_close(loss.temperature, expected.temperature)


def test_state_of_the_loss_is_resumed(tmp_path):
    """A resumed run has the buffers of the loss module, or train refuses and says why."""
    expected = plain_loop(Normalised(), epochs=2)
    try:
        for epochs in (1, 2):
            model, data = setup()
            options = {"data": data, "epochs": epochs, "checkpoint": tmp_path / "run.safetensors"}
            ss.train(model, ss.SGD(lr=0.1), loss=Normalised(), **options)
    except Exception as error:
        assert re.search("running|buffer|state", str(error))
        return
    torch.testing.assert_close(model.weight, expected.weight)


def fit(loss, model=None, **options):
    own, data = setup()
    options = {"epochs": 2, "preflight": False} | options
    return ss.train(model or own, ss.SGD(lr=0.1), loss=loss, data=data, **options)


@pytest.mark.parametrize("wrap", [lambda loss: loss, ss.penalize, lambda loss: loss.forward])
def test_it_is_refused_before_the_first_update_and_the_advice_works(wrap):
    (model, _), loss, expected = setup(), Tempered(), Tempered()
    with pytest.raises(ValueError, match=r"loss\.temperature.*an attribute of the model"):
        fit(wrap(loss), model)
    assert torch.equal(model.weight, setup()[0].weight)
    model.loss = loss
    fit(wrap(loss), model)
    plain_loop(expected, epochs=2)
    torch.testing.assert_close(loss.temperature, expected.temperature)


def test_a_parameter_that_a_function_refers_to_gets_a_warning():
    scale = nn.Parameter(torch.ones(()))
    with pytest.warns(UserWarning, match=r"loss\.scale gets a gradient"):
        fit(lambda model, x, y: F.cross_entropy(model(x) * scale, y))


@pytest.mark.filterwarnings("error")
def test_a_teacher_without_gradients_and_a_callbacks_own_optimizer_are_left_alone(tmp_path):
    class Distilled(Tempered):
        def __init__(self):
            super().__init__()
            self.teacher = nn.Linear(4, 3)

        def forward(self, model, x, y):
            with torch.no_grad():
                labels = self.teacher(x).argmax(1)
            return super().forward(model, x, labels)

    class Step(ss.Callback):
        def __init__(self, parameter):
            self.optimizer = torch.optim.SGD([parameter], lr=0.1)

        def on_batch_end(self, run):
            self.optimizer.step()
            self.optimizer.zero_grad()

    def run(**options):
        torch.manual_seed(1)
        loss = Distilled()
        fit(loss, callbacks=[Step(loss.temperature)], **options)
        return loss.temperature.item()

    run(epochs=1, checkpoint=tmp_path / "run")
    assert run(checkpoint=tmp_path / "run") == run() != 1


def test_the_buffers_of_a_module_that_a_function_refers_to_are_resumed(tmp_path):
    def through_a_closure():
        criterion = Normalised()
        return lambda model, x, y: criterion(model, x, y)

    for epochs in 1, 2:
        run = fit(through_a_closure(), epochs=epochs, checkpoint=tmp_path / "run")
    torch.testing.assert_close(run.model.weight, plain_loop(Normalised(), epochs=2).weight)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.complex64])
def test_float16_autocast_refuses_a_parameter_that_it_cannot_unscale(dtype):
    model, _ = setup()
    model.extra = nn.Parameter(torch.ones(1, dtype=dtype))

    def loss(model, x, y):
        return F.cross_entropy(model(x) * model.extra.abs(), y)

    with pytest.raises(ValueError, match=f"extra, a {str(dtype)[6:]} parameter"):
        fit(loss, model, autocast=torch.float16)
    model.extra.requires_grad_(False)
    assert fit(loss, model, autocast=torch.float16).step == 6
