import random
from collections import deque, namedtuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

Transition = namedtuple("Transition", "state action reward after done")


class Corridor:
    def reset(self):
        self.state = np.zeros(4, dtype=np.float32)
        return self.state

    def step(self, action):
        self.state = (self.state + (action - 0.5) * np.random.rand(4)).astype(np.float32)
        return self.state, float(self.state[0]), abs(self.state[0]) > 2


class Agent:
    def __init__(self, inputs, actions):
        self.net = nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, actions))
        self.optimizer = torch.optim.Adam(self.net.parameters())
        self.memory = deque(maxlen=1000)

    def act(self, state):
        if random.random() < 0.2:
            return random.randrange(2)
        return self.net(torch.from_numpy(state)).argmax().item()

    def learn(self, size=32):
        if len(self.memory) < size:
            return
        batch = Transition(*zip(*random.sample(self.memory, size)))
        states = torch.FloatTensor(np.array(batch.state))
        after = torch.FloatTensor(np.array(batch.after))
        actions = torch.LongTensor(batch.action)
        rewards, done = torch.FloatTensor(batch.reward), torch.FloatTensor(np.array(batch.done))
        value = self.net(states).gather(1, actions).squeeze(1)
        target = rewards + 0.99 * (1 - done) * self.net(after).max(1)[0].detach()
        self.optimizer.zero_grad()
        F.mse_loss(value, target).backward()
        self.optimizer.step()


env, agent = Corridor(), Agent(4, 2)
for episode in range(5):
    state = env.reset()
    for _ in range(30):
        action = agent.act(state)
        after, reward, done = env.step(action)
        agent.memory.append(Transition(state, action, reward, after, done))
        agent.learn()
        state = after
        if done:
            break
