"""The expressions that random programs are made of.

`{a}` and `{b}` are tensors in scope, `{i}` and `{j}` axes of `{a}`, `{k}` a small number, `{last}`
and `{channels}` sizes that a constructor can know, and `{out}` a width. Whatever torch refuses
is dropped, or kept as a planted fault.
"""


def _lines(text):
    return [line.strip() for line in text.strip().splitlines()]


EXPRESSIONS = _lines("""
    {a} + {b}
    {a} * {b}
    {a} - {b}.mean()
    {a} / {k}
    {a} * 0.5
    {a} // {k}
    {a} > 0
    {a} == {b}
    -{a}
    {a}.abs().sqrt()
    {a}.float()
    {a}.double()
    {a}.long()
    {a}.to(torch.bfloat16)
    {a}.to({b}.dtype)
    {a}.type_as({b})
    {a}.detach().clone()
    {a}.clamp(min=0)
    torch.maximum({a}, {b})
    torch.where({a} > 0, {a}, {b})
    {a}.masked_fill({b} > 0, 0)
    {a} @ {b}
    {a} @ {b}.transpose(-1, -2)
    {a}.mT @ {b}
    torch.bmm({a}, {b}.transpose(1, 2))
    torch.einsum("...ik,...jk->...ij", {a}, {b})
    torch.einsum("bij,bi->bj", {a}, {b})
    {a}.sum({i})
    {a}.mean({i}, keepdim=True)
    {a}.amax(({i}, {j}))
    {a}.max({i}).values
    {a}.argmax({i})
    {a}.norm(dim={i})
    {a}.cumsum({i})
    {a}.softmax({i})
    {a}.topk({k}, dim={i})[0]
    {a}.sort({i})[1]
    {a}.transpose({i}, {j})
    {a}.movedim({i}, {j})
    {a}.permute(0, 2, 1)
    {a}.permute(0, 2, 3, 1)
    {a}.flatten(1)
    {a}.flatten({i}, {j})
    {a}.unflatten({i}, ({k}, -1))
    {a}.reshape({a}.shape[0], -1)
    {a}.reshape(-1, {a}.shape[-1])
    {a}.reshape(-1, {k})
    {a}.reshape(*{a}.shape[:-1], {k}, {a}.size(-1) // {k})
    {a}.contiguous().view({a}.size(0), {k}, -1)
    {a}.reshape({b}.shape)
    {a}.unsqueeze({i})
    {a}.squeeze({i})
    {a}.squeeze()
    {a}.expand_as({b})
    {a}[None].expand({k}, *{a}.shape)
    {a}.repeat_interleave({k}, dim={i})
    {a}.tile(({k},))
    {a}.flip({i})
    {a}.roll({k}, {i})
    {a}.tril()
    {a}[0]
    {a}[:, -1]
    {a}[:, {k}]
    {a}[:, 1:]
    {a}[:, :-1]
    {a}[:, :{k}]
    {a}[:, -{k}:]
    {a}[..., ::{k}]
    {a}[..., 1::2]
    {a}[..., : {a}.shape[-1] // 2]
    {a}[:, : {b}.shape[-1]]
    {a}[:, None]
    {a}[..., None]
    {a}[{b} > 0]
    {a}[{b}.long() * 0]
    {a}[torch.arange({a}.size(0), device={a}.device), 0]
    {a}.narrow({i}, 0, {k})
    {a}.gather({i}, {b}.long() * 0)
    {a}.index_select({i}, {b}.long().flatten()[:{k}] * 0)
    {a}.chunk({k}, {i})[0]
    {a}.chunk({k}, {i})[-1]
    {a}.split({k}, {i})[0]
    {a}.split({k}, {i})[-1]
    {a}.unbind({i})[0]
    {a}.unfold({i}, {k}, 2)
    torch.cat([{a}, {b}], {i})
    torch.cat(({a}, {a}, {b}), dim={i})
    torch.stack([{a}, {b}], {i})
    torch.zeros_like({a})
    {a}.new_ones({a}.shape[{i}], {k})
    torch.arange({a}.shape[{i}], device={a}.device)
    torch.arange(1, {a}.shape[{i}], {k}, device={a}.device)
    torch.ones({a}.size({i}), {a}.size({j}), device={a}.device, dtype={a}.dtype)
    F.relu({a})
    F.gelu({a})
    F.glu({a}, {i})
    F.normalize({a}, dim={i})
    F.log_softmax({a}, dim={i})
    F.dropout({a}, 0.1)
    F.layer_norm({a}, {a}.shape[-1:])
    F.pad({a}, ({k}, 0))
    F.pad({a}, (0, 0, 1, -1))
    F.pad({a}, (0, -{a}.shape[-1] % {k}))
    F.pad({a}, (1, {k}), mode="reflect")
    F.max_pool2d({a}, {k})
    F.max_pool1d({a}, 3, 2, 1, ceil_mode=True)
    F.avg_pool2d({a}, {k}, 2, ceil_mode=True)
    F.adaptive_avg_pool2d({a}, {k})
    F.interpolate({a}, scale_factor={k})
    F.interpolate({a}, scale_factor=0.5)
    F.interpolate({a}, size={b}.shape[2:])
    F.pixel_unshuffle({a}, 2)
    F.pixel_shuffle({a}, 2)
    F.unfold({a}, {k}, stride=2)
    F.one_hot({a}.long() * 0, {k})
    F.linear({a}, {b})
    F.scaled_dot_product_attention({a}, {b}, {b})
    F.cosine_similarity({a}, {b}, dim={i})
    F.mse_loss({a}, {b}, reduction="none")
    F.cross_entropy({a}, {b}.long() * 0, reduction="none")
    F.binary_cross_entropy_with_logits({a}, {b})
    rearrange({a}, "b n (h e) -> b h n e", h={k})
    rearrange({a}, "b c (h p) (w q) -> b (h w) (p q c)", p=2, q=2)
    rearrange({a}, "b ... c -> b c (...)")
    reduce({a}, "b n ... -> b ...", "sum")
""")

LAYERS = [
    tuple(part.strip() for part in line.split("|"))
    for line in _lines("""
    nn.Linear({last}, {out})                                   | {layer}({a})
    nn.Linear({last}, {last})                                  | {a} + {layer}({a})
    nn.Linear({last}, {out})                                   | {a} @ {layer}.weight.T
    nn.LazyLinear({out})                                       | {layer}({a})
    nn.LayerNorm({last})                                       | {layer}({a})
    nn.RMSNorm({last})                                         | {layer}({a})
    nn.Embedding(7, {out})                                     | {layer}({a})
    nn.Conv1d({channels}, {out}, {k}, padding=1)               | {layer}({a})
    nn.Conv2d({channels}, {out}, {k}, stride=2, padding=1)     | {layer}({a})
    nn.Conv2d({channels}, {channels}, 3, padding="same")       | {layer}({a})
    nn.Conv2d({channels}, {out}, 2, dilation={k})              | {layer}({a})
    nn.ConvTranspose2d({channels}, {channels}, {k}, stride=2)  | {layer}({a})
    nn.BatchNorm1d({channels})                                 | {layer}({a})
    nn.BatchNorm2d({channels})                                 | {layer}({a})
    nn.GroupNorm(1, {channels})                                | {layer}({a})
    nn.PReLU({channels})                                       | {layer}({a})
    nn.GRU({last}, {out}, batch_first=True)                    | {layer}({a})[0]
    nn.GRU({last}, {out}, {k}, bidirectional=True)             | {layer}({a})[1]
    nn.LSTM({last}, {out})                                     | {layer}({a})[1][1]
    nn.GRUCell({last}, {last})                                 | {layer}({a}, {b})
    nn.MultiheadAttention({last}, 1, batch_first=True)         | {layer}({a}, {b}, {b})[0]
    nn.MultiheadAttention({last}, 1)                           | {layer}({a}, {b}, {b})[1]
    nn.TransformerEncoderLayer({last}, 1, 4, batch_first=True) | {layer}({a})
    nn.Sequential(nn.Linear({last}, {out}), nn.Tanh(), nn.Linear({out}, {k})) | {layer}({a})
    nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())       | {layer}({a})
    nn.Sequential(nn.MaxPool2d(2), nn.Upsample(scale_factor=2)) | {a} + {layer}({a})
    nn.Parameter(torch.ones({last}))                           | {a} * {layer}
    nn.Parameter(torch.ones(1, 16, {last}))                    | {a} + {layer}[:, : {a}.size(1)]
""")
]

CONDITIONS = _lines("""
    {a}.shape[{i}] % 2 == 0
    {a}.size({i}) > {k}
    {a}.shape[{i}] != {b}.shape[-1]
    {a}.shape[{i}] == 1
    {a}.dim() == {k}
    {a}.dtype == torch.float32
    {a}.shape == {b}.shape
    torch.randn_like({a}.float()).sum() > 0
""")
MODES = ["self.training", "not self.training", "flag", "flag and self.training"]

GUARDS = _lines("""
    assert {a}.shape[{i}] % 2 == 0
    assert {a}.shape[{i}] >= {k}
    assert {a}.shape[{i}] == {b}.shape[{i}]
""")

LOOPS = _lines("""
    for _ in range({k}):
    for _ in range({a}.shape[{i}]):
    for _ in {a}[:2]:
""")

IN_PLACE = _lines("""
    {copy} += {b}
    {copy}[:, 0] = {b}[:, -1]
    {copy}.mul_({b})
    {copy}.unsqueeze_({i})
    {copy}.transpose_({i}, {j})
""")

# Python as people write it. Each sets `{v}`. `{step}` is an expression of `{v}`, which may or may
# not keep its shape, `{test}` is a condition, and `{t}` and `{u}` are fresh names.
SNIPPETS = """
{v} = {step} if {test} else {v}
--
{t} = 0
while {t} < {k}:
    {v} = {step}
    {t} += 1
--
while {v}.shape[-1] > {k}:
    {v} = {v}[..., ::2]
--
for {t} in range(4):
    if {test}:
        break
    {v} = {step}
else:
    {v} = {v}[None]
--
for {t} in range(3):
    if {t} == 1 or {test}:
        continue
    {v} = {step}
--
{t} = None
for {u} in range({a}.shape[{i}]):
    {t} = {v} if {t} is None else torch.cat([{t}, {v}], 0)
{v} = {t}
--
{t} = [{v}]
for {u} in range({k}):
    {v} = {step}
    {t}.append({v})
{t}.pop()
{v} = {t}[-1]
--
{t} = [{v}]
if {test}:
    {t}.append({v})
{v} = torch.stack({t})
--
{v} = torch.cat([{step} for {t} in range({k}) if {t} or {test}], -1)
--
{v} = sum({step} for {t} in range({k}))
--
for {t}, {u} in enumerate(zip([{v}, {b}], ({b}, {v}))):
    {v} = {u}[{t}]
--
{t} = {{"one": {v}}}
if {test}:
    {t}["two"] = {step}
{v} = {t}.get("two", {b})
--
def {t}({v}):
    if {test}:
        return {v}
    return {step}
{v} = {t}({t}({v}))
--
def {t}():
    nonlocal {v}
    {v} = {step}
if {test}:
    {t}()
--
{t} = lambda: {v}
{v} = {step}
{v} = {t}()
--
def {t}({v}, {u}):
    return {v} if {u} <= 0 else {t}({step}, {u} - 1)
{v} = {t}({v}, {k})
--
def {t}(*{u}, extra=None):
    return {u}[-1] if extra is None else extra
{v} = {t}(*[{b}, {step}], **({{"extra": {b}}} if {test} else {{}}))
--
*{t}, {u} = {v}.shape
{v} = {v}.reshape(*{t}, {k}, {u} // {k})
--
{t} = list({v}.shape)
{t}[{i}] += {k}
{v} = {v}.new_zeros({t})
--
{t} = {v}.shape[-1] % {k}
if {t}:
    {v} = F.pad({v}, (0, {k} - {t}))
{v} = {v}.unflatten(-1, (-1, {k}))
--
{t} = max({v}.size(0) - {k}, 1) if {test} else int({v}.size(0) * 0.5)
{v} = {v}[{t} - 1 :]
--
{t} = {u} = [{v}]
{u}[0] = {step}
{v}, {u} = {t}[0], {v}
--
try:
    assert {test}
    {v} = {step}
except AssertionError:
    {v} = {b}
--
with torch.no_grad():
    {v} = {step}
--
match {v}.dim():
    case 1 | 2:
        {v} = {v}[None]
    case {t} if {test}:
        {v} = {step}
""".strip().split("\n--\n")


MUTATIONS = """
{t} = {v}.to({v}.dtype)
{t}.unsqueeze_(0)
--
{t} = {v}.contiguous()
{v}.unsqueeze_(-1)
{v} = {t}
--
{t} = {v} if {test} else {v}.clone()
{t}.unsqueeze_(0)
--
{t} = {v} if {test} else {v}.clone()
{v}.data = {v}.data.double()
{v} = {t}
--
{t} = {{"one": {v}}}
{t}[json.loads('"one"')].unsqueeze_(0)
--
[{v}, {v}.clone()][json.loads("0")].data = torch.zeros({k}, dtype={v}.dtype)
--
getattr({v}, json.loads('"unsqueeze_"'))(0)
--
torch.utils.swap_tensors({v}, torch.zeros({k}, {k}))
--
{t} = types.SimpleNamespace(value={v})
setattr({t}, json.loads('"value"'), {step})
{v} = {t}.value
--
{t} = types.SimpleNamespace(size={k})
vars({t}).update(json.loads('{{"size": 5}}'))
{v} = {v}.new_zeros({t}.size)
--
{t} = types.SimpleNamespace(items=[{v}])
copy.copy({t}).items[0] = {step}
{v} = {t}.items[0]
--
{t} = [{v}]
with contextlib.ExitStack() as {u}:
    {u}.callback(lambda: {t}.append({step}))
{v} = {t}[-1]
--
with contextlib.ExitStack() as {u}:
    {u}.callback(lambda: {v}.unsqueeze_(0))
--
{t} = nn.Linear({k}, 2)
for {u} in torch.optim.SGD({t}.parameters()).param_groups[0]["params"]:
    {u}.data = {u}.data.double()
{v} = {t}.weight.detach()
--
{t} = nn.Linear({k}, 2)
{t}.load_state_dict(nn.Linear({k}, 2).double().state_dict(), assign=True)
{v} = {t}.bias.detach()
--
{t} = nn.Sequential(nn.Identity())
copy.copy({t})[0] = nn.Flatten(0)
{v} = {t}({v})
--
{t}, {u} = nn.Identity(), [{b}]
{t}.register_forward_hook(lambda *given: {u}.append(given[-1]))
{t}({v})
{v} = {u}[-1]
--
{t} = [{v}] * 2
for {u} in {t}:
    {u}.unsqueeze_(0)
--
for {u} in [{v} for _ in range({b}.size(0) * 0 + json.loads("1"))]:
    {u}.unsqueeze_(0)
""".strip().split("\n--\n")
"""Changes of `{v}` through an alias, or by code that the checker cannot follow."""
