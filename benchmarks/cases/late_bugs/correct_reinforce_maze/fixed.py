import numpy as np
import torch
import torch.nn as nn
from torch.distributions import Categorical


class Maze:
    MOVES = {0: (0, 1), 1: (1, 0), 2: (0, -1), 3: (-1, 0)}

    def reset(self):
        self.pos, self.t = np.zeros(2, int), 0
        return self.pos / 3

    def step(self, action):
        self.pos, self.t = np.clip(self.pos + self.MOVES[action], 0, 3), self.t + 1
        won = bool((self.pos == 3).all())
        return self.pos / 3, 1.0 if won else -0.05, won or self.t >= 15


device = "cuda" if torch.cuda.is_available() else "cpu"
env = Maze()
policy = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 4)).to(device)
opt = torch.optim.Adam(policy.parameters(), 0.01)
running = 0.0
for episode in range(25):
    obs, done, log_probs, rewards = env.reset(), False, [], []
    while not done:
        pi = Categorical(logits=policy(torch.as_tensor(obs, dtype=torch.float32, device=device)))
        action = pi.sample()
        obs, reward, done = env.step(action.item())
        log_probs.append(pi.log_prob(action))
        rewards.append(reward)
    returns, g = [], 0.0
    for r in reversed(rewards):
        g = r + 0.99 * g
        returns.insert(0, g)
    returns = torch.tensor(returns, device=device)
    loss = -(torch.stack(log_probs) * (returns - returns.mean()) / (returns.std() + 1e-8)).sum()
    opt.zero_grad()
    loss.backward()
    opt.step()
    running = 0.9 * running + 0.1 * sum(rewards)
    if running > 0.6:
        print("solved at", episode)
        break
