import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

device = "cuda" if torch.cuda.is_available() else "cpu"
x, y = torch.randn(200, 8), torch.randint(3, (200,))
net = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3)).to(device)
opt = torch.optim.Adam(net.parameters())
for epoch in range(4):
    for xb, yb in DataLoader(TensorDataset(x[:140], y[:140]), 32):
        xb, yb = xb.to(device).requires_grad_(), yb.to(device)
        (grad,) = torch.autograd.grad(F.cross_entropy(net(xb), yb), xb)
        opt.zero_grad()
        F.cross_entropy(net(xb.detach() + 0.03 * grad.sign()), yb).backward()
        opt.step()
with torch.no_grad():
    logits, labels = net(x[140:].to(device)), y[140:].to(device)
log_t = torch.zeros(1, device=device, requires_grad=True)
lbfgs = torch.optim.LBFGS([log_t], lr=0.1, max_iter=20)


def closure():
    lbfgs.zero_grad()
    loss = F.cross_entropy(logits / log_t.exp(), labels)
    loss.backward()
    return loss


lbfgs.step(closure)
confidence, guess = (logits / log_t.detach().exp()).softmax(1).max(1)
ece = 0.0
edges = torch.linspace(0, 1, 11)
for lo, hi in zip(edges[:-1], edges[1:]):
    inside = (confidence > lo) & (confidence <= hi)
    if inside.any():
        ece += (confidence[inside].mean() - (guess[inside] == labels[inside]).float().mean()).abs().item() * inside.float().mean().item()
confusion = torch.bincount(labels * 3 + guess, minlength=9).reshape(3, 3)
print(f"T={log_t.exp().item():.2f} ECE={ece:.3f}", confusion.diag() / confusion.sum(1))
