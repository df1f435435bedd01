"""Branches, loops, early exits and handlers."""

import math

import pytest
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn


def good_reassignment(x: Float[Tensor, "batch n 8"]) -> Float[Tensor, "batch 2 n 4"]:
    b, t, d = x.shape
    x = x.view(b, t, 2, d // 2)  # type is float[batch, n, 2, 4]
    return x.transpose(1, 2)


def bad_unpacking(x: Float[Tensor, "batch n 8"]):
    b, d = x.shape  # error: shape, unpacks 2 sizes
    return b, d


def good_starred(x: Float[Tensor, "batch n 8"]):
    *lead, d = x.shape
    return x.reshape(*lead, 2, d // 2)  # type is float[batch, n, 2, 4]


def good_branches_join(x: Float[Tensor, "batch 8"], wide: bool):
    if wide:
        x = torch.cat([x, x], 1)  # type is float[batch, 16]
    return x  # type is float[batch, ?]


def some_branch_fails(x: Float[Tensor, "batch 8"], flag: bool):
    if flag:
        return x @ x.new_ones(4, 4)  # error: shape
    return x


def some_failure_after_a_join(x: Float[Tensor, "batch 8"], wide: bool):
    if wide:
        x = torch.cat([x, x], 1)
    return x @ x.new_ones(8, 2)  # warning: shape, fails when wide is true


def bad_on_both_sides(x: Float[Tensor, "batch 8"], wide: bool):
    x = torch.cat([x, x], 1) if wide else x
    return x @ x.new_ones(3, 2)  # error: shape


def good_correlated_branches(x: Float[Tensor, "batch 8"], wide: bool):
    if wide:
        x = torch.cat([x, x], 1)
    weight = x.new_ones(16, 2) if wide else x.new_ones(8, 2)
    return x @ weight  # type is float[batch, 2]


def good_guarded(x: Float[Tensor, "batch h"]):
    if x.shape[1] % 2:
        return x
    return x[:, ::2] + x[:, 1::2]


def some_asserted(x: Float[Tensor, "batch h"]):
    assert x.shape[1] % 2 == 0
    return x.view(x.shape[0], 2, x.shape[1] // 2)


def some_raised(x: Float[Tensor, "batch h"]):
    if x.shape[1] % 2 != 0:
        raise ValueError("odd")
    return x.view(x.shape[0], 2, x.shape[1] // 2)


def some_unguarded(x: Float[Tensor, "batch h"]):
    return x.view(x.shape[0], 2, x.shape[1] // 2)  # warning: shape, only when h % 2 == 0


def bad_own_assertion(x: Float[Tensor, "batch 8"]):
    assert x.shape[1] == 4  # error: shape, never true


def good_padded_to_even(x: Float[Tensor, "batch 3 h w"]):
    h, w = x.shape[-2:]
    if h % 2 or w % 2:
        x = F.pad(x, (0, w % 2, 0, h % 2))
    return x[..., ::2, ::2] + x[..., 1::2, 1::2]


def good_dead_branch(x: Float[Tensor, "batch 8"]):
    if x.ndim == 3 or x.shape[0] < 1:
        return x.permute(0, 2, 1)
    return x


def good_unrolled(x: Float[Tensor, "batch 2"]):
    for _ in range(3):
        x = torch.cat([x, x], 1)
    return x  # type is float[batch, 16]


def bad_second_turn(x: Float[Tensor, "batch 8"]):
    layer = nn.Linear(8, 4)
    for _ in range(2):
        x = layer(x)  # error: shape, layer expects 8 features, got 4
    return x


def good_widened(x: Float[Tensor, "batch 2"], steps: int):
    same = x
    for _ in range(steps):
        x = torch.cat([x, x], 1)
        same = same.tanh()
    kept = same  # type is float[batch, 2]
    return x + kept.sum()  # type is float[batch, ?]


def good_steps_over_time(x: Float[Tensor, "batch n 8"]):
    state, outputs = x.new_zeros(x.shape[0], 8), []
    for t in range(x.shape[1]):
        state = state + x[:, t]
        outputs.append(state)
    return torch.stack(outputs, 1)  # type is float[batch, n, 8]


def bad_step_over_time(x: Float[Tensor, "batch n 8"]):
    state = x.new_zeros(x.shape[0], 4)
    for t in range(x.shape[1]):
        state = state + x[:, t]  # error: shape
    return state


def good_while(x: Float[Tensor, "batch 32"]):
    while x.shape[1] > 4:
        x = x[:, ::2]
    return x  # type is float[batch, 4]


def good_break(x: Float[Tensor, "batch 2"], flag: bool):
    for turn in range(5):
        if turn == 2:
            break
        x = x.repeat(1, 2)
    else:
        x = x.sum()
    y = x  # type is float[batch, 8]
    for _ in range(2):
        if flag:
            continue
        y = y.repeat(1, 2)
    return y  # type is float[batch, ?]


def good_comprehensions(x: Float[Tensor, "batch 6"]):
    parts = [x[:, i : i + 2] for i in range(0, 6, 2) if i != 2]
    named = {f"p{i}": part for i, part in enumerate(parts)}
    return torch.cat([named["p1"], sum(part for part in parts)], 1)  # type is float[batch, 4]


def good_rounding(x: Float[Tensor, "batch h"]):
    return x.new_zeros(math.ceil(x.shape[1] / 2))  # type is float[(h+1)//2]


def good_handled(x: Float[Tensor, "batch 8"]):
    try:
        y = x @ x.new_ones(4, 4)
    except RuntimeError:
        y = x
    with pytest.raises(RuntimeError):
        x.permute(0, 1, 2)
    return y


def bad_despite_finally(x: Float[Tensor, "batch 8"]):
    try:
        return x.permute(0, 1, 2)  # error: shape
    finally:
        x = None


def good_match(x: Float[Tensor, "batch 8"]):
    match x.shape:
        case (_, _, _):
            x = x.permute(0, 2, 1)
        case (rows, 8):
            x = x.view(rows, 2, 4)
    return x  # type is float[batch, 2, 4]


def good_in_place(x: Float[Tensor, "batch 8"]):
    alias = x = x.clone()
    x.unsqueeze_(0)
    return alias  # type is float[1, batch, 8]
