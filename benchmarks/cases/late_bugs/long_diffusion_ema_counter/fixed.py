import argparse
import copy
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader

class EMA:
    def __init__(self, model, start, decay=0.999):
        self.model = copy.deepcopy(model).eval()
        self.start, self.decay, self.calls = start, decay, 0

    @torch.no_grad()
    def update(self, model):
        self.calls += 1
        if self.calls < self.start:
            self.model.load_state_dict(model.state_dict())
            return
        for mine, theirs in zip(self.model.state_dict().values(), model.state_dict().values()):
            if mine.is_floating_point():
                mine.mul_(self.decay).add_(theirs, alpha=1 - self.decay)


def cycle(loader):
    while True:
        for batch in loader:
            yield batch


p = argparse.ArgumentParser()
p.add_argument("--steps", type=int, default=700000)
p.add_argument("--ema-start", type=int, default=20000)
args = p.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"
T = 1000
alpha_bar = torch.cumprod(1 - torch.linspace(1e-4, 0.02, T), 0).to(device)
net = nn.Sequential(nn.Linear(7, 64), nn.BatchNorm1d(64), nn.SiLU(), nn.Linear(64, 6)).to(device)
ema, opt = EMA(net, args.ema_start), torch.optim.AdamW(net.parameters(), 2e-4)
poses = cycle(DataLoader(torch.randn(4096, 6), batch_size=64, shuffle=True))
step = 0
while step < args.steps:
    x = next(poses).to(device)
    t = torch.randint(T, (len(x),), device=device)
    noise, a = torch.randn_like(x), alpha_bar[t, None]
    loss = F.mse_loss(net(torch.cat([a.sqrt() * x + (1 - a).sqrt() * noise, t[:, None] / T], 1)), noise)
    opt.zero_grad()
    loss.backward()
    opt.step()
    ema.update(net)
    step += 1
    if step % 50000 == 0:
        torch.save({"step": step, "ema": ema.model.state_dict()}, f"ddpm-{step}.pt")
