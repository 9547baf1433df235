"""`torch_workloads.py NAME COUNT [profiler]`: PyTorch's cases, on the GPU.

Measurements are printed as "name value" lines. With `profiler`, torch.profiler records the cycle.
"""

import contextlib
import statistics
import sys
import time
from pathlib import Path

import torch

WIDTH = 256
torch.set_num_threads(1)  # spinning workers would only add noise to the timings


@contextlib.contextmanager
def torch_profiler():
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profiler:
        yield
    on_gpu = [event for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    print(
        "profiler_kernels",
        sum(not event.name.startswith(("Memcpy", "Memset", "Optimizer")) for event in on_gpu),
    )


def transformer_step():
    """A training step at batch 1, which the host's speed bounds."""
    torch.manual_seed(0)
    layers = (
        torch.nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True) for _ in range(2)
    )
    model = torch.nn.Sequential(*layers).to("cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    tokens = torch.randn(1, 32, WIDTH, device="cuda")

    def step():
        optimizer.zero_grad()
        loss = model(tokens).abs().mean()  # line: forward
        loss.backward()
        optimizer.step()
        return loss

    return step


def record(step, count, cycle):
    for _ in range(3):
        step()
    torch.cuda.synchronize()
    with cycle():
        for _ in range(count):
            result = step()
        torch.cuda.synchronize()
    print("result", f"{abs(result.item()):.5f}")
    mapped = {
        line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libcupti" in line
    }
    print("cupti_copies", len(mapped))


def train(count, cycle):
    record(transformer_step(), count, cycle)


def compiled(count, cycle):
    @torch.compile
    def two_graphs(x):
        x = x.sin() + 1
        torch._dynamo.graph_break()
        return x.cos().sum()

    values = torch.ones(1024, device="cuda")
    record(lambda: two_graphs(values), count, cycle)


def graphed(count, cycle):
    value, graph = torch.ones(1, device="cuda"), torch.cuda.CUDAGraph()
    value.sin().cos()  # loads the kernels
    with torch.cuda.graph(graph):
        result = value.sin().cos()  # line: graphed
    record(lambda: graph.replay() or result, count, cycle)


def ns_per_step(step, count):
    rounds = []
    for _ in range(5):
        start = time.perf_counter_ns()
        for _ in range(count):
            step()
        torch.cuda.synchronize()
        rounds.append((time.perf_counter_ns() - start) / count)
    return statistics.median(rounds)


def time_step(count, cycle):
    step = transformer_step()
    print("before", ns_per_step(step, count))
    with cycle():
        print("during", ns_per_step(step, count))
    time.sleep(0.3)  # a profiler may go on collecting for a moment
    print("after", ns_per_step(step, count))


if __name__ == "__main__":
    workload = {"train": train, "compiled": compiled, "graphed": graphed, "time_step": time_step}[sys.argv[1]]
    workload(
        int(sys.argv[2]), torch_profiler if sys.argv[3:] == ["profiler"] else torch.cuda.profiler.profile
    )
