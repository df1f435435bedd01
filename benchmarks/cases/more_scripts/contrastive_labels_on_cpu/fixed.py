import torch
import torch.nn.functional as F
from torch import nn
from torchvision import datasets, transforms


class TwoViews:
    def __init__(self, transform):
        self.transform = transform

    def __call__(self, image):
        return [self.transform(image), self.transform(image)]


def info_nce(first, second, temperature=0.2):
    logits = F.normalize(first, dim=1) @ F.normalize(second, dim=1).T / temperature
    labels = torch.arange(len(logits), device=logits.device)
    return (F.cross_entropy(logits, labels) + F.cross_entropy(logits.T, labels)) / 2


def main():
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    augment = transforms.Compose([
        transforms.RandomResizedCrop(24),
        transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)], p=0.8),
        transforms.RandomGrayscale(p=0.2),
        transforms.ToTensor(),
    ])
    loader = torch.utils.data.DataLoader(datasets.FakeData(40, (3, 32, 32), transform=TwoViews(augment)), 16, drop_last=True)
    encoder = nn.Sequential(nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 8)).to(device)
    optimizer = torch.optim.AdamW(encoder.parameters())
    scaler = torch.amp.GradScaler(enabled=device.type == "cuda")
    for epoch in range(2):
        for views, _ in loader:
            with torch.autocast(device.type, enabled=device.type == "cuda"):
                loss = info_nce(*(encoder(view.to(device)) for view in views))
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()


main()
