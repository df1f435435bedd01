import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset
from sklearn.cluster import KMeans
from sklearn.metrics import classification_report

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
centres = torch.randn(4, 10) * 3
y = torch.arange(300) % 4
x = centres[y] + torch.randn(300, 10)
train_x, train_y, pool = x[:40], y[:40], x[40:240]
net = nn.Sequential(nn.Linear(10, 16), nn.ReLU(), nn.Linear(16, 4)).to(device)
opt = torch.optim.Adam(net.parameters(), 0.01)
for round_ in range(4):
    weights = (len(train_y) / torch.bincount(train_y, minlength=4).clamp(min=1)).to(device)
    for xb, yb in DataLoader(TensorDataset(train_x, train_y), 16, shuffle=True):
        opt.zero_grad()
        F.cross_entropy(net(xb.to(device)), yb.to(device), weight=weights).backward()
        opt.step()
    if len(pool) == 0:
        break
    with torch.no_grad():
        confidence, guess = net(pool.to(device)).softmax(1).cpu().max(1)
    keep = confidence > 0.8
    train_x, train_y = torch.cat([train_x, pool[keep]]), torch.cat([train_y, guess[keep]])
    pool = pool[~keep]
    print(f"round {round_}: {int(keep.sum())} added, {len(pool)} left")
with torch.no_grad():
    hidden = net[:2](x[240:].to(device))
    print(classification_report(y[240:], net[2](hidden).argmax(1).cpu(), target_names=["sand", "silt", "clay", "loam"], zero_division=0))
print(np.bincount(KMeans(4, n_init=1).fit_predict(hidden.cpu().numpy())))
