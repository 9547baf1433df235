"""A training loop with two mistakes. docs/tutorial.md finds and mends them."""

import json
import os

import torch
from torch import nn

torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
rows = torch.randn(512, 512).tolist()
features = torch.tensor(rows)


def normalize() -> torch.Tensor:
    return torch.tensor([[value / 255 for value in row] for row in rows])


def save_weights() -> None:
    with open(os.devnull, "w") as file:
        file.write(json.dumps(model[0].weight.tolist()))


for step in range(1, 21):
    loss = model(normalize()).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 2 == 0:
        save_weights()
