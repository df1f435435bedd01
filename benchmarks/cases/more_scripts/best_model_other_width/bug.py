import argparse
import copy

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--hidden", type=int, default=96)
parser.add_argument("--epochs", type=int, default=4)
args = parser.parse_args()


class MLP(nn.Module):
    def __init__(self, hidden=64):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(20, hidden), nn.GELU(), nn.Dropout(0.1), nn.Linear(hidden, 3))

    def forward(self, x):
        return self.layers(x)


x, y = torch.randn(256, 20), torch.randint(3, (256,))
model = MLP(args.hidden)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
best, weights = float("inf"), None
for epoch in range(args.epochs):
    for xb, yb in zip(x[:200].split(50), y[:200].split(50)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(xb), yb).backward()
        optimizer.step()
    with torch.no_grad():
        loss = nn.functional.cross_entropy(model(x[200:]), y[200:]).item()
    if loss < best:
        best, weights = loss, copy.deepcopy(model.state_dict())

final = MLP()
final.load_state_dict(weights)
print(final(x).argmax(-1).eq(y).float().mean())
