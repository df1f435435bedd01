import pytest


def test_hydra(run, tmp_path):
    (tmp_path / "config.yaml").write_text("width: 8\nsteps: 100000\n")
    text = """
        import hydra, torch
        @hydra.main(version_base="1.3", config_path=".", config_name="config")
        def main(config):
            model = torch.nn.Linear(8, 3).cuda()
            for step in range(config.steps):
                model(torch.rand(4, 8).cuda()).sum().backward()
            model(torch.rand(4, config.width).cuda())  # error: shape
        main()
    """
    run("hydra", text, "width=9", "hydra.job.chdir=True")


@pytest.mark.slow
def test_torchvision_weights_are_not_downloaded(run):
    text = """
        import torch, torchvision
        model = torchvision.models.densenet121(weights="DEFAULT").cuda()
        model(torch.rand(2, 1, 224, 224).cuda())  # error: shape
    """
    run("torchvision", text)


@pytest.mark.slow
def test_an_animation_draws_its_last_frame(run):
    text = """
        import matplotlib.animation, matplotlib.pyplot as plt
        def draw(frame):
            plt.plot([1, 2][: 10_000 - frame], [1, 2])  # error: crash
        matplotlib.animation.FuncAnimation(plt.figure(), draw, 10_000).save("a.gif", "pillow")
    """
    run("matplotlib", text)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "lines"),
    [
        ("wandb", "wandb.login(); wandb.init(mode='online'); wandb.log({'loss': loss})"),
        ("mlflow", "mlflow.set_tracking_uri('http://127.0.0.1:9'); mlflow.log_metric('l', loss)"),
    ],
)
def test_trackers_neither_stop_the_run_nor_record_it(run, package, lines):
    loss = "loss = torch.nn.Linear(1, 1)(torch.ones(1)).item()"
    assert run(package, f"import torch, {package}\n{loss}\n{lines}").status == "passed"
