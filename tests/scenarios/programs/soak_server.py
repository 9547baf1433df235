"""soak_server.py PLUGIN FOLDER PAUSE: serves numbered requests on "cuda" until standard input ends.

Every request does the same work, on a new thread. Between requests the server forks, loads libraries that
were never seen before, and captures its graph again.
"""

import _ctypes
import ctypes
import itertools
import os
import select
import shutil
import signal
import sys
import threading

import torch

plugin, folder, pause = sys.argv[1:]
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.LayerNorm(16), torch.nn.GELU()).cuda()
inputs, pool = torch.ones(4, 16, device="cuda"), torch.cuda.graph_pool_handle()


def capture():
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(graph, pool=pool):
        model(inputs)
    return graph


def serve(number):
    with torch.profiler.record_function(f"request {number}"), torch.no_grad():
        model(inputs)
        graph.replay()
        torch.cuda.current_stream().synchronize()


def fork(is_killed):
    if (child := os.fork()) == 0:
        torch.ones(4).sum()
        if is_killed:
            os.kill(os.getpid(), signal.SIGKILL)
        os._exit(0)
    os.waitpid(child, 0)


def load_new_library(number):
    """The plug-in makes a CUDA call as it is loaded."""
    path = shutil.copy(plugin, f"{folder}/jit-{number}.so")
    _ctypes.dlclose(ctypes.CDLL(path)._handle)
    os.unlink(path)


model(inputs)
graph = capture()
serve(0)
print(os.getpid(), flush=True)
for number in itertools.count(1):
    if select.select([sys.stdin], [], [], float(pause))[0]:
        break
    thread = threading.Thread(target=serve, args=[number])
    thread.start()
    thread.join()
    if number % 25 == 0:
        load_new_library(number)
    if number % 100 == 0:
        fork(is_killed=number % 2000 == 0)
    if number % 150 == 0:
        graph = capture()
print(number - 1)
