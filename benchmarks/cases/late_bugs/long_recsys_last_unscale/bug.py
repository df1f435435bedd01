import argparse
import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, Dataset

p = argparse.ArgumentParser()
p.add_argument("--ratings", type=int, default=100480507)
p.add_argument("--epochs", type=int, default=40)
p.add_argument("--accum", type=int, default=4)
args = p.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"


class Ratings(Dataset):
    def __len__(self):
        return args.ratings

    def __getitem__(self, i):
        return i % 480189, i * 7 % 17770, np.float32(i % 5 + 1)


class NCF(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(480189, 8), nn.Embedding(17770, 8)
        self.mlp = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, u, i):
        return self.mlp(torch.cat([self.users(u), self.items(i)], -1))[:, 0]


def update():
    scaler.unscale_(opt)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(opt)
    scaler.update()
    opt.zero_grad()


model = NCF().to(device)
opt, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler(device)
loader = DataLoader(Ratings(), 512)
for epoch in range(args.epochs):
    for i, (user, item, stars) in enumerate(loader, 1):
        with torch.autocast(device):
            loss = F.mse_loss(model(user.to(device), item.to(device)), stars.to(device)) / args.accum
        scaler.scale(loss).backward()
        if i % args.accum == 0:
            update()
    if len(loader) % args.accum:
        scaler.unscale_(opt)
        print("gradient norm of the leftover batches", nn.utils.get_total_norm([p.grad for p in model.parameters()]).item())
        update()
