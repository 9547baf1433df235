"""What a launch costs the host on the simulated GPU, through CUPTI's callbacks. No figure here is a GPU's."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measure import BUILD, Command, Row, Spread, expect_events, medians
from peers import under_kerntap
from pytorch import added_ns, compare, worker
from recording import Server

# Kernels end at once, so that no launch waits for a full queue.
SIMULATOR: Command = [
    "env",
    "SIMGPU_TIME_SCALE=0.001",
    "SIMGPU_KERNELS_CLEAR=0",
    BUILD / "tests" / "simgpu" / "run",
]
STATIC_EVENTS = BUILD / "bench" / "events.sim-static"


def callback_row(out: Path, count: int, samples: int, rounds: int) -> Row:
    """A static runtime, as in cuBLAS and in nvcc's default: no wrapper sees its launches."""
    client = f"CUDA_INJECTION64_PATH={BUILD / 'bench' / 'libempty_client.so'}"
    times: dict[str, list[float]] = {"empty": [], "kerntap": []}
    for _ in range(rounds):  # new processes each time: their layout shifts their speed
        servers = {
            "empty": Server([*SIMULATOR, "env", client, STATIC_EVENTS, "launch", 0]),
            "kerntap": Server([*SIMULATOR, *under_kerntap(out, STATIC_EVENTS, "launch", 0)]),
        }
        asks = {name: partial(server.ask, count, "cpu_ns") for name, server in servers.items()}
        for name, (median,) in medians(asks, samples, 1).items():
            times[name].append(median)
        for server in servers.values():
            server.close()
        expect_events(out, "kernel", samples * (count + 1))
    added = Spread.of(ours - floor for ours, floor in zip(times["kerntap"], times["empty"], strict=True))
    floor_ns = Spread.of(times["empty"]).median
    return Row(
        "Simulated: a launch that only callbacks see, with a repeated 32-frame stack",
        f"{added} ns more than under a client with empty callbacks, which takes {floor_ns:.0f} ns",
        "at most 150",
        added.median <= 150,
    )


def operator_rows(scratch: Path, pairs: int, rounds: int) -> Iterator[Row]:
    launched = 0
    with (
        worker(scratch, "stacks", simulator=SIMULATOR) as ours,
        worker(scratch, simulator=SIMULATOR) as theirs,
    ):
        for workload, repeats in (("micro", 2), ("train", 1)):
            kernels = int(theirs(f"{workload} count 0")["kernels"])
            runs = {
                "ours": partial(added_ns, ours, workload, "kerntap", repeats),
                "theirs": partial(added_ns, theirs, workload, "torch_stacks", repeats),
            }
            each = {
                name: [total / kernels for total in totals]
                for name, totals in medians(runs, pairs, rounds).items()
            }
            launched += rounds * pairs * (repeats + 1) * kernels
            work = f'Simulated: PyTorch on "cuda" with stacks, to torch.profiler\'s with_stack ({workload})'
            yield compare(work, each["ours"], each["theirs"], "ns added for each kernel", 0.3)
    expect_events(scratch / "stacks", "kernel", launched)


def rows(scratch: Path, quick: bool) -> Iterator[Row]:
    yield callback_row(scratch / "out", *((1000, 2, 1) if quick else (10_000, 31, 7)))
    yield from operator_rows(scratch, *((2, 1) if quick else (21, 7)))
