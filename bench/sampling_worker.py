"""Trains for sampling.py. Each input line is `PYTHON_ROUNDS STEPS`, and each answer is their seconds."""

import sys
import time

import torch

torch.set_num_threads(1)
model = torch.nn.Sequential(
    *[torch.nn.TransformerEncoderLayer(64, 4, 256, batch_first=True) for _ in range(2)]
)
optimizer, batch = torch.optim.AdamW(model.parameters()), torch.randn(8, 32, 64)


def prepare(rounds: int) -> int:
    """Stands for a tokenizer or an augmentation, which makes no event."""
    total = 0
    for number in range(rounds):
        total += len(str(number))
    return total


def step(rounds: int) -> None:
    prepare(rounds)
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()


for line in sys.stdin:
    rounds, steps = map(int, line.split())
    step(rounds)
    began = time.perf_counter()
    for _ in range(steps):
        step(rounds)
    print(time.perf_counter() - began, flush=True)
