import json
import numpy as np
import torch
import torch.nn as nn
from torch.utils.data import DataLoader, TensorDataset, random_split

class Trainer:
    def __init__(self):
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.net = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ELU(), nn.Conv2d(8, 1, 3, padding=1), nn.Softplus()).to(self.device)
        self.opt = torch.optim.Adam(self.net.parameters(), 1e-3)
        data = TensorDataset(torch.rand(50, 3, 12, 20), torch.rand(50, 1, 12, 20) * 80)
        self.train_set, self.val_set = random_split(data, [40, 10])
        self.best = float("inf")

    def train_epoch(self):
        self.net.train()
        for image, depth in DataLoader(self.train_set, 8, shuffle=True):
            image, depth = image.to(self.device), depth.to(self.device)
            valid = depth > 1
            d = self.net(image)[valid].log() - depth[valid].log()
            self.opt.zero_grad()
            ((d ** 2).mean() - 0.85 * d.mean() ** 2).sqrt().backward()
            self.opt.step()

    @torch.no_grad()
    def validate(self):
        self.net.eval()
        errors = []
        for image, depth in DataLoader(self.val_set, 4):
            pred, gt = self.net(image.to(self.device)).cpu().numpy(), depth.numpy()
            errors.append(np.sqrt(((pred - gt)[gt > 1] ** 2).mean()))
        return {"rmse": np.mean(errors)}

    def fit(self, epochs):
        for epoch in range(epochs):
            self.train_epoch()
            metrics = self.validate()
            if epoch >= 5 and metrics["rmse"] < self.best:
                self.best = metrics["rmse"]
                torch.save(self.net.state_dict(), "best.pth")
                with open("best.json", "w") as f:
                    json.dump({"epoch": epoch, **metrics}, f)


Trainer().fit(10)
