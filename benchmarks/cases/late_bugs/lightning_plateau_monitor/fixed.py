import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset, random_split
import lightning as L


class Bandgap(L.LightningModule):
    def __init__(self, lr=1e-3):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Linear(12, 32), nn.SiLU(), nn.Linear(32, 1))

    def training_step(self, batch, batch_idx):
        loss = F.l1_loss(self.net(batch[0]), batch[1])
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val/loss", F.l1_loss(self.net(batch[0]), batch[1]), prog_bar=True)

    def configure_optimizers(self):
        opt = torch.optim.Adam(self.parameters(), self.hparams.lr)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(opt)
        return {"optimizer": opt, "lr_scheduler": {"scheduler": plateau, "monitor": "val/loss"}}


train, val = random_split(TensorDataset(torch.randn(120, 12), torch.rand(120, 1)), [90, 30])
best = L.pytorch.callbacks.ModelCheckpoint(monitor="val/loss")
trainer = L.Trainer(max_epochs=4, callbacks=[best, L.pytorch.callbacks.EarlyStopping("val/loss")])
trainer.fit(Bandgap(), DataLoader(train, 32, shuffle=True), DataLoader(val, 32))
trainer.validate(Bandgap.load_from_checkpoint(best.best_model_path), DataLoader(val, 32))
