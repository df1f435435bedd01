import os
import torch
import torch.distributed as dist
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset, random_split

def global_mean(total, count, device):
    stats = torch.tensor([total, count], dtype=torch.float64, device=device)
    dist.all_reduce(stats)
    return (stats[0] / stats[1]).item()


def main():
    cuda = torch.cuda.is_available()
    dist.init_process_group("nccl" if cuda else "gloo")
    local_rank = int(os.environ["LOCAL_RANK"])
    device = torch.device(f"cuda:{local_rank}" if cuda else "cpu")
    if cuda:
        torch.cuda.set_device(device)
    torch.manual_seed(0)
    jets = TensorDataset(torch.randn(200, 4, 30), torch.randint(5, (200,)))
    train, val = random_split(jets, [160, 40])
    net = nn.Sequential(nn.Conv1d(4, 16, 1), nn.BatchNorm1d(16), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(16, 5)).to(device)
    if cuda:
        net = nn.SyncBatchNorm.convert_sync_batchnorm(net)
    net = nn.parallel.DistributedDataParallel(net, device_ids=[local_rank] if cuda else None)
    opt, sampler = torch.optim.Adam(net.parameters()), DistributedSampler(train)
    for epoch in range(3):
        sampler.set_epoch(epoch)
        net.train()
        for x, y in DataLoader(train, 16, sampler=sampler):
            opt.zero_grad()
            F.cross_entropy(net(x.to(device)), y.to(device)).backward()
            opt.step()
        net.eval()
        right = seen = 0
        with torch.no_grad():
            for x, y in DataLoader(val, 16, sampler=DistributedSampler(val, shuffle=False)):
                right += (net(x.to(device)).argmax(1).cpu() == y).sum().item()
                seen += len(y)
        accuracy = global_mean(right, seen, device)
        if dist.get_rank() == 0:
            print(epoch, accuracy)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
