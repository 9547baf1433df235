"""What a whole run costs: time to a finished file, start-up, memory and disk."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from measure import BUILD, Command, Row, Spread, alternate, expect_events, ratio, seconds
from peers import EVENTS, NO_NSYS, NSYS, under_kerntap, under_nsys

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "scenarios"))
from procfs import all_pids, status_of

MIB = 1 << 20
PUPPET = BUILD / "tests" / "scenarios" / "programs" / "puppet"
SIMULATED_GPU = {"LD_LIBRARY_PATH": str(BUILD / "tests" / "simgpu"), "SIMGPU_TIME_SCALE": "0.01"}


def file_row(out: Path, count: int, rounds: int) -> Row:
    def with_kerntap() -> float:
        took = seconds(under_kerntap(out, EVENTS, "range", count))
        expect_events(out, "user_annotation", count + 1)
        return took

    variants = {"kerntap": with_kerntap}
    if NSYS:
        variants["nsys"] = lambda: seconds(under_nsys(out, EVENTS, "range", count))
    times = alternate(variants, rounds)
    work, own = f"{count:,} ranges, from launch to finished file", Spread.of(times["kerntap"])
    if not NSYS:
        return Row(work, f"{own} s; the ratio was {NO_NSYS}", "at least 10")
    faster = ratio(times["nsys"], times["kerntap"])
    measured = (
        f"{faster} times faster than nsys; {own.median:.2f} s against {Spread.of(times['nsys']).median:.1f} s"
    )
    return Row(work, measured, "at least 10", faster.median >= 10)


def start_rows(out: Path, rounds: int) -> Iterator[Row]:
    children = 200
    loop: Command = ["sh", "-c", f"for i in $(seq {children}); do /bin/true; done"]
    commands: dict[str, Command] = {"true": ["/bin/true"], "loop": loop}
    variants = {name: partial(seconds, command) for name, command in commands.items()}
    variants |= {
        f"{name}+": partial(seconds, under_kerntap(out, *command)) for name, command in commands.items()
    }
    times = alternate(variants, 3 * rounds)
    added = {
        name: [(a - b) * 1e3 for a, b in zip(times[f"{name}+"], times[name], strict=True)]
        for name in commands
    }
    once = Spread.of(added["true"])
    each = Spread.of((total - once.median) / children for total in added["loop"])
    yield Row("Launching `true`", f"{once} ms added", "under 20", once.median < 20)
    yield Row("Each child that never uses CUDA", f"{each} ms added", "under 1", each.median < 1)


@dataclass(frozen=True)
class Sample:
    program_mib: float
    kerntap_mib: float
    disk_mib: float


def disk_mib(folder: Path) -> float:
    total = 0
    for path in folder.glob("recordings/*"):
        with contextlib.suppress(OSError):
            total += path.stat().st_size
    return total / MIB


def watch(command: Command, out: Path) -> list[Sample]:
    """Samples the peak resident memory so far of the program and of all kerntap's processes."""
    words = [str(word) for word in command]
    process = subprocess.Popen(
        words, env=os.environ | SIMULATED_GPU, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    peaks: dict[int, tuple[bool, float]] = {}
    family, samples = {process.pid}, []
    while process.poll() is None:
        for pid in all_pids():
            status = status_of(pid)
            if "VmHWM" in status and (pid in family or int(status["PPid"]) in family):
                family.add(pid)
                peaks[pid] = (status["Name"] in ("events", "puppet"), int(status["VmHWM"].split()[0]) / 1024)
        program = sum(mib for is_program, mib in peaks.values() if is_program)
        samples.append(Sample(program, sum(mib for _, mib in peaks.values()) - program, disk_mib(out)))
        time.sleep(0.02)
    return samples


def memory_rows(out: Path, count: int) -> Iterator[Row]:
    works: list[tuple[str, str, str]] = [
        ("ranges", "repeat={} [ range=same ]", "user_annotation"),
        ("ranges with distinct names", "unique={}", "user_annotation"),
        ("launches and their kernels, simulated", "push=all launch={} sync pop", "kernel"),
    ]
    for name, script, category in works:
        alone = watch([PUPPET, *script.format(count).split(), "sleep=100"], out)[-1].program_mib
        peaks = []
        for size in (count, 10 * count):
            peaks.append(
                watch(under_kerntap(out, PUPPET, *script.format(size).split(), "sleep=100"), out)[-1]
            )
            expect_events(out, category, size)
        small, large = peaks
        measured = f"program +{small.program_mib - alone:.0f} and +{large.program_mib - alone:.0f} MiB"
        measured += f"; kerntap {small.kerntap_mib:.0f} and {large.kerntap_mib:.0f} MiB"
        met = large.program_mib - alone <= 64 and large.kerntap_mib <= 256
        yield Row(f"Memory at {count:,} and {10 * count:,} {name}", measured, "64 and 256 MiB; level", met)


def flight_row(out: Path, windows: int) -> Row:
    script = f"repeat={windows * 100} [ unique=50 launch=20 sync sleep=1 ]"
    samples = watch(under_kerntap(out, "--keep-last", "100ms", PUPPET, *script.split()), out)
    early, late = samples[: len(samples) // 5], samples[len(samples) // 5 :]
    memory = [part[-1].program_mib + part[-1].kerntap_mib for part in (early, late)]
    disk = [max(sample.disk_mib for sample in part) for part in (early, late)]
    measured = f"memory {memory[0]:.0f} then {memory[1]:.0f} MiB; disk {disk[0]:.1f} then {disk[1]:.1f} MiB"
    met = memory[1] <= 1.25 * memory[0] and disk[1] <= 1.5 * disk[0]
    return Row(
        f"A flight recorder over {windows} windows: the first fifth, then the rest", measured, "level", met
    )


def rows(scratch: Path, quick: bool) -> Iterator[Row]:
    count, rounds = (10_000, 1) if quick else (1_000_000, 5)
    out = scratch / "out"
    yield file_row(out, count, min(rounds, 3))
    yield file_row(out, 10 * count, 1)
    yield from start_rows(out, rounds)
    yield from memory_rows(out, count)
    yield flight_row(out, 10 if quick else 100)
