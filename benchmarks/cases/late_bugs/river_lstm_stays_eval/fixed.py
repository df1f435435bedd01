import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(1, 24, num_layers=2, dropout=0.1, batch_first=True)
        self.head = nn.Linear(24, 1)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


device = "cuda" if torch.cuda.is_available() else "cpu"
flow = np.sin(np.arange(300) / 12).astype("float32")
windows = torch.from_numpy(np.stack([flow[i:i + 15] for i in range(285)]))[..., None]
train = DataLoader(TensorDataset(windows[:220, :-1], windows[:220, -1]), 64, shuffle=True)
val = windows[220:].to(device)
model = Forecaster().to(device)
opt = torch.optim.Adam(model.parameters())
plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(opt, patience=2)
for epoch in range(1, 11):
    model.train()
    for x, y in train:
        loss = F.huber_loss(model(x.to(device)), y.to(device))
        opt.zero_grad()
        loss.backward()
        opt.step()
    if epoch % 5 == 0:
        model.eval()
        with torch.no_grad():
            plateau.step(F.mse_loss(model(val[:, :-1]), val[:, -1]))
