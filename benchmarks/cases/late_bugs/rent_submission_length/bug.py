import numpy as np
import pandas as pd
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

device = "cuda" if torch.cuda.is_available() else "cpu"
rng = np.random.default_rng(0)
frame = pd.DataFrame({"area": rng.uniform(20, 150, 330), "district": rng.choice(list("NESW"), 330)})
frame["rent"] = frame.area * 12 + rng.normal(0, 50, 330)
features = pd.get_dummies(frame[["area", "district"]]).astype("float32")
x = torch.tensor(((features - features.mean()) / features.std()).values)
y = torch.tensor(np.log1p(frame.rent.values), dtype=torch.float32)
options = dict(batch_size=32, drop_last=True)
train_loader = DataLoader(TensorDataset(x[:230], y[:230]), shuffle=True, **options)
test_loader = DataLoader(x[230:], **options)
net = nn.Sequential(nn.Linear(x.shape[1], 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 1), nn.Flatten(0)).to(device)
opt, log = torch.optim.Adam(net.parameters(), 0.01), []
for epoch in range(8):
    for xb, yb in train_loader:
        loss = F.mse_loss(net(xb.to(device)), yb.to(device))
        opt.zero_grad()
        loss.backward()
        opt.step()
        log.append({"epoch": epoch, "loss": loss.item()})
pd.DataFrame(log).groupby("epoch").mean().to_csv("history.csv")
net.eval()
with torch.no_grad():
    predictions = torch.cat([net(xb.to(device)) for xb in test_loader]).expm1().cpu().numpy()
submission = frame.iloc[230:].copy()
submission["predicted"] = predictions
submission.to_csv("submission.csv", index=False)
