import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset, random_split

class AverageMeter:
    def __init__(self):
        self.sum = self.count = 0

    def update(self, value, n=1):
        self.sum += value * n
        self.count += n

    @property
    def avg(self):
        return self.sum / self.count


def accuracy(output, target, topk=(1, 5)):
    pred = output.topk(max(topk), 1)[1].t()
    hits = pred.eq(target.view(1, -1).expand_as(pred))
    return [hits[:k].view(-1).float().sum() * 100 / len(target) for k in topk]


device = "cuda" if torch.cuda.is_available() else "cpu"
train, val = random_split(TensorDataset(torch.randn(150, 3, 40), torch.randint(25, (150,))), [0.8, 0.2])
net = nn.Sequential(nn.Conv1d(3, 16, 5), nn.ReLU(), nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Linear(16, 25)).to(device)
opt = torch.optim.SGD(net.parameters(), 0.05, momentum=0.9, nesterov=True)
scaler = torch.amp.GradScaler(enabled=device == "cuda")
for epoch in range(6):
    for x, y in DataLoader(train, 32, shuffle=True, pin_memory=True):
        x, y = x.to(device), y.to(device)
        lam, perm = np.random.beta(0.4, 0.4), torch.randperm(len(x), device=device)
        with torch.autocast(device, enabled=device == "cuda"):
            out = net(lam * x + (1 - lam) * x[perm])
            loss = lam * F.cross_entropy(out, y) + (1 - lam) * F.cross_entropy(out, y[perm])
        opt.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(opt)
        scaler.update()
    top1, top5 = AverageMeter(), AverageMeter()
    with torch.no_grad():
        for x, y in DataLoader(val, 16):
            a1, a5 = accuracy(net(x.to(device)), y.to(device))
            top1.update(a1.item(), len(x))
            top5.update(a5.item(), len(x))
    print(f"{epoch}: {top1.avg:.1f} {top5.avg:.1f}")
