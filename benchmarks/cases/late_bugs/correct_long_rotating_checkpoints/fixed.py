import argparse
import os
import time
import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from pathlib import Path

p = argparse.ArgumentParser()
p.add_argument("--steps", type=int, default=1000000)
p.add_argument("--save-every", type=int, default=10000)
args = p.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"
out = Path("runs/vocoder")
out.mkdir(parents=True, exist_ok=True)
net = nn.Sequential(nn.Conv1d(20, 16, 3, padding=1), nn.GELU(), nn.ConvTranspose1d(16, 1, 8, 8)).to(device)
opt = torch.optim.AdamW(net.parameters(), 2e-4)
losses, start = [], time.time()
for step in range(1, args.steps + 1):
    mel, wave = torch.randn(4, 20, 16, device=device), torch.randn(4, 1, 128, device=device)
    loss = F.l1_loss(net(mel), wave) / 4
    loss.backward()
    losses.append(loss.item() * 4)
    if step % 4 == 0:
        opt.step()
        opt.zero_grad()
    if step % args.save_every == 0:
        print(step, np.mean(losses[-100:]), f"{step / (time.time() - start):.1f} it/s")
        torch.save(net.state_dict(), out / "tmp.pt")
        os.replace(out / "tmp.pt", out / f"step{step}.pt")
        if step > 3 * args.save_every:
            os.remove(out / f"step{step - 3 * args.save_every}.pt")
states = [torch.load(out / f"step{args.steps - i * args.save_every}.pt", map_location="cpu") for i in range(3)]
net.load_state_dict({k: torch.stack([s[k] for s in states]).mean(0) for k in states[0]})
np.save(out / "curve.npy", np.array(losses).reshape(-1, args.save_every).mean(1))
