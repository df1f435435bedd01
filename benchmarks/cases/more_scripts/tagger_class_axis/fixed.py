import random

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

VOCAB, TAGS = 200, 9
random.seed(0)
sentences = []
for _ in range(90):
    n = random.randint(12, 20)
    sentences.append(([random.randrange(1, VOCAB) for _ in range(n)], [random.randrange(TAGS) for _ in range(n)]))


def collate(batch):
    words, tags = zip(*batch)
    words = pad_sequence([torch.tensor(w) for w in words], batch_first=True)
    tags = pad_sequence([torch.tensor(t) for t in tags], batch_first=True, padding_value=-100)
    return words, tags


class Tagger(nn.Module):
    def __init__(self, width=48):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, width, padding_idx=0)
        self.lstm = nn.LSTM(width, width, batch_first=True, bidirectional=True)
        self.out = nn.Linear(2 * width, TAGS)

    def forward(self, words):
        return self.out(self.lstm(self.embed(words))[0])


model = Tagger()
optimizer = torch.optim.Adam(model.parameters())
criterion = nn.CrossEntropyLoss()
for epoch in range(2):
    for words, tags in DataLoader(sentences, batch_size=16, collate_fn=collate):
        loss = criterion(model(words).view(-1, TAGS), tags.view(-1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
