import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from tqdm import tqdm

USERS, ITEMS = 60, 80
rng = np.random.RandomState(0)
table = np.column_stack([rng.randint(USERS, size=700), rng.randint(ITEMS, size=700), rng.randint(1, 6, size=700)])


def loader(rows, shuffle):
    users, items = torch.LongTensor(rows[:, 0]), torch.LongTensor(rows[:, 1])
    return DataLoader(TensorDataset(users, items, torch.FloatTensor(rows[:, 2])), 128, shuffle)


class Factors(nn.Module):
    def __init__(self, rank=8):
        super().__init__()
        self.user, self.item = nn.Embedding(USERS, rank), nn.Embedding(ITEMS, rank)

    def forward(self, users, items):
        return (self.user(users) * self.item(items)).sum(-1)


model = Factors()
optimizer = torch.optim.Adagrad(model.parameters(), 0.1)
for epoch in range(3):
    for users, items, stars in tqdm(loader(table[:500], True), disable=True):
        model.zero_grad()
        ((model(users, items) - stars) ** 2).mean().backward()
        optimizer.step()
    with torch.no_grad():
        errors = [(model(users, items) - stars).abs().mean() for users, items, stars in loader(table[500:], False)]
    print(epoch, torch.cat(errors).mean())
