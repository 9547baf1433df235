"""Steps until its input ends. Each step gives every option that says what to record something to show."""

import gc
import select
import sys
import threading

import torch

NOTHING = torch.nn.Identity()


def elsewhere():
    torch.ones(2).cos()


def step():
    with torch.profiler.record_function("iteration"):
        torch.add(torch.ones(4, 3), torch.ones(4, 3))
        NOTHING(None)
        gc.collect(0)
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()


for _ in range(5):
    step()
print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0.01)[0]:
    step()
