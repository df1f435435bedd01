import pandas as pd
import numpy as np
import torch
import torch.nn as nn
from torch.utils.data import DataLoader, TensorDataset

rng = np.random.default_rng(0)
frame = pd.DataFrame(rng.normal(size=(300, 4)), columns=["age", "spend", "visits", "tenure"])
frame["churn"] = (frame["spend"] < 0).astype(int)

features = torch.tensor(frame.drop(columns="churn").values, dtype=torch.float32)
labels = torch.tensor(frame["churn"].values, dtype=torch.float32)
loader = DataLoader(TensorDataset(features, labels), batch_size=32, shuffle=True)


class Churn(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.hidden = nn.Linear(inputs, 16)
        self.out = nn.Linear(16, 1)

    def forward(self, x):
        return torch.sigmoid(self.out(torch.relu(self.hidden(x)))).squeeze(1)


model = Churn(features.shape[1])
criterion = nn.BCELoss()
optimizer = torch.optim.Adam(model.parameters())
for epoch in range(3):
    for x, y in loader:
        optimizer.zero_grad()
        loss = criterion(model(x), y)
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: {loss.item():.3f}")
