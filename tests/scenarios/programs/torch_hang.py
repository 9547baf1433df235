"""torch_hang.py PORT: rank 1 blocks in plain Python, and rank 0 waits for it in backward()."""

import ctypes
import os
import queue
import signal
import sys

import torch
import torch.distributed as dist

PR_SET_PDEATHSIG = 1

optimizer_class = type(torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], 0.01))  # its imports are slow
rank = 0 if os.fork() else 1
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
dist.init_process_group("gloo", f"tcp://127.0.0.1:{sys.argv[1]}", rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
optimizer = optimizer_class(model.parameters(), 0.01)
for step in range(10):
    if step == 6 and rank == 1:
        queue.Queue().get()
    model(torch.randn(4, 8)).sum().backward()
    optimizer.step()
