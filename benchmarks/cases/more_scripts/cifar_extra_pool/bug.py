import argparse

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader
from torchvision import datasets, transforms


class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        layers, before = [], 3
        for width in (16, 32, 64):
            layers += [nn.Conv2d(before, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(True), nn.MaxPool2d(2)]
            before = width
        self.features = nn.Sequential(*layers)
        self.fc = nn.Linear(64 * 4 * 4, classes)

    def forward(self, x):
        x = self.features(x)
        return self.fc(x.view(x.size(0), -1))


def evaluate(model, loader, device):
    model.eval()
    right = 0
    with torch.no_grad():
        for x, y in loader:
            right += model(x.to(device)).argmax(1).eq(y.to(device)).sum().item()
    return right / len(loader.dataset)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--lr", type=float, default=0.1)
    args = parser.parse_args()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    normalize = transforms.Normalize((0.5,) * 3, (0.25,) * 3)
    augment = transforms.Compose([transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip(), transforms.ToTensor(), normalize])
    plain = transforms.Compose([transforms.Resize(48), transforms.CenterCrop(40), transforms.ToTensor(), normalize])
    train = DataLoader(datasets.FakeData(100, (3, 32, 32), 10, augment), 32, shuffle=True)
    test = DataLoader(datasets.FakeData(50, (3, 32, 32), 10, plain), 32)
    model = Net(10).to(device)
    optimizer = torch.optim.SGD(model.parameters(), args.lr, momentum=0.9)
    for epoch in range(args.epochs):
        model.train()
        for x, y in train:
            optimizer.zero_grad()
            F.cross_entropy(model(x.to(device)), y.to(device)).backward()
            optimizer.step()
        print(epoch, evaluate(model, test, device))


if __name__ == "__main__":
    main()
