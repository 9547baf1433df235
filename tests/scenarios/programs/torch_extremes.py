"""Operators on a thread with a small stack, from a very deep Python stack, and in very many open ranges."""

import threading

import torch


def descend(depth):
    return descend(depth - 1) if depth else torch.ones(3).neg()


threading.stack_size(64 * 1024)
small = threading.Thread(target=torch.ones(4, 9).abs)
small.start()
small.join()

descend(300)

handles = [torch.ops.profiler._record_function_enter_new("open") for _ in range(16384 + 10)]
for handle in reversed(handles):
    torch.ops.profiler._record_function_exit(handle)
