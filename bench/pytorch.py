"""What a PyTorch operator costs under kerntap, beside torch.profiler and an empty RecordFunction callback."""

import contextlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from measure import (
    BUILD,
    KERNTAP,
    ORDER,
    Command,
    Row,
    Spread,
    alternate,
    count_events,
    expect_events,
    medians,
    ratio,
)

# The worker's `micro` pass has this many operators. Each request runs one pass more than it times.
MICRO_OPERATORS = 1000
IDLE_MODES = ("api", "trigger", "range:cycle")
COMPARISONS = (
    ("An operator with its Python stack, to torch.profiler's with_stack", "stacks", "torch_stacks", 0.5),
    ("An operator without stacks, to torch.profiler", "plain", "torch", 1),
    ("An operator without stacks, to an empty callback", "plain", "empty", 1.3),
)

Answer = dict[str, float]
Worker = Callable[[str], Answer]


@contextlib.contextmanager
def worker(
    scratch: Path, output: str = "", *options: str, capture: str = "range:cycle", simulator: Command = ()
) -> Iterator[Worker]:
    """Under kerntap if `output` names a folder in `scratch`. On "cuda" if `simulator` starts it."""
    command: list[str | Path] = [sys.executable, Path(__file__).with_name("pytorch_worker.py")]
    command += [BUILD / "bench" / "libempty_callback.so", scratch / "torch.json"]
    if output:
        command = [KERNTAP, "-q", "-o", scratch / output, "--capture", capture, *options, *command]
    command = [*map(str, simulator), *command, "cuda" if simulator else "cpu"]
    with (
        (scratch / "stderr").open("a") as log,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
        ) as child,
    ):

        def ask(request: str) -> Answer:
            assert child.stdin and child.stdout
            print(request, file=child.stdin, flush=True)
            if not (answer := child.stdout.readline()):
                raise RuntimeError((scratch / "stderr").read_text())
            return json.loads(answer)

        yield ask


def compare(work: str, ours: list[float], theirs: list[float], unit: str, limit: float | None) -> Row:
    found = ratio(ours, theirs)
    measured = f"{found} times: {Spread.of(ours).median:.5g} against {Spread.of(theirs).median:.5g} {unit}"
    if limit is None:
        return Row(work, measured)
    above_noise = Spread.of(ours).median > 0 and Spread.of(theirs).median > 0
    return Row(work, measured, f"at most {limit}", found.median <= limit if above_noise else None)


def file_time(cycle: Path) -> float:
    deadline = time.monotonic() + 120
    while not list(cycle.glob("*.json.gz")):
        if time.monotonic() > deadline:
            raise RuntimeError(f"{cycle} never got its trace")
        time.sleep(0.002)
    return time.time()


def added_ns(ask: Worker, workload: str, mode: str, repeats: int) -> float:
    """For one pass, over the same process with nothing recording just before. With no repeats, the first."""
    _warming, off, on = (ask(f"{workload} {each} {repeats}") for each in ("off", "off", mode))
    return (on["cpu_ns"] - off["cpu_ns"]) / repeats if repeats else on["first_ns"] - off["first_ns"]


def operator_rows(scratch: Path, bare: Worker, pairs: int, rounds: int) -> Iterator[Row]:
    with worker(scratch, "stacks") as stacks, worker(scratch, "plain", "--stacks", "none") as plain:
        variants = {
            "stacks": (stacks, "kerntap"),
            "plain": (plain, "kerntap"),
            "empty": (plain, "empty"),
            "reads": (plain, "reads"),
            "torch": (bare, "torch"),
            "torch_stacks": (bare, "torch_stacks"),
        }
        operators = {"micro": MICRO_OPERATORS, "train": int(bare("train count 0")["operators"])}
        recorded = {"stacks": 0, "plain": 0}
        for title, workload, repeats, comparisons in (
            ("micro", "micro", 2, COMPARISONS),
            ("train", "train", 1, COMPARISONS),
            ("train, a cycle's first step", "train", 0, COMPARISONS[:1]),
        ):
            runs = {
                name: partial(added_ns, ask, workload, mode, repeats)
                for name, (ask, mode) in variants.items()
                if repeats or name in comparisons[0]
            }
            each = {
                name: [total / operators[workload] for total in totals]
                for name, totals in medians(runs, pairs, rounds).items()
            }
            if repeats:
                # Code layout moves the floor by more than the two reads do, so the cheaper callback counts.
                each["empty"] = min(each["empty"], each["reads"], key=statistics.median)
            for folder in recorded.keys() & runs.keys():
                recorded[folder] += rounds * pairs * (repeats + 1) * operators[workload]
            for what, ours, theirs, limit in comparisons:
                yield compare(f"{what} ({title})", each[ours], each[theirs], "ns added", limit)
    for folder, count in recorded.items():
        expect_events(scratch / folder, "cpu_op", count)


def step_us(ask: Worker) -> float:
    return ask("train off 1")["cpu_ns"] / 1e3


def idle_steps_us(scratch: Path, samples: int) -> dict[str, float]:
    """A step outside a cycle, for each way to wait for one. New processes: layout shifts their speed."""
    with contextlib.ExitStack() as stack:
        names = [*IDLE_MODES, "bare", "control"]
        workers = {
            name: stack.enter_context(worker(scratch, "idle" if name in IDLE_MODES else "", capture=name))
            for name in ORDER.sample(names, len(names))
        }
        steps = alternate({name: partial(step_us, ask) for name, ask in workers.items()}, samples)
    bare = Spread.of(steps["bare"]).median
    return {name: bare * ratio(times, steps["bare"]).median for name, times in steps.items()}


def idle_rows(scratch: Path, samples: int, rounds: int) -> Iterator[Row]:
    found = [idle_steps_us(scratch, samples) for _ in range(rounds)]
    times = {name: [steps[name] for steps in found] for name in found[0]}
    for mode in IDLE_MODES:
        work = f"A training step outside a cycle, with `--capture {mode}`"
        yield compare(work, times[mode], times["bare"], "us", 1.01)
    yield compare("The same in a second process with no kerntap", times["control"], times["bare"], "us", None)


def long_cycle_rows(scratch: Path, bare: Worker, operators: int, rounds: int) -> Iterator[Row]:
    per_pass = int(bare("train count 0")["operators"])
    repeats = operators // per_pass
    with worker(scratch, "long") as ask:
        cycles = iter(range(1, rounds + 1))

        def under_kerntap() -> Answer:
            answer = ask(f"train kerntap {repeats}")
            return answer | {"finished": file_time(scratch / "long" / f"cycle-{next(cycles):04}")}

        found = alternate(
            {"ours": under_kerntap, "torch": partial(bare, f"train torch {repeats} export")}, rounds
        )
    expect_events(scratch / "long", "cpu_op", rounds * (repeats + 1) * per_pass)

    what = f"{operators:,} operators"
    blocked = [[answer["blocked_s"] for answer in found[name]] for name in ("ours", "torch")]
    yield compare(
        f"{what}: the script's wait at the stop, to torch.profiler", blocked[0], blocked[1], "s", 0.01
    )
    ends = [[answer["finished"] - answer["stopped"] for answer in found[name]] for name in ("ours", "torch")]
    yield compare(f"{what}: from stop to finished file, to torch.profiler", ends[0], ends[1], "s", 0.25)
    ours, theirs = (
        max(answer["grown_bytes"] for answer in found[name]) / 2**20 for name in ("ours", "torch")
    )
    measured = f"{ours:.0f} MiB; torch.profiler {theirs:.0f} MiB"
    yield Row(f"{what}: memory added to the script", measured, "at most 64 MiB", ours <= 64)


def symbol_rows(scratch: Path) -> Iterator[Row]:
    with worker(scratch, "symbols") as ask:
        waits = []
        for cycle in (1, 2):
            stopped = ask("native kerntap 0")["stopped"]
            waits.append(file_time(scratch / "symbols" / f"cycle-{cycle:04}") - stopped)
    if count_events(scratch / "symbols", "cuda_runtime") == 0:
        raise RuntimeError("no CUDA call was recorded")
    measured = f"{waits[0]:.2f} s for the first cycle, {waits[1]:.2f} s for the next"
    yield Row("Stop to file, with native stacks through libtorch", measured, "under 1 s", waits[0] < 1)


def rows(scratch: Path, quick: bool) -> Iterator[Row]:
    with worker(scratch) as bare:
        yield from operator_rows(scratch, bare, *((2, 1) if quick else (61, 7)))
        yield from long_cycle_rows(scratch, bare, *((20_000, 1) if quick else (1_000_000, 3)))
    yield from idle_rows(scratch, *((2, 1) if quick else (101, 15)))
    yield from symbol_rows(scratch)
