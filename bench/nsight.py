"""How fast `kerntap report` reads Nsight Systems' exports: beside `nsys stats`, and as they grow."""

import gzip
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from measure import Row, alternate, ratio
from peers import NO_NSYS, NSYS
from report import REAL_TRACES, Cost, cost_of, expect_count, growth, report

REAL_EXPORT = REAL_TRACES / "nsys-fastvideo-h100-before.sqlite.gz"
REAL_KERNELS = 4010
REPEATED = ("KERNEL", "MEMCPY", "MEMSET", "SYNCHRONIZATION", "RUNTIME")

# How each column changes in the Nth copy. PyTorch gives each of its ranges a name of its own.
SHIFTS = {
    "start": "start + n * 1000000000",
    "end": '"end" + n * 1000000000',
    "correlationId": "correlationId + n * 1000000",
    "text": "replace(text, 'op_id = ', 'op_id = ' || n)",
}


def lengthened(path: Path, times: int) -> int:
    """Writes the real export, with its events repeated in time. Returns how many events that makes."""
    path.write_bytes(gzip.decompress(REAL_EXPORT.read_bytes()))
    events = 0
    with closing(sqlite3.connect(path)) as database, database:
        for table in ("NVTX_EVENTS", *(f"CUPTI_ACTIVITY_KIND_{kind}" for kind in REPEATED)):
            columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(SHIFTS.get(column, column) for column in columns)
            (rows,) = database.execute(f"SELECT count(*) FROM {table}").fetchone()
            database.executemany(
                f"INSERT INTO {table} SELECT {values} FROM (SELECT ? AS n), {table} WHERE {table}.rowid <= ?",
                ((copy, rows) for copy in range(1, times)),
            )
            events += rows * times
    return events


def ours(path: Path, times: int) -> Cost:
    cost = report(path)
    expect_count(cost, "kernels", REAL_KERNELS * times)
    return cost


def nsys_stats(path: Path) -> Cost:
    cost = cost_of(str(NSYS), "stats", path)
    if "cudaLaunchKernel" not in cost.output:
        raise RuntimeError(f"nsys stats printed no table of calls for {path}")
    return cost


def beside_nsys(path: Path, times: int, rounds: int) -> Row:
    work = f"A report of an Nsight export ({lengthened(path, times):,} events), beside `nsys stats`"
    if not NSYS:
        return Row(work, NO_NSYS)
    costs = alternate({"nsys": partial(nsys_stats, path), "ours": partial(ours, path, times)}, rounds)
    speed = ratio([cost.seconds for cost in costs["nsys"]], [cost.seconds for cost in costs["ours"]])
    return Row(work, f"{speed} times faster", "3 times", speed.median >= 3)


def rows(scratch: Path, quick: bool) -> Iterator[Row]:
    if not REAL_EXPORT.exists():
        yield Row("A report of an Nsight export", f"not measured: {REAL_EXPORT} is absent")
        return
    path = scratch / "export.sqlite"
    times = 2 if quick else 32
    yield beside_nsys(path, 1, 1 if quick else 5)
    yield beside_nsys(path, times, 1 if quick else 3)
    small = ours(path, times)
    events = lengthened(path, 10 * times)
    work = f"A report of a {path.stat().st_size / 1e6:.0f} MB Nsight export ({events:,} events)"
    yield growth(work, small, ours(path, 10 * times), 10)
