"""How right --what-if is: predict from one run, make the change, and measure another."""

import json
import socket
import statistics
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from measure import BUILD, KERNTAP, ROOT, Row, run

WORKER = ROOT / "bench" / "prediction_worker.py"
Change = Mapping[str, float]
Recorder = Callable[[Path, Change], None]


def on_simulator(folder: Path, change: Change) -> None:
    def scaled(name: str, usual: int) -> int:
        return round(usual * change.get(name, 1))

    kernels = {"attention": 3_000_000, "experts": 8_000_000, "update": 2_000_000}
    env = {
        "LD_LIBRARY_PATH": str(BUILD / "tests" / "simgpu"),
        "SIMGPU_KERNEL_NS": ",".join(f"{name}={max(scaled(name, ns), 1)}" for name, ns in kernels.items()),
    }
    host = [scaled("prepare", 4000), scaled("overlapped", 9000), scaled("log", 3000)]
    run([KERNTAP, "-q", "--step", "step", "-o", folder, BUILD / "bench" / "pipeline", *host], env)


def words(change: Change) -> list[str]:
    return [f"{name}={factor}" for name, factor in change.items()]


def on_cpu(folder: Path, change: Change) -> None:
    run([KERNTAP, "-q", "-o", folder, sys.executable, WORKER, *words(change)])


def with_loader(folder: Path, change: Change) -> None:
    run([KERNTAP, "-q", "-o", folder, sys.executable, WORKER, *words(change)], {"LOADER": "1"})


def on_gloo(folder: Path, change: Change) -> None:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [sys.executable, *torchrun, f"--master-port={port}", str(WORKER), *words(change)]
    run([KERNTAP, "-q", "-o", folder, *command], {"GLOO_SOCKET_IFNAME": "lo"})


# In each group, some changes save nothing or less than their own time, because another chain takes over.
CASES: dict[str, tuple[Recorder, list[Change]]] = {
    "the simulated GPU": (
        on_simulator,
        [
            {"attention": 0.8},
            {"attention": 0.25},
            {"attention": 2},
            {"experts": 0.5},
            {"experts": 2},
            {"update": 0},
            {"prepare": 0},
            {"overlapped": 0},
            {"overlapped": 2},
            {"log": 0.5},
            {"attention": 0.25, "experts": 0.25},
            {"attention": 0.25, "experts": 0.25, "overlapped": 0.25},
        ],
    ),
    "PyTorch on the CPU": (
        on_cpu,
        [{"upload_metrics": 0}, {"tokenize": 0.5}, {"aten::bmm": 0.5}, {"aten::bmm": 2, "tokenize": 0}],
    ),
    "a DataLoader's worker": (
        with_loader,
        [{"decode": 0.75}, {"decode": 0.1}, {"upload_metrics": 0}, {"decode": 1.5}],
    ),
    "two gloo ranks": (
        on_gloo,
        [{"read_shard": 0.5}, {"read_shard": 0}, {"read_index": 0}, {"read_index": 2}, {"upload_metrics": 0}],
    ),
}


def mean_step_us(folder: Path, change: Change) -> float:
    """As measured, or as predicted for that change."""
    flags = [word for name, factor in change.items() for word in ("--what-if", f"^{name}$={factor}")]
    report = json.loads(run([KERNTAP, "report", "--json", "--skip-steps", 3, *flags, folder]))
    total = report["what_if"]["after_us"] if change else report["path"]["total_us"]
    return float(total / report["path"]["steps"])


def rows(scratch: Path, quick: bool) -> Iterator[Row]:
    everything = []
    for group, (record, changes) in CASES.items():
        base = scratch / group
        record(base, {})
        before = mean_step_us(base, {})
        errors = []
        for number, change in enumerate(changes[:1] if quick else changes):
            record(scratch / f"{group} {number}", change)
            measured = mean_step_us(scratch / f"{group} {number}", {})
            predicted = mean_step_us(base, change)
            print(
                f"{group}, {change}: {before:.0f} us, predicted {predicted:.0f}, measured {measured:.0f}",
                file=sys.stderr,
            )
            errors.append(abs(predicted - measured) / before)
        everything += errors
        summary = f"mean {statistics.mean(errors):.1%} of the step, worst {max(errors):.1%}"
        yield Row(f"The error of {len(errors)} predictions on {group}", summary)
    mean = statistics.mean(everything)
    yield Row(
        f"The error of all {len(everything)} predictions",
        f"mean {mean:.1%} of the step",
        "under 3%",
        mean < 0.03,
    )
