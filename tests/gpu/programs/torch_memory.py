"""Trains on the GPU, runs out of memory, and prints what PyTorch itself says of its blocks, as JSON."""

import contextlib
import json
import time

import torch
from torch import nn

torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 8)).cuda()
optimizer, inputs = torch.optim.AdamW(model.parameters()), torch.ones(32, 64, device="cuda")


def step():
    optimizer.zero_grad()
    model(inputs).sum().backward()  # line: gradient
    optimizer.step()


step()
graph = torch.cuda.CUDAGraph()
with torch.no_grad():
    kept = model[:2](inputs)  # line: kept
    with torch.cuda.graph(graph):
        model(inputs)

# A flight recorder's window then begins in the middle of steps.
began = time.monotonic()
while time.monotonic() < began + 1:
    step()
    time.sleep(0.01)

torch.cuda.reset_peak_memory_stats()
with torch.cuda.profiler.profile():
    step()
    step()
    graph.replay()
    torch.cuda.synchronize()

blocks = {}
for segment in torch.cuda.memory_snapshot():
    address = segment["address"]
    for block in segment["blocks"]:
        if block["state"] == "active_allocated":
            blocks[address] = block["size"]
        address += block["size"]
truth = {
    "blocks": blocks,
    "peak": torch.cuda.max_memory_allocated(),
    "allocated": torch.cuda.memory_allocated(),
    "reserved": torch.cuda.memory_reserved(),
    "kept": kept.data_ptr(),
    "gradient": model[2].weight.grad.data_ptr(),
}
with contextlib.suppress(torch.OutOfMemoryError):
    torch.empty(2**46, dtype=torch.uint8, device="cuda")  # line: too much
print(json.dumps(truth))
time.sleep(0.5)  # so that the dump ends before the exit releases everything
