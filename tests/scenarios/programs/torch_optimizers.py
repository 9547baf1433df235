"""Iterations with several optimizers, and with changing ones. Iteration N has a range named "work N"."""

import torch
from torch.profiler import record_function


def optimizer(weight=None, kind=torch.optim.Adam):
    return kind([torch.ones(1) if weight is None else weight])


shared = torch.ones(1)
three, later = [optimizer() for _ in range(3)], [optimizer(), optimizer(kind=torch.optim.SGD)]
iterations = [three] * 6 + [later] * 3 + [[optimizer(shared)] for _ in range(3)]
for number, optimizers in enumerate(iterations):
    with record_function(f"work {number}"):
        shared.neg()
    for each in optimizers:
        each.step()
