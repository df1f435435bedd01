import argparse
import math
import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

p = argparse.ArgumentParser()
p.add_argument("--epochs", type=int, default=30)
p.add_argument("--pairs", type=int, default=8000000)
p.add_argument("--eval-every", type=int, default=25000)
args = p.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"


class Pairs(Dataset):
    def __len__(self):
        return args.pairs

    def __getitem__(self, i):
        doc = torch.randint(5000, (24,))
        return {"query": doc[:6], "doc": doc}


@torch.no_grad()
def recall_at_5(encoder, docs):
    with torch.autocast(device, dtype=torch.bfloat16):
        sims = encoder(docs[:, :6]) @ encoder(docs).T
    sims = sims.float().cpu().numpy()
    return (np.argsort(-sims, 1)[:, :5] == np.arange(len(sims))[:, None]).any(1).mean()


encoder = nn.Sequential(nn.EmbeddingBag(5000, 32), nn.Linear(32, 32)).to(device)
dev_docs = torch.randint(5000, (100, 24)).to(device)
loader = DataLoader(Pairs(), batch_size=64, drop_last=True)
opt = torch.optim.AdamW(encoder.parameters(), 1e-3)
total = args.epochs * len(loader)
sched = torch.optim.lr_scheduler.LambdaLR(opt, lambda s: min((s + 1) / 1000, 0.5 * (1 + math.cos(math.pi * s / total))))
step = 0
for epoch in range(args.epochs):
    bar = tqdm(loader)
    for batch in bar:
        batch = {k: v.to(device, non_blocking=True) for k, v in batch.items()}
        with torch.autocast(device, dtype=torch.bfloat16):
            logits = encoder(batch["query"]) @ encoder(batch["doc"]).T
            loss = F.cross_entropy(logits, torch.arange(len(logits), device=device))
        loss.backward()
        opt.step()
        sched.step()
        opt.zero_grad(set_to_none=True)
        step += 1
        bar.set_postfix(loss=loss.item(), refresh=False)
        if step % args.eval_every == 0:
            print(step, recall_at_5(encoder, dev_docs))
