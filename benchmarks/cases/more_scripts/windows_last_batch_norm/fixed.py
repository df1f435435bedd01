from dataclasses import dataclass

import numpy as np
import torch
from torch import nn


@dataclass
class Config:
    points: int = 409
    window: int = 24
    batch: int = 64
    epochs: int = 2


class Windows(torch.utils.data.Dataset):
    def __init__(self, series, window):
        self.series, self.window = series.astype(np.float32), window

    def __len__(self):
        return len(self.series) - self.window

    def __getitem__(self, start):
        end = start + self.window
        return self.series[start:end, None], self.series[end]


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(1, 32, batch_first=True)
        self.norm = nn.BatchNorm1d(32)
        self.head = nn.Linear(32, 1)

    def forward(self, x):
        out, _ = self.gru(x)
        return self.head(self.norm(out[:, -1])).squeeze(-1)


def train(config):
    series = np.sin(np.linspace(0, 40, config.points)) + 0.1 * np.random.randn(config.points)
    data = Windows(series, config.window)
    loader = torch.utils.data.DataLoader(data, config.batch, shuffle=True, drop_last=True)
    model = Forecaster()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for _ in range(config.epochs):
        for x, y in loader:
            loss = nn.functional.smooth_l1_loss(model(x), y)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()


if __name__ == "__main__":
    train(Config())
