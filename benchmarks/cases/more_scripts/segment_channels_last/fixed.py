import numpy as np
import torch
import torch.nn as nn
from PIL import Image
from torch.utils.data import DataLoader, Dataset, random_split


class Tiles(Dataset):
    def __init__(self, count, side):
        self.images = [Image.new("L", (50, 40), i) for i in range(count)]
        self.side = side

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image = self.images[index].convert("RGB").resize((self.side, self.side))
        pixels = np.asarray(image, dtype=np.float32) / 255.0
        mask = (pixels.mean(axis=-1) > 0.05).astype(np.int64)
        return {"image": torch.from_numpy(pixels).permute(2, 0, 1), "mask": torch.from_numpy(mask)}


def block(before, after):
    return nn.Sequential(nn.Conv2d(before, after, 3, padding=1), nn.GroupNorm(4, after), nn.SiLU())


class SmallUNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top, self.bottom, self.merge = block(3, 8), block(8, 16), block(16, 8)
        self.up = nn.ConvTranspose2d(16, 8, 2, stride=2)
        self.out = nn.Conv2d(8, 2, 1)

    def forward(self, x):
        skip = self.top(x)
        deep = self.bottom(nn.functional.max_pool2d(skip, 2))
        return self.out(self.merge(torch.cat([skip, self.up(deep)], dim=1)))


class Trainer:
    def __init__(self, model, loader):
        self.device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
        self.model, self.loader = model.to(self.device), loader
        self.optimizer = torch.optim.RMSprop(model.parameters(), 1e-3)

    def fit(self, epochs):
        for _ in range(epochs):
            for batch in self.loader:
                batch = {key: value.to(self.device) for key, value in batch.items()}
                loss = nn.functional.cross_entropy(self.model(batch["image"]), batch["mask"])
                self.optimizer.zero_grad(set_to_none=True)
                loss.backward()
                self.optimizer.step()


if __name__ == "__main__":
    train, _ = random_split(Tiles(30, 32), [0.8, 0.2])
    Trainer(SmallUNet(), DataLoader(train, batch_size=5, shuffle=True)).fit(2)
