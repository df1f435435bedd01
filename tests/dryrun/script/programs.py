"""Scripts on either side of the soundness rule."""

HEAD = """\
import os, random, time
import numpy as np
import torch
from torch import nn
dev = "cuda"
model = nn.Linear(4, 3).to(dev)
opt = torch.optim.SGD(model.parameters(), 0.01)
def step(x=torch.ones(8, 4)):
    loss = model(x.to(dev)).square().mean()
    loss.backward()
    opt.step()
    return loss
"""

# Correct, and a dry run gets to their end.
PASSING = {
    "folders of checkpoints in rotation": """
    import shutil
    for i in range(1, 20001):
        step()
        if i % 1000 == 0:
            os.makedirs(f"out/step-{i}")
            torch.save(model.state_dict(), f"out/step-{i}/model.pt")
            if i > 3000:
                shutil.rmtree(f"out/step-{i - 3000}")
    """,
    "a skipped checkpoint is renamed": """
    for i in range(1, 20001):
        step()
        if i % 1000 == 0:
            torch.save(model.state_dict(), f"ck_{i}.pt")
    os.rename("ck_15000.pt", "chosen.pt")
    """,
    "a module that the script wrote": """
    import importlib, sys, shutil
    os.makedirs("snap")
    open("snap/cfg_copy.py", "w").write("lr = 1")
    sys.path.insert(0, "snap")
    import cfg_copy
    """,
    "probabilities from their logarithms": """
    for _ in range(5):
        p = model(torch.randn(4, device=dev)).softmax(0).detach().cpu().numpy()
        np.random.choice(3, p=p)
        p = model(torch.randn(4, device=dev)).log_softmax(0).exp().detach().cpu().numpy()
        np.random.choice(3, p=p)
    """,
    "a loop that the clock ends": """
    t = time.time()
    while time.time() - t < 3600: step()
    print("done")
    """,
    "a GPU's properties": """
    if dev == "cuda":
        p = torch.cuda.get_device_properties(0)
        print(p.uuid, p.L2_cache_size, p.max_threads_per_multi_processor)
    """,
    "the allocator's statistics": """
    if dev == "cuda":
        step()
        s = torch.cuda.memory_stats()
        print(s["inactive_split_bytes.all.peak"], s["allocation.all.current"])
    """,
    "a window kept by a slice": """
    kept = []
    for i in range(50000):
        step()
        kept.append(torch.zeros(2**20, device=dev))
        kept = kept[-500:]
    """,
    "a window kept by del": """
    kept = []
    for i in range(50000):
        step()
        kept.append(torch.zeros(2**20, device=dev))
        del kept[:-500]
    """,
    "a window kept in a dict": """
    kept = {}
    for i in range(50000):
        step()
        kept[i] = torch.zeros(2**20, device=dev)
        kept.pop(i - 500, None)
    """,
    "a queue kept by cat": """
    q = torch.zeros(0, 4096, device=dev)
    for i in range(50000):
        step()
        q = torch.cat([q, torch.zeros(16, 4096, device=dev)])[-4096:]
    """,
}

# Correct, and a dry run may fail in them.
CORRECT = {
    "names that a skip repeated": """
    names = []
    for i in range(1, 20001):
        step()
        if i % 500 == 0:
            names.append(f"ck_{i}.pt")
            torch.save(model.state_dict(), names[-1])
    for n in names[:-1]: os.remove(n)
    torch.load(names[-1])
    """,
    "a test for a skipped checkpoint": """
    for i in range(1, 20001):
        step()
        if i % 1000 == 0:
            torch.save(model.state_dict(), f"ck_{i}.pt")
    if not os.path.exists("ck_12000.pt"):
        raise RuntimeError("checkpoint missing")
    """,
    "a file for each item": """
    os.mkdir("feat")
    names = [a + b for a in "abcdefghijklmnopqrst" for b in "abcdefghijklmnopqrst"]
    net = nn.Sequential(*[nn.Linear(4, 4) for _ in range(4)]).to(dev)
    with torch.no_grad():
        for n in names: np.save(f"feat/{n}.npy", net(torch.randn(4, device=dev)).cpu().numpy())
    feats = [np.load(f"feat/{n}.npy") for n in names]
    """,
    "a save on a rare draw": """
    for i in range(30000):
        l = step()
        if random.random() < 0.001:
            torch.save(model.state_dict(), "snap.pt")
    torch.load("snap.pt")
    """,
    "a save by the clock": """
    last = time.time()
    for i in range(200000):
        step()
        if time.time() - last > 5:
            torch.save(model.state_dict(), "latest.pt")
            last = time.time()
    model.load_state_dict(torch.load("latest.pt"))
    """,
    "a test on a rate that decays": """
    eps = 1.0
    for i in range(20000):
        step()
        eps *= 0.999
        if eps < 0.01:
            greedy = model.state_dict()
    print(len(greedy))
    """,
    "a test on the scheduler's rate": """
    sched = torch.optim.lr_scheduler.StepLR(opt, 5000, 0.1)
    for i in range(20000):
        step()
        sched.step()
        if sched.get_last_lr()[0] < 0.0005: final = model.weight
    print(final.shape)
    """,
    "the final rate": """
    sched = torch.optim.lr_scheduler.StepLR(opt, 5000, 0.1)
    for i in range(20000):
        step()
        sched.step()
    assert opt.param_groups[0]["lr"] < 1e-5
    """,
    "a model that grows": """
    size, depth = 4, 0
    blocks = nn.ModuleList()
    for i in range(1, 40001):
        step()
        if i % 5000 == 0:
            blocks.append(nn.Upsample(scale_factor=2))
            size *= 2
    x = torch.zeros(1, 1, 4, 4, device=dev)
    for b in blocks: x = b(x)
    print((x + torch.zeros(1, 1, 1024, 1024, device=dev)).shape)
    """,
    "two periods of one branch": """
    ls = []
    for i in range(20000):
        l = step()
        if i % 7 == 0 or i % 100 == 0: ls.append(l.item())
    print(np.array(ls) + np.array([i for i in range(20000) if i % 7 == 0 or i % 100 == 0]))
    """,
    "counts of sorted labels": """
    from collections import Counter
    seen = Counter()
    ds = torch.utils.data.TensorDataset(torch.randn(2000, 4), torch.arange(2000) // 200)
    for x, y in torch.utils.data.DataLoader(ds, 8):
        step(x)
        seen.update(y.tolist())
    print([1 / seen[c] for c in range(10)])
    """,
    "features by sorted labels": """
    from collections import defaultdict
    ds = torch.utils.data.TensorDataset(torch.randn(900, 4), torch.arange(900) // 90)
    dl = torch.utils.data.DataLoader(ds, 4)
    by = defaultdict(list)
    with torch.no_grad():
        for x, y in dl:
            for f, c in zip(model(x.to(dev)), y.tolist()): by[c].append(f)
    protos = torch.stack([torch.stack(v).mean(0) for v in by.values()])
    print(protos + torch.zeros(10, 3, device=dev))
    """,
    "variables that swap": """
    a, b = 4, 5
    for i in range(20002):
        step()
        a, b = b, a
    step(torch.randn(8, a))
    for i in range(20001):
        step()
        a, b = b, a
    step(torch.randn(8, b))
    """,
    "a child that reads what was written": """
    import subprocess
    os.makedirs("runs/a")
    open("runs/a/x.txt", "w").write("1")
    print(subprocess.check_output(["cat", "runs/a/x.txt"]))
    """,
    "a key that is a made-up label": """
    names = [chr(97 + n) for n in range(3)]
    found = {names[label]: 1 for label in model(torch.ones(1, 4).cuda()).argmax(1).tolist()}
    print(found["a"], found["b"])
    """,
    "an index into what made-up scores have kept": """
    kept = [s for s in model(torch.ones(4).cuda()).tolist() if s > 0.99]
    print(kept[0])
    """,
    "a divisor that is made up": """
    print(1 / int(step().item()))
    """,
}

# The last line fails, whatever the made-up values are.
WRONG = {
    "a misspelt key": """
    for e in range(5):
        m = {"val_loss": step().item()}
        print(m["valid_loss"])
    """,
    "too few values to format": """
    for e in range(5):
        l = step().item()
        print("epoch {} loss {:.3f} acc {:.3f}".format(e, l))
    """,
    "a float formatted as an integer": """
    l = step().item()
    print(f"{l:d}")
    """,
    "item twice": """
    l = step().item()
    print(l.item())
    """,
    "a count that stays 0": """
    total, n = 0, 0
    for e in range(5): total += step().item()
    print(total / n)
    """,
    "an index past the history": """
    h = []
    for e in range(5): h.append(step().item())
    print(h[5])
    """,
    "a missing folder after a child": """
    import subprocess
    sha = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True).stdout
    for e in range(5): step()
    torch.save(model.state_dict(), "ckpts/final.pt")
    """,
    "a tensor in JSON": """
    import json
    json.dumps({"loss": step()})
    """,
    "a real label beside a made-up one": """
    tags, guesses = ["O", "PER"], model(torch.ones(2, 4).cuda())[:, :2].argmax(1).tolist()
    pairs = [(tags[a], tags[b]) for a, b in zip(guesses, [0, -100])]
    """,
    "the branch that stops early": """
    best, waited = 9, 0
    for epoch in range(100):
        if (loss := step().item()) < best:
            best, waited = loss, 0
        else:
            waited += 1
            if waited >= 10:
                print("stopped in", epochs)
    """,
    "a long batch after the skip, in a variable that each iteration sets": """
    for width in [2, 3, 4] * 300 + [5]:
        x = torch.ones(8, width)
        x = x.cuda()
        model(nn.functional.pad(x, (0, max(4 - width, 0)))).sum().backward()
    """,
    "an iterator that runs out": """
    batches = iter(torch.utils.data.DataLoader(torch.ones(800, 4), 2))
    for _ in range(500):
        step(next(batches))
    """,
    "a mask of 255s": """
    mask = (torch.rand(8, 3, 64, 64) > 0.5).to(torch.uint8).mul(255).cuda().float()
    scores = model(torch.ones(8, 64, 64, 4).cuda()).permute(0, 3, 1, 2).sigmoid()
    nn.functional.binary_cross_entropy(scores, mask.clone().div_(255))
    nn.functional.binary_cross_entropy(scores, mask)
    """,
}
