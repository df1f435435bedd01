import json
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, Dataset

AMINO = "ACDEFGHIKLMNPQRSTVWY"
MAX_LEN = 64


class Chains(Dataset):
    def __init__(self, path):
        with open(path) as f:
            self.rows = [json.loads(line) for line in f]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, i):
        seq = self.rows[i]["seq"]
        return torch.tensor([AMINO.index(a) + 1 for a in seq]), self.rows[i]["tm"]


def collate(batch):
    seqs, tm = zip(*batch)
    return nn.utils.rnn.pad_sequence(seqs, batch_first=True), torch.tensor(tm)


class Stability(nn.Module):
    def __init__(self):
        super().__init__()
        self.tok, self.pos = nn.Embedding(21, 16), nn.Embedding(MAX_LEN, 16)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.head = nn.Linear(16, 1)

    def forward(self, ids):
        x = self.tok(ids) + self.pos(torch.arange(ids.size(1), device=ids.device))
        return self.head(self.layer(x, src_key_padding_mask=ids == 0)[:, 0]).squeeze(-1)


torch.manual_seed(3)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = Stability().to(device)
opt = torch.optim.AdamW(model.parameters())
loader = DataLoader(Chains("chains.jsonl"), 16, shuffle=True, collate_fn=collate)
for epoch in range(2):
    for ids, tm in loader:
        opt.zero_grad()
        F.mse_loss(model(ids.to(device)), tm.to(device)).backward()
        opt.step()
