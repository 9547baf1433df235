"""The size of the page, the memory that writing it takes, and how soon Chromium shows it."""

import gzip
import random
import shutil
import string
import time
from collections.abc import Iterator
from pathlib import Path

from measure import KERNTAP, Row, Spread
from playwright.sync_api import Browser, sync_playwright
from report import REAL_TRACES, Cost, cost_of

MIB = 1 << 20
SPAN = '{"ph":"X","cat":"%s","name":"%s","pid":%d,"tid":%d,"ts":%.3f,"dur":%.3f,"args":{%s}},\n'

# Zooms out as far as it goes, which draws every span, and waits until that is on the screen.
SHOW_ALL = """() => new Promise((done) => {
  timelinePanel.look(0, trace.end);
  requestAnimationFrame(() => setTimeout(() => done(sum(trace.lanes, (lane) => lane.spans.length))));
})"""


def write_training(path: Path, events: int, steps: int) -> None:
    """Operators, launches and kernels of uneven lengths, to the nanosecond, from 2,000 lines."""
    chance = random.Random(1)
    now = 0.0
    with path.open("w") as file:
        file.write('{"traceEvents": [\n')
        for step in range(steps):
            began = now
            for turn in range(events // 3 // steps):
                join = f'"correlation":{step * events + turn + 1},"source":"/app/net.py:{turn % 2000 + 1}"'
                length = chance.uniform(12, 40)
                file.write(SPAN % ("cpu_op", f"aten::op{chance.randrange(80)}", 9, 9, now, length, ""))
                file.write(SPAN % ("cuda_runtime", "cudaLaunchKernel", 9, 9, now + 2, length / 3, join))
                kernel = f"void kernel<{chance.randrange(200)}>(float*, int)"
                file.write(SPAN % ("kernel", kernel, 0, 7, now + 11, chance.uniform(1, 12), join))
                now += length + chance.uniform(1, 9)
            file.write(SPAN % ("user_annotation", f"ProfilerStep#{step}", 9, 9, began, now - began, ""))
        file.write("{}]}")


def write_names(path: Path, count: int, numbered: bool) -> None:
    """Names that differ by a number can be folded. Random words cannot."""
    chance = random.Random(1)
    with path.open("w") as file:
        file.write('{"traceEvents": [\n')
        for turn in range(count):
            name = (
                f"request {turn}" if numbered else "".join(chance.choices(string.ascii_lowercase[6:], k=24))
            )
            file.write(SPAN % ("user_annotation", name, 9, 9, 10 * turn, chance.uniform(1, 9), ""))
        file.write("{}]}")


def write_ranks(folder: Path, ranks: int, events: int) -> None:
    """Each rank's file is a small gzip member with its rank, before one that all share."""
    folder.mkdir()
    write_training(folder / "events", events, 5)
    shared = gzip.compress((folder / "events").read_bytes()[1:], 1)
    (folder / "events").unlink()
    for rank in range(ranks):
        start = b'{"distributedInfo": {"rank": %d, "world_size": %d}, ' % (rank, ranks)
        (folder / f"rank-{rank}.json.gz").write_bytes(gzip.compress(start) + shared)


def write_page(trace: Path, page: Path) -> Cost:
    return cost_of(KERNTAP, "report", trace, "--html", page)


def seconds_to_use(browser: Browser, page: Path) -> float:
    """From the request until the timeline has answered its first input."""
    tab = browser.new_page()
    began = time.perf_counter()
    tab.goto(page.as_uri())
    spans = tab.evaluate(SHOW_ALL)
    seconds = time.perf_counter() - began
    if not spans or not tab.locator("#timeline canvas").is_visible():
        raise RuntimeError(f"{page} shows no timeline")
    tab.close()
    return seconds


def rows(scratch: Path, quick: bool) -> Iterator[Row]:
    if not shutil.which("chromium"):
        yield Row("The page", "not measured: Chromium is not installed")
        return
    trace, page = scratch / "trace.json", scratch / "page.html"
    events, names = (20_000, 20_000) if quick else (200_000, 1_000_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def row(work: str, source: Path, most_mib: int) -> Row:
            cost = write_page(source, page)
            size = page.stat().st_size / MIB
            seconds = Spread.of(seconds_to_use(browser, page) for _ in range(1 if quick else 5))
            return Row(
                f"The page of {work}",
                f"{size:.1f} MiB, usable after {seconds} s; "
                f"written in {cost.seconds:.1f} s and {cost.mib:.0f} MiB",
                f"{most_mib} MiB and 2 s; written in 512 MiB",
                size < most_mib and seconds.median < 2 and cost.mib < 512,
            )

        for steps in (1, 20):
            write_training(trace, events, steps)
            yield row(f"{events:,} events in {'one step' if steps == 1 else f'{steps} steps'}", trace, 8)
        for numbered in (True, False):
            write_names(trace, names, numbered)
            yield row(f"{names:,} ranges named by {'number' if numbered else 'random words'}", trace, 20)
        ranks = 16 if quick else 1024
        write_ranks(scratch / "job", ranks, 3000)
        yield row(f"{ranks:,} ranks of 3,000 events", scratch / "job", 8)
        if REAL_TRACES.is_dir():
            yield row(
                "ddp-v100-2022, a real trace of 105,167 events", REAL_TRACES / "ddp-v100-2022.json.gz", 8
            )
