"""What a new thread's first launch costs the host on the simulated GPU. No figure here is a GPU's."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measure import BUILD, Row, Spread, alternate, expect_events, run
from peers import under_kerntap
from simulated import SIMULATOR

FIRST_LAUNCH = BUILD / "bench" / "first_launch"


def alone(kind: str, count: int) -> float:
    return float(run([*SIMULATOR, FIRST_LAUNCH, kind, count]))


def profiled(out: Path, kind: str, count: int) -> float:
    microseconds = float(run([*SIMULATOR, *under_kerntap(out, FIRST_LAUNCH, kind, count)]))
    expect_events(out, "kernel", count + 1)
    return microseconds


def rows(scratch: Path, quick: bool) -> Iterator[Row]:
    count, rounds = (5, 1) if quick else (200, 7)
    for kind, others in (("ending", "after others have ended"), ("staying", "beside others that stay")):
        variants = {
            "alone": partial(alone, kind, count),
            "ours": partial(profiled, scratch / "out", kind, count),
        }
        times = {name: Spread.of(found) for name, found in alternate(variants, rounds).items()}
        yield Row(
            f"Simulated: a new thread's first launch, with a 32-frame stack, {others}",
            f"{times['ours']} µs, against {times['alone'].median:.0f} alone",
            "under 100",
            times["ours"].median < 100,
        )
