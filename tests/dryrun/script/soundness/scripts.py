"""Generates small training scripts whose ends depend on all that their loops have done."""

import random
import textwrap
from dataclasses import dataclass


@dataclass(frozen=True)
class Habit:
    """Lines for before the loops, each epoch's start, each step, each epoch's end, and the end.

    `$name` is a variable that lives through the run: a global, a local or an attribute.
    """

    setup: str = ""
    start: str = ""
    step: str = ""
    finish: str = ""
    end: str = ""
    in_order: bool = False


def habits(rng):
    k, j = rng.choice([2, 3, 4, 5, 7, 10]), rng.choice([6, 9, 15, 25])
    return [
        Habit("$losses = []", "", "$losses.append(loss.item())", "",
              "np.array($losses).reshape(EPOCHS, BATCHES)"),
        Habit("$seen = 0", "", "$seen += len(y)", "", "assert $seen == EPOCHS * N"),
        Habit("", "$guesses = []", "$guesses.append(out.argmax(1).cpu())",
              "print((torch.cat($guesses) == Y).float().mean())", in_order=True),
        Habit("", "$scores = np.zeros((0, 3))",
              "$scores = np.concatenate([$scores, out.detach().cpu().numpy()])",
              "print(($scores.argmax(1) == Y.numpy()).mean())"),
        Habit("", "$joined = torch.empty(0, 3, device=device)",
              "$joined = torch.cat([$joined, out.detach()])",
              "F.cross_entropy($joined, Y.to(device))"),
        Habit("", "$truth, $said = [], []",
              "$truth.extend(y.tolist())\n$said.extend(out.argmax(1).tolist())",
              "assert len($truth) == len($said) == N\nassert sorted($truth) == sorted(Y.tolist())"),
        Habit("", "$table, $row = np.full(N, -1), 0",
              "$table[$row : $row + len(y)] = y.cpu().numpy()\n$row += len(y)",
              "F.one_hot(torch.from_numpy($table), 3)\nassert $table.min() >= 0"),
        Habit("$history = {}", "", "", "$history[epoch] = loss.item()",
              "print([$history[e] for e in range(EPOCHS)])"),
        Habit("$curves = defaultdict(list)", "", "", "$curves['loss'].append(loss.item())",
              "np.stack([np.arange(EPOCHS), $curves['loss']])"),
        Habit(f"$recent = deque(maxlen={j})", "", "$recent.append(loss.detach())", "",
              f"torch.stack(list($recent)).view(min({j}, EPOCHS * BATCHES))"),
        Habit(f"$ring, $at, $size = [None] * {j}, 0, 0", "",
              f"$ring[$at] = x[0]\n$at = ($at + 1) % {j}\n$size = min($size + 1, {j})", "",
              "model(torch.stack($ring[: $size]))"),
        Habit(f"$slots, $head = torch.zeros({j}, 4), 0", "",
              f"$slots[$head] = x[0].cpu()\n$head += 1\nif $head == {j}:\n    $head = 0", "",
              f"assert $head == EPOCHS * BATCHES % {j}"),
        Habit("$cycle = OneCycleLR(optimizer, 0.1, total_steps=EPOCHS * BATCHES)", "",
              "$cycle.step()", "", "assert $cycle.last_epoch == EPOCHS * BATCHES"),
        Habit("$decay = StepLR(optimizer, 3)", "", "", "$decay.step()",
              "assert $decay.last_epoch == EPOCHS"),
        Habit("$logged, $n = [], 0", "",
              f"$n += 1\nif $n % {k} == 0:\n    $logged.append(loss.item())", "",
              f"np.stack([np.arange({k}, EPOCHS * BATCHES + 1, {k}), $logged])"),
        Habit("$micro = $updates = 0\n$marks = []", "",
              f"$micro += 1\nif not $micro % {k}:\n    $updates += 1\n"
              "    if $updates % 3 == 1:\n        $marks.append($updates)", "",
              f"assert len($marks) == (EPOCHS * BATCHES // {k} + 2) // 3"),
        Habit("$waited, $rounds = 0, 0", "",
              f"$waited += 1\nif $waited >= {k}:\n    $waited = 0\n    $rounds += 1", "",
              f"assert $rounds == EPOCHS * BATCHES // {k}"),
        Habit("os.makedirs('out/saved')", "", "",
              "torch.save(model.state_dict(), f'out/saved/{epoch}.pt')",
              "model.load_state_dict(torch.load(f'out/saved/{EPOCHS // 2}.pt'))\n"
              "assert len(os.listdir('out/saved')) == EPOCHS"),
        Habit("", "", "",
              "torch.save(optimizer.state_dict(), f'last_{epoch:03d}.pt')\n"
              "if epoch >= 2:\n    os.remove(f'last_{epoch - 2:03d}.pt')",
              "optimizer.load_state_dict(torch.load(sorted(glob.glob('last_*.pt'))[-1]))"),
        Habit("$best = math.inf", "", "",
              "if (score := float(np.mean([loss.item()]))) < $best:\n"
              "    $best, $best_epoch = score, epoch\n"
              "    torch.save({'m': model.state_dict(), 'best': $best}, f'best_{epoch}.pt')",
              "model.load_state_dict(torch.load(f'best_{$best_epoch}.pt')['m'])"),
        Habit("$top, $kept = -1.0, None", "", "",
              "acc = (out.argmax(1) == y).sum().item() / len(y)\nis_top = acc > $top\n"
              "if is_top:\n    $top, $kept = acc, copy.deepcopy(model.state_dict())",
              "model.load_state_dict($kept)"),
        Habit("", "", "",
              "with open('log.csv', 'a') as log:\n    log.write(f'{epoch},{loss.item()}\\n')",
              "with open('log.csv') as log:\n    rows = [line.split(',') for line in log]\n"
              "np.array(rows, dtype=float).reshape(EPOCHS, 2)"),
        Habit("$epsilon = 1.0", "", "$epsilon = max(0.01, $epsilon * 0.9)", "",
              "assert $epsilon < 0.9 ** min(EPOCHS * BATCHES - 1, 40)"),
        Habit("$hits = torch.zeros(3, dtype=torch.long)", "",
              "$hits += torch.bincount(y.cpu(), minlength=3)", "",
              "assert $hits.sum() == EPOCHS * N"),
        Habit("$confident = []", "",
              "$confident.append(x[out.softmax(1).max(1).values > 0.2])", "",
              "model(torch.cat($confident))"),
        Habit("", "", "assert torch.isfinite(loss) and loss.item() >= 0\n"
              "if math.isnan(loss.item()):\n    raise ValueError('diverged')"),
        Habit("$tokens = 0", "", "$tokens += int(y.sum())", "",
              "assert $tokens == EPOCHS * int(Y.sum())"),
        Habit("$samples = []", "", "",
              f"if epoch in (1, {k}, {j}):\n    $samples.append(out[0].detach())",
              f"torch.stack($samples).view(sum(e < EPOCHS for e in (1, {k}, {j})), 3)"),
        Habit("$extra = None", f"if epoch == {min(k, 3)}:\n    $extra = nn.Linear(3, 1).to(device)",
              "if $extra is not None:\n    $extra(out)", "", "$extra(out)"),
        Habit("$grid = torch.zeros(EPOCHS)", "", "", "$grid[epoch] = loss.item() + 1",
              "assert ($grid > 0).all()\nprint(1 / $grid.min().item())"),
        Habit("$meter = Meter()", "", "$meter.add(loss.item(), len(y))", "",
              "assert $meter.count == EPOCHS * N\nprint(math.log($meter.total / $meter.count))"),
        Habit("$ticket = itertools.count()", "", "$last = next($ticket)", "",
              "assert $last == EPOCHS * BATCHES - 1"),
        Habit("$todo = list(range(EPOCHS * BATCHES))", "", "$todo.pop()", "", "assert not $todo"),
        Habit("$text = ''", "", "", "$text += '.'", "assert len($text) == EPOCHS"),
        Habit("$flip = True", "", "$flip = not $flip", "",
              "assert $flip == (EPOCHS * BATCHES % 2 == 0)"),
    ]  # fmt: skip


def mistakes(rng):
    late = rng.randint(3, 4)
    return [
        Habit(step="x.view(BATCH, 2, 2)"),
        Habit(finish=f"if epoch == {late}:\n    model(x.double())"),
        Habit("$t = 0", step=f"$t += 1\nif $t % {late * 7} == 0:\n    model(x[:, :3])"),
        Habit(end="model(torch.zeros(2, 5, device=device))"),
        Habit("$lap = OneCycleLR(optimizer, 0.1, total_steps=EPOCHS * BATCHES - 3)",
              step="$lap.step()"),
        Habit(end="torch.save(model.state_dict(), 'nowhere/model.pt')"),
        Habit("$means = []", finish="$means.append(loss.item())",
              end="np.stack([np.arange(EPOCHS + 1), $means])"),
    ]  # fmt: skip


HEAD = """\
import copy, glob, itertools, math, os
from collections import defaultdict, deque
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.lr_scheduler import OneCycleLR, StepLR
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
EPOCHS, N, BATCH = {epochs}, {samples}, {batch}
BATCHES = math.ceil(N / BATCH)
X, Y = torch.randn(N, 4), torch.randint(3, (N,))
loader = DataLoader(TensorDataset(X, Y), BATCH, shuffle={shuffle})
model = nn.Linear(4, 3).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)


class Meter:
    def __init__(self):
        self.total = self.count = 0

    def add(self, value, n):
        self.total += value * n
        self.count += n


def batches():
    for first in range(0, N, BATCH):
        yield X[first : first + BATCH], Y[first : first + BATCH]

"""
STEP = """\
x, y = x.to(device), y.to(device)
out = model(x)
loss = F.cross_entropy(out, y)
optimizer.zero_grad()
loss.backward()
optimizer.step()"""
# Each with the lines that open its body, and those that close it.
OUTER = [
    ("for epoch in range(EPOCHS):", "", ""),
    ("for epoch, _ in enumerate([0.1] * EPOCHS):", "", ""),
    ("epoch = 0\nwhile epoch < EPOCHS:", "", "epoch += 1"),
    ("epoch = -1\nwhile True:", "epoch += 1", "if epoch + 1 >= EPOCHS:\n    break"),
    ("for epoch in itertools.count():", "if epoch == EPOCHS:\n    break", ""),
]
INNER = [
    ("for x, y in loader:", "", ""),
    ("for i, (x, y) in enumerate(loader):", "", ""),
    ("for x, y in batches():", "", ""),
    ("for x, y in zip(X.split(BATCH), Y.split(BATCH)):", "", ""),
    ("for i in range(0, N, BATCH):", "x, y = X[i : i + BATCH], Y[i : i + BATCH]", ""),
    ("stream = iter(loader)\nfor _ in range(len(loader)):", "x, y = next(stream)", ""),
    ("i = 0\nwhile i < N:", "x, y = X[i : i + BATCH], Y[i : i + BATCH]", "i += BATCH"),
]


def _block(*parts):
    return "\n".join(part for part in parts if part)


def _under(header, *parts):
    return f"{header}\n{textwrap.indent(_block(*parts), '    ')}"


def generate(seed):
    """Return a script. About one in five has a mistake."""
    rng = random.Random(seed)
    chosen = rng.sample(habits(rng), rng.randint(1, 3))
    if rng.random() < 0.2:
        chosen.append(rng.choice(mistakes(rng)))
    batch = rng.choice([4, 5, 8])
    head = HEAD.format(
        epochs=rng.randint(5, 16),
        samples=rng.randint(6 * batch, 18 * batch),
        batch=batch,
        shuffle=rng.random() < 0.5 and not any(habit.in_order for habit in chosen),
    )
    setup, start, step, finish, end = (
        _block(*(getattr(habit, part) for habit in chosen))
        for part in ("setup", "start", "step", "finish", "end")
    )
    outer, inner = rng.choice(OUTER), rng.choice(INNER)
    steps = _under(inner[0], inner[1], STEP, step, inner[2])
    body = _block(setup, _under(outer[0], outer[1], start, steps, finish, outer[2]), end)
    match rng.choice(["module", "function", "class"]):
        case "module":
            return f"{head}\n{body.replace('$', '')}\n"
        case "function":
            return f"{head}\n{_under('def main():', body.replace('$', ''))}\n\n\nmain()\n"
    method = _under("def fit(self):", body.replace("$", "self."))
    return f"{head}\n{_under('class Trainer:', method)}\n\n\nTrainer().fit()\n"
