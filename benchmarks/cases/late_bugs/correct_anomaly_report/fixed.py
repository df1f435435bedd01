import numpy as np
import pandas as pd
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader
import matplotlib.pyplot as plt
from sklearn.metrics import precision_recall_curve

device = "cuda" if torch.cuda.is_available() else "cpu"
normal = torch.randn(200, 14)
test, is_fraud = torch.cat([torch.randn(80, 14), torch.randn(20, 14) * 4]), np.r_[np.zeros(80), np.ones(20)]
net = nn.Sequential(nn.Linear(14, 4), nn.Tanh(), nn.Linear(4, 14)).to(device)
opt, history = torch.optim.Adam(net.parameters(), 0.01), []
for epoch in range(15):
    total = 0
    for x in DataLoader(normal, 64, shuffle=True):
        x = x.to(device)
        loss = F.mse_loss(net(x), x)
        opt.zero_grad()
        loss.backward()
        opt.step()
        total += loss.detach() * len(x)
    history.append((total / len(normal)).item())
with torch.no_grad():
    error = (net(test.to(device)).cpu() - test).pow(2).mean(1).numpy()
precision, recall, thresholds = precision_recall_curve(is_fraud, error)
cut = thresholds[np.argmax((2 * precision * recall / (precision + recall + 1e-9))[:-1])]
table = pd.DataFrame({"error": error, "fraud": is_fraud, "flagged": error >= cut})
print(table.groupby(pd.qcut(table.error, 5), observed=True).fraud.mean())
print(pd.crosstab(table.fraud, table.flagged))
fig, (left, right) = plt.subplots(1, 2)
left.semilogy(range(1, 16), history)
right.hist([error[is_fraud == 0], error[is_fraud == 1]], bins=10)
fig.savefig("report.png", dpi=40)
plt.show()
