"""Runs PyTorch work for pytorch.py. Each input line is `WORKLOAD MODE REPEATS`; each answer is JSON."""

import contextlib
import ctypes
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, record_function

Workload = Callable[[], None]
empty_callback, trace_path, device = ctypes.CDLL(sys.argv[1]), sys.argv[2], sys.argv[3]
ACTIVITIES = [ProfilerActivity.CPU] + ([ProfilerActivity.CUDA] if device == "cuda" else [])


def micro() -> Workload:
    x = torch.zeros(4, device=device)

    def run() -> None:
        for _ in range(1000):
            x.add_(x)

    return run


def train() -> Workload:
    layers = [torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True) for _ in range(2)]
    model, x = torch.nn.Sequential(*layers).to(device), torch.randn(1, 4, 8, device=device)
    optimizer = torch.optim.AdamW(model.parameters())

    def run() -> None:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    return run


def inference() -> Workload:
    """The layers of a language model, with no backward pass to dilute their calls."""
    nn = torch.nn
    parts = (lambda: nn.LayerNorm(8), lambda: nn.Linear(8, 8), nn.GELU, lambda: nn.Linear(8, 8), nn.Dropout)
    blocks = (nn.Sequential(*(part() for part in parts)) for _ in range(50))
    model, x = nn.Sequential(*blocks).to(device).eval(), torch.zeros(1, 4, 8, device=device)
    return torch.no_grad()(lambda: model(x))


def layers() -> Workload:
    """Each module call has only two operators, so their spans weigh most."""
    model, x = torch.nn.Sequential(*(torch.nn.ReLU() for _ in range(250))), torch.zeros(4, device=device)
    return lambda: model(x)


def native() -> Workload:
    """Calls the CUDA runtime from inside autograd's engine, so that the stack runs through libtorch."""
    weight = torch.ones(1, requires_grad=True)

    def call_cuda(gradient: torch.Tensor) -> None:
        ctypes.CDLL(None).cudaDeviceSynchronize()

    weight.register_hook(call_cuda)
    return lambda: weight.sum().backward()


@contextlib.contextmanager
def with_empty_callback(reads_counter: bool) -> Iterator[None]:
    if not empty_callback.add_empty_callback(reads_counter) & 1:
        sys.exit("this PyTorch has no addGlobalCallback")
    yield
    empty_callback.remove_empty_callback()


@contextlib.contextmanager
def memory_history() -> Iterator[None]:
    torch.cuda.memory._record_memory_history(stacks="python")
    yield
    torch.cuda.memory._record_memory_history(None)


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


MODES: dict[str, Callable[[], contextlib.AbstractContextManager]] = {
    "off": contextlib.nullcontext,
    "empty": lambda: with_empty_callback(reads_counter=False),
    "reads": lambda: with_empty_callback(reads_counter=True),
    "kerntap": lambda: record_function("cycle"),
    "history": memory_history,
    "torch": lambda: profile(activities=ACTIVITIES),
    "torch_stacks": lambda: profile(activities=ACTIVITIES, with_stack=True),
}


def cpu_time_ns(run: Workload, passes: int) -> int:
    # On a GPU, backward passes run on autograd's thread and records are taken on others, so all count.
    clock = time.process_time_ns if device == "cuda" else time.thread_time_ns
    began = clock()
    for _ in range(passes):
        run()
    return clock() - began


def measure(run: Workload, mode: str, repeats: int, export: bool) -> dict[str, float]:
    resident = resident_bytes()
    with MODES[mode]() as profiler:
        # A cycle's first pass defines its names and stacks. From the same line, it has the same ones.
        first_ns, cpu_ns = [cpu_time_ns(run, passes) for passes in (1, repeats)]
        stopped = time.time()
    answer = {"first_ns": first_ns, "cpu_ns": cpu_ns, "stopped": stopped, "blocked_s": time.time() - stopped}
    answer["grown_bytes"] = resident_bytes() - resident
    if export:
        profiler.export_chrome_trace(trace_path)
    return answer | {"finished": time.time()}


def count_operators(run: Workload) -> dict[str, float]:
    allocated = "allocation.all.allocated"
    before = torch.cuda.memory_stats()[allocated] if device == "cuda" else 0
    with MODES["torch"]() as profiler:
        run()
    allocations = torch.cuda.memory_stats()[allocated] - before if device == "cuda" else 0
    profiler.export_chrome_trace(trace_path)
    events = json.loads(Path(trace_path).read_text())["traceEvents"]
    categories = [event.get("cat") for event in events]
    return {
        "operators": categories.count("cpu_op"),
        "kernels": categories.count("kernel"),
        "allocations": allocations,
    }


torch.set_num_threads(1)
workloads = {"micro": micro(), "train": train(), "inference": inference(), "layers": layers()}
for workload in workloads.values():
    workload()
workloads["native"] = native()
for line in sys.stdin:
    name, mode, repeats, *export = line.split()
    work = workloads[name]
    result = count_operators(work) if mode == "count" else measure(work, mode, int(repeats), bool(export))
    print(json.dumps(result), flush=True)
