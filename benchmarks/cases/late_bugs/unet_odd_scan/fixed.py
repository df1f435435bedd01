import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, Dataset
from pathlib import Path


class Scans(Dataset):
    def __init__(self, folder):
        self.files = sorted(Path(folder).glob("*.npz"))

    def __len__(self):
        return len(self.files)

    def __getitem__(self, i):
        scan = np.load(self.files[i])
        return torch.from_numpy(scan["image"])[None].float(), torch.from_numpy(scan["mask"]).long()


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        conv = lambda a, b: nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.InstanceNorm2d(b), nn.ReLU(inplace=True))
        self.down, self.middle, self.up, self.out = conv(1, 8), conv(8, 16), conv(24, 8), nn.Conv2d(8, 3, 1)

    def forward(self, x):
        skip = self.down(x)
        x = self.middle(F.max_pool2d(skip, 2))
        x = F.interpolate(x, size=skip.shape[2:])
        return self.out(self.up(torch.cat([x, skip], 1)))


def dice(probs, mask):
    target = F.one_hot(mask, 3).permute(0, 3, 1, 2)
    return (2 * (probs * target).sum((2, 3)) / (probs + target).sum((2, 3)).clamp(min=1)).mean()


device = "cuda" if torch.cuda.is_available() else "cpu"
net = UNet().to(device)
opt = torch.optim.RMSprop(net.parameters(), 1e-3)
for epoch in range(3):
    for image, mask in DataLoader(Scans("train"), 4, shuffle=True, num_workers=2):
        opt.zero_grad()
        (1 - dice(net(image.to(device)).softmax(1), mask.to(device))).backward()
        opt.step()
with torch.inference_mode():
    scores = [dice(net(image.to(device)).softmax(1), mask.to(device)).item() for image, mask in DataLoader(Scans("test"))]
print("dice", np.mean(scores))
