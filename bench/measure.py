"""What every benchmark shares: running variants in alternation, and ratios with their spread."""

import gzip
import os
import random
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("BENCH_BUILD_DIR", ROOT / "build")).resolve()
KERNTAP = BUILD / "launcher" / "kerntap"

ORDER = random.Random(1)

Result = TypeVar("Result")
Command = Sequence[str | Path | int]


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Spread":
        ordered = sorted(values)
        return cls(statistics.median(ordered), ordered[0], ordered[-1])

    def __str__(self) -> str:
        digits = 0 if abs(self.median) >= 100 else 1 if abs(self.median) >= 10 else 2
        if abs(self.median - 1) < 0.03 and self.low != self.high:
            digits = 3
        if self.low == self.high:
            return f"{self.median:.{digits}f}"
        return f"{self.median:.{digits}f} ({self.low:.{digits}f} to {self.high:.{digits}f})"


@dataclass(frozen=True)
class Row:
    """One line of the table. `met` is None where there is no target, or nothing was measured."""

    work: str
    measured: str
    target: str = ""
    met: bool | None = None

    def __str__(self) -> str:
        verdict = {True: "met", False: "**missed**", None: ""}[self.met]
        return f"| {self.work} | {self.measured} | {self.target} | {verdict} |"


def alternate(variants: Mapping[str, Callable[[], Result]], rounds: int) -> dict[str, list[Result]]:
    """Runs each variant once per round, in a new order, so that a drift and what ran before hit all alike."""
    results: dict[str, list[Result]] = {name: [] for name in variants}
    for _ in range(rounds):
        for name in ORDER.sample(list(variants), len(variants)):
            results[name].append(variants[name]())
    return results


def medians(variants: Mapping[str, Callable[[], float]], samples: int, rounds: int) -> dict[str, list[float]]:
    """For effects smaller than the noise: each round is the median of many short samples, in alternation."""
    blocks = [alternate(variants, samples) for _ in range(rounds)]
    return {name: [statistics.median(block[name]) for block in blocks] for name in variants}


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Spread:
    """Round by round."""
    return Spread.of(top / bottom for top, bottom in zip(numerators, denominators, strict=True))


def run(command: Command, env: Mapping[str, str] | None = None) -> str:
    """The command's standard output. It must succeed."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words, env=os.environ | dict(env or {}), capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(words)} ended with {done.returncode}:\n{done.stderr}")
    return done.stdout


def seconds(command: Command, env: Mapping[str, str] | None = None) -> float:
    began = time.perf_counter()
    run(command, env)
    return time.perf_counter() - began


def count_events(folder: Path, category: str) -> int:
    """Counts a category in kerntap's traces, which have an event on each line. They must be whole."""
    needle = f'"cat":"{category}"'.encode()
    count = 0
    for path in folder.glob("cycle-*/**/*.json.gz"):
        is_complete = False
        with gzip.open(path) as trace:
            while block := trace.read(1 << 24) + trace.readline():
                count += block.count(needle)
                is_complete |= b'"complete": true' in block
        if not is_complete:
            raise RuntimeError(f"{path} is incomplete")
    return count


def expect_events(folder: Path, category: str, expected: int) -> None:
    if (found := count_events(folder, category)) != expected:
        raise RuntimeError(f"{folder} holds {found} {category} events, not {expected}")
