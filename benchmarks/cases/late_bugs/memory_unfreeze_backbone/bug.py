import argparse
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

p = argparse.ArgumentParser()
p.add_argument("--width", type=int, default=4096)
p.add_argument("--depth", type=int, default=12)
args = p.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"
W = args.width


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = nn.Sequential(nn.LayerNorm(W), nn.Linear(W, 4 * W), nn.GELU(), nn.Linear(4 * W, W))

    def forward(self, x):
        return x + self.mlp(x)


backbone = nn.Sequential(nn.Embedding(4096, W), *[Block() for _ in range(args.depth)]).to(device).requires_grad_(False)
head = nn.Linear(W, 2).to(device)
opt = torch.optim.AdamW(head.parameters(), 1e-3)
kmers = DataLoader(TensorDataset(torch.randint(4096, (24, 64)), torch.randint(2, (24,))), 8, shuffle=True)
for epoch in range(6):
    if epoch == 3:
        thawed = backbone
        thawed.requires_grad_(True)
        opt.add_param_group({"params": thawed.parameters(), "lr": 1e-5})
    for x, y in kmers:
        loss = F.cross_entropy(head(backbone(x.to(device)).mean(1)), y.to(device))
        loss.backward()
        opt.step()
        opt.zero_grad()
    print(epoch, loss.item())
