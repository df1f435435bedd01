"""An ordinary training script, with a mistake that shows only in the last batch of epoch 30."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

BATCH = 64
device = "cuda" if torch.cuda.is_available() else "cpu"
images, labels = torch.rand(4500, 3, 16, 16), torch.randint(5, (4500,))
loader = DataLoader(TensorDataset(images, labels), BATCH, shuffle=True)
model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 14 * 14, 5))
model.to(device)
optimizer = torch.optim.AdamW(model.parameters())

for epoch in range(100):
    for x, y in loader:
        x, y = x.to(device), y.to(device)
        if epoch >= 30:
            x = x * torch.rand(BATCH, 1, 1, 1, device=device)
        loss = F.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    torch.save(model.state_dict(), "flowers.pt")
