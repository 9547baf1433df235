"""What one event costs the program."""

import gzip
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from measure import KERNTAP, Command, Row, Spread, alternate, count_events, expect_events, medians, ratio, run
from peers import EVENTS, NO_NSYS, NSYS, under_kerntap, under_nsys

Cost = dict[str, float]
CATEGORIES = {"range": "user_annotation", "launch": "cuda_runtime"}


def cost_of(command: Command) -> Cost:
    cost: Cost = json.loads(next(line for line in run(command).splitlines() if line.startswith("{")))
    return cost


def plain(work: str, count: int, threads: int = 1, depth: int = 32) -> Callable[[], Cost]:
    return partial(cost_of, [EVENTS, work, count, threads, depth])


def recorded(out: Path, work: str, count: int, threads: int = 1, depth: int = 32) -> Callable[[], Cost]:
    def once() -> Cost:
        cost = cost_of(under_kerntap(out, EVENTS, work, count, threads, depth))
        expect_events(out, CATEGORIES[work.partition("-")[0]], count + threads)  # each warms up with one
        return cost | {"waits": count_events(out, "overhead")}

    return once


def column(costs: list[Cost], key: str = "wall_ns") -> list[float]:
    return [cost[key] for cost in costs]


def against(work: str, costs: list[Cost], reference: list[Cost], name: str, most: float | None) -> Row:
    times = ratio(column(costs), column(reference))
    absolute = (
        f"{Spread.of(column(costs)).median:.0f} ns against {Spread.of(column(reference)).median:.0f} ns"
    )
    target, met = ("", None) if most is None else (f"at most {most:g}", times.median <= most)
    return Row(work, f"{times} times {name}; {absolute}", target, met)


def range_rows(out: Path, count: int, rounds: int) -> Iterator[Row]:
    variants = {"reads": plain("reads", count), "kerntap": recorded(out, "range", count)}
    if NSYS:
        variants["nsys"] = lambda: cost_of(under_nsys(out, EVENTS, "range", count))
    costs = alternate(variants, rounds)
    yield against(
        "One NVTX range, with names of 2 to 88 bytes in random order",
        costs["kerntap"],
        costs["reads"],
        "two counter reads",
        1.5,
    )
    work = "The same under nsys"
    yield (
        against(work, costs["nsys"], costs["reads"], "two counter reads", None)
        if NSYS
        else Row(work, NO_NSYS)
    )


def launch_rows(out: Path, count: int, rounds: int) -> Iterator[Row]:
    for depth, suffix, stack, most in (
        (32, "-realigned", "that is unwound every time", 1.5),
        (32, "", "that repeats", 1.5),
        (32, "-varied", "from 256 call sites in turn", 1.5),
        (10, "", "that repeats", None),
        (100, "", "that repeats", None),
    ):
        variants = {
            "floor": plain(f"backtrace{suffix}", count, 1, depth),
            "kerntap": recorded(out, f"launch{suffix}", count, 1, depth),
        }
        costs = alternate(variants, rounds)
        work = f"A wrapped launch with a {depth}-frame stack {stack}"
        yield against(work, costs["kerntap"], costs["floor"], "`unw_backtrace` and two reads", most)


def thread_rows(out: Path, count: int, rounds: int) -> Iterator[Row]:
    counts = (1, 2, 4, 16)
    costs = alternate(
        {str(threads): recorded(out, "launch-tail", count, threads) for threads in counts}, rounds
    )
    for threads in counts:
        these = costs[str(threads)]
        cpu = ratio(column(these, "cpu_ns"), column(costs["1"], "cpu_ns"))
        tail, waits = Spread.of(column(these, "tail_ns")), sum(column(these, "waits"))
        measured = f"CPU time {cpu} times one thread's; 99.9th percentile {tail} ns; {waits:.0f} waits"
        met = waits == 0 and cpu.median <= 1.25
        yield Row(f"Launches on {threads} thread{'s' * (threads > 1)}", measured, "no waits; level", met)


class Server:
    """An `events` process that measures on request."""

    def __init__(self, command: Command) -> None:
        words = [str(word) for word in command]
        self.process = subprocess.Popen(
            words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )

    def ask(self, count: int, figure: str = "wall_ns") -> float:
        assert self.process.stdin and self.process.stdout
        print(count, file=self.process.stdin, flush=True)
        return float(json.loads(self.process.stdout.readline())[figure])

    def capture(self) -> None:
        command = [str(KERNTAP), "trigger", str(self.process.pid), "--duration", "200ms", "-q"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as trigger:
            while trigger.poll() is None:
                self.ask(100)
                time.sleep(0.01)

    def close(self) -> None:
        self.process.communicate()


def armed_rows(out: Path, count: int, rounds: int) -> Iterator[Row]:
    alone = Server([EVENTS, "launch", 0])
    armed = Server(under_kerntap(out, "--capture", "trigger", EVENTS, "launch", 0))
    for work in ("A wrapped call, armed but not recording", "The same after a capture"):
        times = medians({"alone": partial(alone.ask, count), "armed": partial(armed.ask, count)}, 21, rounds)
        added = Spread.of(
            with_it - without for with_it, without in zip(times["armed"], times["alone"], strict=True)
        )
        yield Row(work, f"{added} ns added", "at most 5", added.median <= 5)
        armed.capture()
    alone.close()
    armed.close()
    if count_events(out, "cuda_runtime") == 0:
        raise RuntimeError("the capture recorded nothing")


def first_event_ns(path: Path) -> float:
    trace = json.loads(gzip.decompress(path.read_bytes()))
    first_us: float = min(event["ts"] for event in trace["traceEvents"] if event["ph"] == "X")
    return first_us * 1000 + int(trace["baseTimeNanoseconds"])


def trigger_row(out: Path, rounds: int) -> Row:
    server = Server(under_kerntap(out, "--capture", "trigger", EVENTS, "launch", 0))
    server.ask(1)
    delays = []
    for _ in range(rounds):
        command = [str(KERNTAP), "trigger", str(server.process.pid), "--duration", "100ms", "-q"]
        asked_ns = time.time_ns()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as trigger:
            while trigger.poll() is None:
                server.ask(1)
            path = Path(trigger.communicate()[0].strip())
        delays.append((first_event_ns(path) - asked_ns) / 1e6)
    server.close()
    delay = Spread.of(delays)
    return Row("From `kerntap trigger` to the first event", f"{delay} ms", "within 100", delay.high <= 100)


def rows(scratch: Path, quick: bool) -> Iterator[Row]:
    count, rounds = (16_000, 1) if quick else (1_000_000, 7)
    out = scratch / "out"
    yield from range_rows(out, 2 * count, rounds if quick else 11)
    yield from launch_rows(out, count, rounds)
    yield from thread_rows(out, 4 * count, min(rounds, 5))
    yield from armed_rows(out, count, rounds)
    yield trigger_row(out, rounds)
