import argparse
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, Dataset
from torch.optim.swa_utils import SWALR, AveragedModel, update_bn


class BirdCalls(Dataset):
    def __init__(self, n):
        self.n = n

    def __len__(self):
        return self.n

    def __getitem__(self, i):
        return torch.randn(1, 16, 24), i % 30


def main():
    p = argparse.ArgumentParser()
    p.add_argument("--epochs", type=int, default=120)
    p.add_argument("--clips", type=int, default=800000)
    args = p.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = DataLoader(BirdCalls(args.clips), batch_size=48, shuffle=True)
    net = nn.Sequential(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 30)).to(device)
    opt = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(opt, args.epochs)
    swa, swa_lr = AveragedModel(net), SWALR(opt, swa_lr=0.01)
    for epoch in range(args.epochs):
        for x, y in loader:
            opt.zero_grad()
            F.cross_entropy(net(x.to(device)), y.to(device), label_smoothing=0.1).backward()
            opt.step()
        if epoch >= 0.75 * args.epochs:
            swa.update_parameters(net)
            swa_lr.step()
        else:
            cosine.step()
    update_bn(loader, swa)
    torch.save(swa.module.state_dict(), "swa.pt")


if __name__ == "__main__":
    main()
