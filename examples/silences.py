"""A training loop that spends most of each step outside PyTorch."""

import time

import torch

model = torch.nn.Linear(64, 64)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def tokenize() -> int:
    return sum(len(str(number)) for number in range(200_000))


def upload_metrics() -> None:
    time.sleep(0.05)


for _ in range(10):
    tokenize()
    optimizer.zero_grad()
    model(torch.randn(8, 64)).square().mean().backward()
    optimizer.step()
    upload_metrics()
