import json

import torch
from torch import nn

config = json.loads('{"vocab": 50, "width": 32, "heads": 4, "source": 11, "target": 9, "batch": 6}')


class Translator(nn.Module):
    def __init__(self, vocab, width, heads, **_):
        super().__init__()
        self.embed = nn.Embedding(vocab, width)
        self.core = nn.Transformer(width, heads, 1, 1, 64, batch_first=True)
        self.out = nn.Linear(width, vocab)

    def forward(self, source, target, mask):
        return self.out(self.core(self.embed(source), self.embed(target), tgt_mask=mask, src_key_padding_mask=source == 0))


def batches(count):
    for _ in range(count):
        yield (
            torch.randint(1, config["vocab"], (config["batch"], config["source"])),
            torch.randint(1, config["vocab"], (config["batch"], config["target"])),
        )


model = Translator(**config)
optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.98))
for step, (source, target) in enumerate(batches(5)):
    given, wanted = target[:, :-1], target[:, 1:]
    mask = nn.Transformer.generate_square_subsequent_mask(given.size(1))
    logits = model(source, given, mask)
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), wanted.reshape(-1), label_smoothing=0.1)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
