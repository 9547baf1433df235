"""How well sampling finds planted costs, beside py-spy, and what it costs the program and the collector."""

import contextlib
import gzip
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measure import BUILD, KERNTAP, ROOT, Command, Row, Spread, alternate, medians, ratio, run
from simulated import SIMULATOR

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "scenarios"))
from procfs import children_of, cpu_seconds
from sampled import marked_lines, samples_in, seconds_by_mark

PROGRAMS = ROOT / "tests" / "scenarios" / "programs"
PY_SPY = shutil.which("py-spy", path=Path(sys.executable).parent) or shutil.which("py-spy")
PY_SPY_RATE = 100  # its default. Each of its samples stands for a hundredth of a second

COSTS = {
    "sleep": "a sleep",
    "read": "file reads",
    "lock": "a lock",
    "loop": "a Python loop",
    "hog": "a thread that hogs the GIL",
    "gil": "the wait for that thread",
    "collate": "slow collation in a worker",
    "compute": "computing in C++",
    "rest": "a sleep in C++",
    "join": "a join in C++",
}


def errors(found: dict[str, float], printed: str) -> dict[str, float]:
    """In percent of what the program measured itself."""
    took = json.loads(next(line for line in printed.splitlines() if line.startswith("{")))["took"]
    return {mark: 100 * abs(found[mark] / seconds - 1) for mark, seconds in took.items()}


def by_kerntap(out: Path, source: Path, command: Command) -> dict[str, float]:
    shutil.rmtree(out, ignore_errors=True)
    printed = run([*SIMULATOR, KERNTAP, "-q", "-o", out, *command])
    traces = [json.loads(gzip.decompress(path.read_bytes())) for path in out.glob("cycle-*/**/*.json.gz")]
    found = seconds_by_mark([sample for trace in traces for sample in samples_in(trace)], source)
    return errors({mark: states.total() for mark, states in found.items()}, printed)


def by_py_spy(out: Path, source: Path, command: Command) -> dict[str, float]:
    options = ["--idle", "--subprocesses", "--rate", str(PY_SPY_RATE), "--format", "raw", "-o", str(out)]
    words = [str(word) for word in (*SIMULATOR, PY_SPY, "record", *options, "--", *command)]
    # Its status says nothing: it fails if the program ends while it is being read.
    printed = subprocess.run(words, capture_output=True, text=True, check=False).stdout
    counts: Counter[int] = Counter()
    for line in out.read_text().splitlines():
        if own_lines := re.findall(rf"{re.escape(source.name)}:(\d+)", line):
            counts[int(own_lines[-1])] += int(line.split()[-1])
    return errors({mark: counts[line] / PY_SPY_RATE for mark, line in marked_lines(source).items()}, printed)


def planted_rows(scratch: Path, quick: bool) -> Iterator[Row]:
    """No event parts one cost from the next, so the samples alone must find where each begins."""
    steps, rounds = (2, 1) if quick else (20, 3)
    native = BUILD / "tests" / "scenarios" / "programs" / "planted_host_work.O2"
    for name in ("planted_costs.py", "planted_collation.py", "planted_host_work.cpp"):
        source, is_python = PROGRAMS / name, name.endswith(".py")
        command: Command = [sys.executable, source, steps, "0.03"] if is_python else [native, steps, "0.03"]
        variants = {"kerntap": partial(by_kerntap, scratch / "out", source, command)}
        if is_python and PY_SPY:
            variants["py-spy"] = partial(by_py_spy, scratch / "py-spy.txt", source, command)
        results = alternate(variants, rounds)
        for mark in results["kerntap"][0]:
            spreads = {tool: Spread.of(found[mark] for found in each) for tool, each in results.items()}
            absent = "py-spy is not installed" if is_python else "py-spy needs Python"
            peer = f"py-spy {spreads['py-spy']}%" if "py-spy" in spreads else absent
            yield Row(
                f"Error at the line of {COSTS[mark]}, about 30 ms a step",
                f"{spreads['kerntap']}%; {peer}",
                "within 10%",
                spreads["kerntap"].median < 10,
            )


@contextlib.contextmanager
def started(command: Command) -> Iterator[subprocess.Popen]:
    words = [str(word) for word in command]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


def ask(worker: subprocess.Popen, request: str) -> float:
    assert worker.stdin and worker.stdout
    print(request, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def recorded(worker: subprocess.Popen, request: str, *options: str) -> float:
    """Triggers switch sampling on and off in one process, since two processes differ by more than 1%."""
    words = [str(KERNTAP), "trigger", str(worker.pid), "--duration", "10m", *options]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as trigger:
        assert trigger.stderr
        while (said := trigger.stderr.readline()) and "recording" not in said:
            pass
        if not said:
            raise RuntimeError("the trigger was refused")
        seconds = ask(worker, request)
        trigger.send_signal(signal.SIGINT)
    # The capture is over when the next one is accepted, and its export must not run beside the next steps.
    short = [*words[:3], "--duration", "1ms"]
    while subprocess.run(short, capture_output=True, check=False).returncode != 0:
        if worker.poll() is not None:
            raise RuntimeError("the worker has ended")
        time.sleep(0.01)
    return seconds


def is_kerntap(pid: int) -> bool:
    return Path(f"/proc/{pid}/exe").resolve() == KERNTAP


def keep_apart(launcher: int, cores: list[int]) -> None:
    """Some schedulers wake the sampler on the program's core though another is idle."""
    for pid in children_of(launcher):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            os.sched_setaffinity(int(thread.name), cores[1:] if is_kerntap(pid) else cores[:1])


def step_rows(scratch: Path, quick: bool) -> Iterator[Row]:
    samples, rounds = (1, 1) if quick else (15, 5)
    program = [sys.executable, ROOT / "bench" / "sampling_worker.py"]
    with started([KERNTAP, "-q", "-o", scratch / "steps", "--capture", "trigger", *program]) as worker:

        def row(work: str, request: str) -> Row:
            variants = {mode: partial(recorded, worker, request, "--sample", mode) for mode in ("1ms", "off")}
            times = medians(variants, samples, rounds)
            slowdown = ratio(times["1ms"], times["off"])
            return Row(
                f"{work}: sampled, over recorded only", f"{slowdown}", "under 1.01", slowdown.median < 1.01
            )

        ask(worker, "0 10")
        yield row("A CPU training step", "0 8")
        yield row("The same, with a long Python loop", "200000 4")
        if len(cores := sorted(os.sched_getaffinity(0))) > 1:
            keep_apart(worker.pid, cores)
            yield row("The first, with the collector kept on another core", "0 8")


def share_of_core(out: Path, seconds: float, *options: str) -> float:
    """Of kerntap's collector, with all that it does."""
    program = [sys.executable, PROGRAMS / "blocked_threads.py", "100"]
    with started([*SIMULATOR, KERNTAP, "-q", "-o", out, *options, *program]) as launcher:
        assert launcher.stdout
        launcher.stdout.readline()
        time.sleep(seconds / 3)
        helpers = [pid for pid in children_of(launcher.pid) if is_kerntap(pid)]
        before = sum(map(cpu_seconds, helpers))
        time.sleep(seconds)
        return 100 * (sum(map(cpu_seconds, helpers)) - before) / seconds


def rows(scratch: Path, quick: bool) -> Iterator[Row]:
    yield from planted_rows(scratch, quick)
    yield from step_rows(scratch, quick)
    seconds, rounds = (0.5, 1) if quick else (3, 3)
    variants = {
        mode: partial(share_of_core, scratch / "idle", seconds, "--sample", mode) for mode in ("1ms", "off")
    }
    shares = {mode: Spread.of(found) for mode, found in alternate(variants, rounds).items()}
    yield Row(
        "The collector's share of a core, with 100 blocked threads",
        f"{shares['1ms']}%, against {shares['off'].median:.1f}% without sampling",
        "under 5%",
        shares["1ms"].median < 5,
    )
