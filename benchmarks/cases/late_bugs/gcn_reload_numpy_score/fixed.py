import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from sklearn.metrics import f1_score


class EarlyStopping:
    def __init__(self, patience, path):
        self.patience, self.path, self.best, self.bad = patience, path, -np.inf, 0

    def __call__(self, score, model):
        if score > self.best:
            self.best, self.bad = score, 0
            torch.save({"model": model.state_dict(), "score": float(score)}, self.path)
        else:
            self.bad += 1
        return self.bad >= self.patience


class GCN(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(20, 16), nn.Linear(16, 4)

    def forward(self, x, adj):
        return torch.sparse.mm(adj, self.b(torch.sparse.mm(adj, self.a(x)).relu()))


device = "cuda" if torch.cuda.is_available() else "cpu"
x, y = torch.randn(120, 20).to(device), torch.randint(4, (120,)).to(device)
adj = torch.sparse_coo_tensor(torch.randint(120, (2, 500)), torch.full((500,), 0.25), (120, 120)).coalesce().to(device)
is_train = (torch.arange(120) < 60).to(device)
model = GCN().to(device)
opt, stopper = torch.optim.Adam(model.parameters(), 0.01), EarlyStopping(10, "gcn.pt")
for epoch in range(60):
    opt.zero_grad()
    out = model(x, adj)
    F.cross_entropy(out[is_train], y[is_train]).backward()
    opt.step()
    score = f1_score(y[~is_train].cpu(), out[~is_train].argmax(1).cpu(), average=None).mean()
    if stopper(score, model):
        break
best = torch.load("gcn.pt", map_location=device)
model.load_state_dict(best["model"])
print("best F1", best["score"])
