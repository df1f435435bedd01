import argparse
import torch
import torch.nn as nn
import torch.nn.functional as F

p = argparse.ArgumentParser()
p.add_argument("--steps-per-stage", type=int, default=200000)
args = p.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"
WIDTHS = [32, 32, 32, 16]


class Generator(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.ConvTranspose2d(16, WIDTHS[0], 4)
        self.blocks = nn.ModuleList(nn.Conv2d(a, b, 3, padding=1) for a, b in zip(WIDTHS, WIDTHS[1:]))
        self.to_rgb = nn.ModuleList(nn.Conv2d(w, 3, 1) for w in WIDTHS)

    def forward(self, z, stage, alpha):
        x = self.stem(z)
        for block in self.blocks[:stage]:
            up = F.interpolate(x, scale_factor=2)
            x = F.leaky_relu(block(up), 0.2)
        rgb = self.to_rgb[stage](x)
        if stage > 0 and alpha < 1:
            rgb = alpha * rgb + (1 - alpha) * self.to_rgb[stage](up)
        return rgb.tanh()


G = Generator().to(device)
D = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.LeakyReLU(0.2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 1)).to(device)
opt_g, opt_d = (torch.optim.Adam(m.parameters(), 1e-3, betas=(0.0, 0.99)) for m in (G, D))
textures = torch.rand(64, 3, 32, 32) * 2 - 1
for step in range(len(WIDTHS) * args.steps_per_stage):
    stage = step // args.steps_per_stage
    alpha = min(1.0, 2 * (step % args.steps_per_stage) / args.steps_per_stage)
    real = F.adaptive_avg_pool2d(textures[torch.randint(64, (8,))].to(device), 4 * 2 ** stage)
    fake = G(torch.randn(8, 16, 1, 1, device=device), stage, alpha)
    d_loss = F.softplus(-D(real)).mean() + F.softplus(D(fake.detach())).mean()
    opt_d.zero_grad()
    d_loss.backward()
    opt_d.step()
    opt_g.zero_grad()
    F.softplus(-D(fake)).mean().backward()
    opt_g.step()
torch.save(G.state_dict(), "G.pt")
