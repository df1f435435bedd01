import copy
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

class MoCo(nn.Module):
    def __init__(self, dim=16, size=512, momentum=0.99):
        super().__init__()
        self.size, self.momentum = size, momentum
        self.query = nn.Sequential(nn.Linear(40, 64), nn.ReLU(), nn.Linear(64, dim))
        self.key = copy.deepcopy(self.query).requires_grad_(False)
        self.register_buffer("queue", F.normalize(torch.randn(dim, size), dim=0))
        self.register_buffer("ptr", torch.zeros(1, dtype=torch.long))

    @torch.no_grad()
    def enqueue(self, keys):
        ptr, n = int(self.ptr), keys.shape[0]
        self.queue[:, ptr:ptr + n] = keys.T
        self.ptr[0] = (ptr + n) % self.size

    def forward(self, a, b):
        q = F.normalize(self.query(a), dim=1)
        with torch.no_grad():
            for pq, pk in zip(self.query.parameters(), self.key.parameters()):
                pk.data = pk.data * self.momentum + pq.data * (1 - self.momentum)
            k = F.normalize(self.key(b), dim=1)
        logits = torch.cat([(q * k).sum(1, keepdim=True), q @ self.queue.clone()], 1) / 0.07
        self.enqueue(k)
        return logits


device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
cells = TensorDataset(torch.randn(200, 40))
loader = DataLoader(cells, batch_size=32, shuffle=True)
model = MoCo().to(device)
opt = torch.optim.SGD(model.query.parameters(), 0.03, momentum=0.9)
for epoch in range(8):
    for (x,) in loader:
        x = x.to(device)
        logits = model(F.dropout(x, 0.2), F.dropout(x, 0.2))
        loss = F.cross_entropy(logits, torch.zeros(len(x), dtype=torch.long, device=device))
        opt.zero_grad()
        loss.backward()
        opt.step()
    print(f"epoch {epoch}: {loss.item():.3f}")
