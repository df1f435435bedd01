import random
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader

PAD, BOS, EOS, V = 0, 1, 2, 30
device = "cuda" if torch.cuda.is_available() else "cpu"


class Seq2Seq(nn.Module):
    def __init__(self, h=32):
        super().__init__()
        self.emb = nn.Embedding(V, h, padding_idx=PAD)
        self.enc, self.dec = nn.GRU(h, h, batch_first=True), nn.GRU(h, h, batch_first=True)
        self.out = nn.Linear(h, V)

    def forward(self, src, tgt):
        return self.out(self.dec(self.emb(tgt), self.enc(self.emb(src))[1])[0])

    @torch.no_grad()
    def beam_search(self, src, k=3, max_len=12):
        state = self.enc(self.emb(src[None]))[1]
        seqs, scores = torch.full((1, 1), BOS, device=device), torch.zeros(1, device=device)
        for _ in range(max_len):
            out, state = self.dec(self.emb(seqs[:, -1:]), state)
            scores, flat = (scores[:, None] + self.out(out[:, 0]).log_softmax(-1)).view(-1).topk(k)
            beam = flat // V
            seqs = torch.cat([seqs[beam], (flat % V)[:, None]], 1)
            state = state[:, beam].contiguous()
            if seqs[0, -1].item() == EOS:
                break
        return seqs[0, 1:].tolist()


def collate(words):
    pad = lambda rows: nn.utils.rnn.pad_sequence([torch.tensor(r) for r in rows], batch_first=True)
    return pad(words), pad([[BOS] + w[::-1] + [EOS] for w in words])


words = [[random.randrange(3, V) for _ in range(random.randint(3, 9))] for _ in range(100)]
letters = ["<pad>", "<s>", "</s>"] + list("abcdefghijklmnopqrstuvwxyz'")
model = Seq2Seq().to(device)
opt = torch.optim.Adam(model.parameters())
for epoch in range(4):
    for src, tgt in DataLoader(words, 16, shuffle=True, collate_fn=collate):
        src, tgt = src.to(device), tgt.to(device)
        loss = F.cross_entropy(model(src, tgt[:, :-1]).transpose(1, 2), tgt[:, 1:], ignore_index=PAD)
        opt.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        opt.step()
model.eval()
for word in words[:3]:
    print("".join(letters[i] for i in model.beam_search(torch.tensor(word, device=device))))
