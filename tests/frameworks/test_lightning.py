import pytest

HEAD = """
import lightning as L, torch, torchmetrics
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
def loader(count):
    return DataLoader(TensorDataset(torch.rand(count, 8), torch.arange(count) % 3), batch_size=16)
"""


def test_trainer(run):
    report = run(
        "lightning",
        HEAD
        + """
class Net(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.kept = nn.Linear(8, 3), []
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)
    def training_step(self, batch):
        return nn.functional.cross_entropy(self.layer(batch[0]), batch[1])
    def validation_step(self, batch):
        self.kept.append(self.layer(batch[0]))
        self.log("score", self.accuracy(self.kept[-1], batch[1]))
    def on_validation_epoch_end(self):
        torch.cat(self.kept).view(32 if self.trainer.sanity_checking else 500, 3)
        self.kept.clear()
        if self.current_epoch == 150:
            self.layer(torch.zeros(1, 8))  # error: device
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
stop = L.pytorch.callbacks.EarlyStopping("score")
trainer = L.Trainer(max_epochs=200, precision="16-mixed", callbacks=[stop])
trainer.fit(Net(), loader(5000), loader(500))
""",
    )
    assert report.steps_run < 100 < 40_000 < report.steps_skipped


@pytest.mark.slow
def test_fabric_and_tensorboard(run):
    run(
        "lightning tensorboard",
        HEAD
        + """
fabric = L.Fabric(precision="bf16-mixed", loggers=L.fabric.loggers.TensorBoardLogger("logs"))
model = nn.Linear(8, 3)
model, optimizer = fabric.setup(model, torch.optim.Adam(model.parameters()))
for epoch in range(100):
    for x, y in fabric.setup_dataloaders(loader(5000)):
        fabric.backward(loss := nn.functional.cross_entropy(model(x), y))
        optimizer.step()
        fabric.log("loss", loss)
fabric.logger.experiment.add_graph(model, x)
fabric.logger.experiment.add_histogram("weight", model.weight)
fabric.save("last.ckpt", {"model": model})
fabric.load("last.ckpt", {"model": nn.Linear(8, 4)})  # error: parameters
""",
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "finding"), [({"gpus": 2}, "  # warning: inconclusive"), ({"ranks": 2}, "")]
)
def test_several_gpus_need_ranks(run, options, finding):
    text = f"""
class Net(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 3)
    def training_step(self, batch):
        return self.layer(batch[0]).sum()
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
L.Trainer(max_epochs=2, devices=2).fit(Net(), loader(100)){finding}
"""
    report = run("lightning", HEAD + text, **options)
    assert all("--ranks 2" in each.message for each in report.findings)


@pytest.mark.slow
def test_a_misspelt_monitor_is_an_error(run):
    text = """
class Net(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 3)
    def training_step(self, batch):
        self.log("train/loss", loss := self.layer(batch[0]).sum())
        return loss
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
stop = L.pytorch.callbacks.EarlyStopping("train_loss")
L.Trainer(max_epochs=9, callbacks=[stop]).fit(Net(), loader(50_000))  # error: crash
"""
    run("lightning", HEAD + text)
