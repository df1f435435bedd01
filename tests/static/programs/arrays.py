"""Tensors made from NumPy arrays, which are float64 unless they are told otherwise."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn


def sinusoids(length, width):
    table = np.zeros((length, width))
    angles = np.arange(length)[:, None] / np.power(10000, np.arange(0, width, 2) / width)
    table[:, 0::2], table[:, 1::2] = np.sin(angles), np.cos(angles)
    return table


def bad_float64_table(x: Float[Tensor, "batch n 8"]):
    table = torch.from_numpy(sinusoids(16, 8)).to(x.device)  # type is float64[16, 8]
    return nn.Linear(8, 2)(x + table[: x.size(1)])  # error: dtype


def good_float32_table(x: Float[Tensor, "batch n 8"]):
    table = torch.tensor(sinusoids(16, 8).astype(np.float32), device=x.device)
    return nn.Linear(8, 2)(x + table[: x.size(1)])  # type is float32[batch, n, 2]


def good_dtypes():
    steps, narrow = np.arange(4), np.ones(4, dtype="float32")
    narrow += steps
    a = torch.tensor(steps * 2)  # type is int64[4]
    b = torch.tensor(steps / 2)  # type is float64[4]
    c = torch.tensor(narrow * 2)  # type is float32[4]
    d = torch.tensor(narrow * steps)  # type is float64[4]
    e = torch.tensor(narrow * np.sqrt(2))  # type is float[4]
    f = torch.as_tensor(np.array([[0.5, 1], [2, 3]]))  # type is float64[2, 2]
    g = torch.tensor(np.cumprod(1 - np.linspace(0.1, 0.2, 5)))  # type is float64[5]
    return a, b, c, d, e, f, g


def good_shapes():
    grid = np.outer(np.arange(3), np.hanning(4))
    a = torch.tensor(np.concatenate([np.sin(grid), np.cos(grid)], axis=1))  # type is float64[3, 8]
    b = torch.tensor(np.stack([grid.T, grid.reshape(4, -1)]))  # type is float64[2, 4, 3]
    c = torch.tensor(np.random.normal(size=grid.shape)[0])  # type is float64[4]
    d = torch.ones(len(list(np.linspace(0, 1, 6)[2:])))  # type is float32[4]
    return a, b, c, d, grid[::-1]


def good_reshaped_in_place():
    one, other = np.zeros(12), np.zeros((3, 4))
    one.shape = (4, 3)
    other.resize((4, 3))
    return torch.ones(4, 3) + torch.from_numpy(one) + torch.from_numpy(other)


def good_tables():
    rates = np.array([[p / np.power(100, j / 4) for j in range(4)] for p in range(3)])
    narrow = torch.FloatTensor(rates)  # type is float32[3, 4]
    return narrow + torch.tensor(np.triu(rates, k=1))  # type is float64[3, 4]


def good_scalars_and_picks():
    table, rng = np.ones((6, 4), np.float32), np.random.default_rng(0)
    a = torch.tensor(table.astype(float)[0, 0])  # type is float64[]
    b = torch.tensor([table[0, 0], table[1, 1]])  # type is float32[2]
    c = torch.tensor(table[rng.integers(6, size=3), ::-1].copy())  # type is float32[3, 4]
    d = torch.tensor((table - table.mean(0)) / 255.0)  # type is float32[6, 4]
    e = torch.tensor(table > 0)  # type is bool[6, 4]
    f = torch.tensor(np.expand_dims(table, 0).argmax(axis=-1))  # type is int64[1, 6]
    g = torch.tensor(np.array([table[0], np.zeros(4)]))  # type is float64[2, 4]
    h = torch.tensor(table.astype(np.uint8) * table.astype(np.int8))  # type is int16[6, 4]
    i = torch.tensor(np.sqrt(table.astype(np.int16)))  # type is float32[6, 4]
    j = torch.from_numpy(torch.ones(2, 3).numpy().T)  # type is float32[3, 2]
    return a, b, c, d, e, f, g, h, i, j
