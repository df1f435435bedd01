import torch
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from torch import nn

digits = load_digits()
data = torch.tensor(digits.data / 16.0, dtype=torch.float32)
encoder = nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 4))
decoder = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 64), nn.Sigmoid())
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=3e-3)

for epoch in range(3):
    order = torch.randperm(len(data))
    for start in range(0, len(data), 128):
        batch = data[order[start : start + 128]]
        loss = nn.functional.binary_cross_entropy(decoder(encoder(batch)), batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

encoder.eval()
codes = encoder(data).cpu().numpy()
print(KMeans(10, n_init=1).fit(codes).inertia_)
