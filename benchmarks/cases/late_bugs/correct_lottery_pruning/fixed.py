import os
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.nn.utils import prune

device = "cuda" if torch.cuda.is_available() else "cpu"
x = torch.randn(128, 12, device=device)
y = (x[:, 0] > 0).long()
net = nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 2)).to(device)
layers = [(m, "weight") for m in net if isinstance(m, nn.Linear)]


def train(model, steps=10):
    opt = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        loss = F.cross_entropy(model(x), y)
        if not torch.isfinite(loss):
            raise RuntimeError("diverged")
        opt.zero_grad()
        loss.backward()
        opt.step()


for level in range(3):
    train(net)
    prune.global_unstructured(layers, prune.L1Unstructured, amount=0.2)
    zeros = sum(int((m.weight == 0).sum()) for m, _ in layers)
    print(f"sparsity {zeros / sum(m.weight.numel() for m, _ in layers):.1%}")
for m, name in layers:
    prune.remove(m, name)
alive = net[0].weight.abs().sum(1).argsort(descending=True)[:16]
small = nn.Sequential(nn.Linear(12, len(alive)), nn.ReLU(), nn.Linear(len(alive), 2)).to(device)
small[0].weight.data = net[0].weight.data[alive].clone()
small[2].weight.data = net[2].weight.data[:, alive].clone()
train(small)
torch.save(small.half().state_dict(), "ticket.pt")
print(os.path.getsize("ticket.pt") / 1024, "KiB")
