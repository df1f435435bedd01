"""A plain script that trains a GPT, with accumulation, warm-up, evaluation and checkpoints."""

import argparse
import math
import os

import torch
import torch.nn.functional as F
from torch import nn

parser = argparse.ArgumentParser()
DEFAULTS = {"layers": 2, "width": 64, "heads": 2, "context": 32, "vocabulary": 32000, "batch": 8}
for option, default in (DEFAULTS | {"steps": 100, "accumulate": 1, "evaluate-every": 2000}).items():
    parser.add_argument(f"--{option}", type=int, default=default)
args = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"
if has_ranks := "RANK" in os.environ:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl")


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        heads = (
            self.qkv(self.first_norm(x)).unflatten(2, (3, args.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        attended = F.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.second_norm(x))))


text = torch.randint(args.vocabulary, (1_000_000,))
model = nn.Sequential(
    nn.Embedding(args.vocabulary, args.width),
    *(Block(args.width) for _ in range(args.layers)),
    nn.Linear(args.width, args.vocabulary),
).to(device)
if has_ranks:
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters())


def batch_loss():
    starts = torch.randint(len(text) - args.context, (args.batch,))
    rows = torch.stack([text[start : start + args.context + 1] for start in starts]).to(device)
    with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
        return F.cross_entropy(model(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())


best = math.inf
for step in range(1, args.steps + 1):
    optimizer.param_groups[0]["lr"] = 6e-4 * (step / 2000 if step < 2000 else 1)
    for _ in range(args.accumulate):
        loss = batch_loss()
        (loss / args.accumulate).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    if step % 10 == 0:
        print(step, loss.item())
    if args.evaluate_every and step % args.evaluate_every == 0:
        with torch.no_grad():
            held_out = torch.stack([batch_loss() for _ in range(200)]).mean().item()
        if held_out < best:
            best = held_out
            torch.save({"model": model.state_dict(), "state": optimizer.state_dict()}, "best.pt")
