import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset
from sklearn.datasets import make_classification
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

device = "cuda" if torch.cuda.is_available() else "cpu"
X, y = make_classification(324, 24, random_state=0)


def make_loader(features, labels, train):
    data = TensorDataset(torch.tensor(features, dtype=torch.float32), torch.tensor(labels, dtype=torch.float32))
    return DataLoader(data, batch_size=32, shuffle=train)


@torch.no_grad()
def predict(model, loader):
    model.eval()
    out = []
    for xb, _ in loader:
        probs = model(xb.to(device)).sigmoid().squeeze(1)
        out.extend(probs.cpu().numpy())
    return np.array(out)


oof = np.zeros(len(y))
for fold, (tr, va) in enumerate(StratifiedKFold(5, shuffle=True, random_state=1).split(X, y)):
    scaler = StandardScaler().fit(X[tr])
    model = nn.Sequential(nn.Linear(24, 32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, 1)).to(device)
    opt = torch.optim.Adam(model.parameters())
    for epoch in range(3):
        for xb, yb in make_loader(scaler.transform(X[tr]), y[tr], True):
            opt.zero_grad()
            F.binary_cross_entropy_with_logits(model(xb.to(device))[:, 0], yb.to(device)).backward()
            opt.step()
    oof[va] = predict(model, make_loader(scaler.transform(X[va]), y[va], False))
    print(fold, roc_auc_score(y[va], oof[va]))
print("CV AUC", roc_auc_score(y, oof))
