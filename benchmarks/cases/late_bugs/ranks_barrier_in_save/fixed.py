import os
import torch
import torch.distributed as dist
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from datetime import timedelta


class Trainer:
    def __init__(self, model, data):
        self.rank = dist.get_rank()
        self.device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if torch.cuda.is_available() else torch.device("cpu")
        self.model = nn.parallel.DistributedDataParallel(model.to(self.device))
        self.loader = DataLoader(data, 8, sampler=DistributedSampler(data))
        self.opt = torch.optim.AdamW(self.model.parameters())

    def save(self, epoch):
        if self.rank == 0:
            torch.save({"epoch": epoch, "model": self.model.module.state_dict()}, "snapshot.pt")
        dist.barrier()

    def fit(self, epochs):
        for epoch in range(1, epochs + 1):
            self.loader.sampler.set_epoch(epoch)
            for today, tomorrow in self.loader:
                loss = F.mse_loss(self.model(today.to(self.device)), tomorrow.to(self.device))
                self.opt.zero_grad()
                loss.backward()
                self.opt.step()
            if epoch % 5 == 0:
                self.save(epoch)


if torch.cuda.is_available():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo", timeout=timedelta(seconds=20))
weather = torch.randn(49, 5, 8, 16)
Trainer(nn.Conv2d(5, 5, 3, padding=1, padding_mode="circular"), TensorDataset(weather[:-1], weather[1:])).fit(12)
dist.destroy_process_group()
