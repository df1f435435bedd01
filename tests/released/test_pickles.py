"""What users pickled with the release opens, and works. Run as a module, it writes the fixture."""

import pickle
from pathlib import Path

import torch
from torch import nn

import shapesafe as ss

FIXTURE = Path(__file__).with_name("objects.pickle")
ROWS = torch.arange(6.0).view(3, 2)


def loss(model, x):
    return model(x).square().mean()


def objects():
    model = nn.Linear(2, 2)
    for parameter in model.parameters():
        nn.init.constant_(parameter, 0.5)
    parameters, state = ss.flatten_parameters(model), ss.init_optimizer(ss.AdamW(), model)
    ss.run_step(model, state, loss(model, ROWS))
    return {
        "model": model,
        "state": state,
        "gradients": ss.grad(loss(model, ROWS), parameters),
        "report": ss.preflight(model, ROWS),
        "stopping": ss.EarlyStopping("loss", patience=1),
        "schedule": ss.schedules.cosine(10),
    }


def go_on(saved):
    model, state = saved["model"], saved["state"]
    ss.apply_gradients(model, state, saved["gradients"].map(lambda gradient: 2 * gradient))
    options = {"schedule": saved["schedule"], "callbacks": [saved["stopping"]]}
    ss.train(model, state, loss=loss, data=[ROWS], epochs=3, progress=False, **options)
    return model.weight


def test_the_releases_objects_behave_as_new_ones():
    old, new = pickle.loads(FIXTURE.read_bytes()), objects()
    assert str(old["report"]) == str(new["report"])
    torch.testing.assert_close(go_on(old), go_on(new))


if __name__ == "__main__":
    FIXTURE.write_bytes(pickle.dumps(objects()))
