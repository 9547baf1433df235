"""How often `kerntap check` is wrong: on real GPU traces with seeded noise, and on reruns beside a load.

python bench/gate.py noise TRACE...       false alarms, for each kind and level of noise
python bench/gate.py smallest TRACE...    the smallest slowdown that is caught, likewise
python bench/gate.py catch TRACE...       a 20% slowdown and an extra launch, under 5% noise on each launch
python bench/gate.py reruns -- PROGRAM...
"""

import argparse
import json
import math
import multiprocessing
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from measure import KERNTAP
from noisy_traces import KINDS, RealTrace

SLOWDOWNS = (11, 15, 20, 25, 30, 40, 50, 75, 100, 150, 200, 300, 500, 1000)  # in percent

Verdict = dict[str, Any]


def kerntap(*arguments: object) -> str:
    done = subprocess.run(list(map(str, [KERNTAP, *arguments])), capture_output=True, text=True, check=False)
    if done.returncode > 1:
        sys.exit(done.stderr)
    return done.stdout


def check(baseline: Path, *arguments: object) -> Verdict:
    verdict: Verdict = json.loads(kerntap("check", "--json", "--baseline", baseline, *arguments))
    return verdict


def failures(verdict: Verdict) -> list[str]:
    return [failure for one in verdict["checks"] for failure in one["failures"]]


class Pair:
    """A baseline and a second recording, each with noise of its own. No two pairs share a seed."""

    def __init__(
        self, options: argparse.Namespace, trace: RealTrace, kind: str, level: int, seed: int
    ) -> None:
        chance = random.Random(f"{trace.name} {kind} {level} {seed}")
        self.trace, self.scratch = trace, options.scratch
        self.baseline = self.scratch / "baseline.json"
        self.main_kernel = trace.main_kernels[seed % len(trace.main_kernels)]
        before, self.after = (
            [KINDS[kind](trace, level / 100, chance) for _ in range(options.runs)] for _ in range(2)
        )
        kerntap("check", "--update", "--baseline", self.baseline, *self.write(before))

    def write(self, runs: list[list[float]], slowdown: int = 0, extra_launch: bool = False) -> list[Path]:
        slow = {self.main_kernel: 1 + slowdown / 100}
        return [
            self.trace.write(self.scratch / f"run-{run}" / "trace.json", factors, slow, extra_launch)
            for run, factors in enumerate(runs)
        ]

    def check(self, slowdown: int = 0, extra_launch: bool = False) -> Verdict:
        return check(self.baseline, *self.write(self.after, slowdown, extra_launch))

    def catches(self, slowdown: int) -> bool:
        """A failure that blames something else is no catch."""
        return any(line.startswith(f"{self.main_kernel}:") for line in failures(self.check(slowdown)))

    def smallest_caught(self) -> float:
        low, high = 0, len(SLOWDOWNS)
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if self.catches(SLOWDOWNS[middle]) else (middle + 1, high)
        return SLOWDOWNS[low] if low < len(SLOWDOWNS) else math.inf


def pairs(options: argparse.Namespace, traces: list[RealTrace], kind: str, level: int) -> Iterator[Pair]:
    for trace in traces:
        for seed in range(options.first_seed, options.first_seed + options.pairs):
            yield Pair(options, trace, kind, level, seed)


def false_alarms(some: Iterator[Pair]) -> str:
    """With the share of verdicts that call times too noisy: a gate that judges nothing has no alarm."""
    alarms = unjudged = count = 0
    for pair in some:
        verdict = pair.check()
        count += 1
        alarms += not verdict["passed"]
        unjudged += verdict.get("too_noisy", False)
        if not verdict["passed"]:
            print(f"{pair.trace.name}: {failures(verdict)[0]}", file=sys.stderr)
    return f"{alarms} of {count} ({unjudged / count:.0%})"


def smallest_slowdown(some: Iterator[Pair]) -> str:
    """What is caught in half of the pairs, and in nine of ten."""
    found = sorted(pair.smallest_caught() for pair in some)
    return " / ".join(f"{found[math.ceil(share * len(found)) - 1]}%" for share in (0.5, 0.9))


def table(options: argparse.Namespace, cell: Callable[[Iterator[Pair]], str]) -> None:
    traces = [RealTrace(path) for path in options.traces]
    print("| Noise |", " | ".join(f"{level}%" for level in options.levels), "|")
    print("|---" * (len(options.levels) + 1) + "|")
    for kind in options.kinds:
        cells = [cell(pairs(options, traces, kind, level)) for level in options.levels]
        print(f"| {kind} |", " | ".join(cells), "|", flush=True)


def catch(options: argparse.Namespace) -> None:
    print("| Trace | Pairs | Slowdowns caught | Extra launches caught |\n|---|---|---|---|")
    for trace in map(RealTrace, options.traces):
        slowdowns = launches = 0
        for pair in pairs(options, [trace], "launch", 5):
            slowdowns += pair.catches(20)
            launches += not pair.check(extra_launch=True)["passed"]
        print(f"| {trace.name} | {options.pairs} | {slowdowns} | {launches} |", flush=True)


def load(seed: int) -> None:
    """Rests or copies memory, in spells from a fraction of a step to a whole run."""
    chance = random.Random(seed)
    memory = bytearray(1 << 24)
    while True:
        spell = 0.02 * 200 ** chance.random()
        until = time.monotonic() + spell
        if chance.random() < 0.6:
            time.sleep(spell)
        while time.monotonic() < until:
            bytes(memory)


@contextmanager
def changing_load(processes: int) -> Iterator[None]:
    workers = [multiprocessing.Process(target=load, args=(seed,), daemon=True) for seed in range(processes)]
    for worker in workers:
        worker.start()
    try:
        yield
    finally:
        for worker in workers:
            worker.terminate()
            worker.join()


def reruns(options: argparse.Namespace) -> None:
    """Each run is judged against the one before it, so that no one lucky baseline decides the result."""
    root, baseline = options.keep or options.scratch, options.scratch / "baseline.json"
    folders = [root / f"run-{number}" for number in range(options.reruns + 1)]
    with changing_load(options.load):
        for folder in folders:
            if not folder.exists():
                kerntap("run", "--quiet", "--format", "json", "--output", folder, *options.program)
    for pooled in (1, 5):
        tally: Counter[str] = Counter()
        for number in range(pooled, len(folders)):
            kerntap("check", "--update", "--baseline", baseline, *folders[number - pooled : number])
            verdict = check(baseline, folders[number])
            tally.update(key for key in ("passed", "too_noisy", "slower_all_over") if verdict.get(key))
            if not verdict["passed"]:
                print(f"run {number}: {failures(verdict)[0]}", file=sys.stderr)
        judged = max(len(folders) - pooled, 0)
        print(
            f"Baselines of {pooled}: {judged - tally['passed']} false alarms in {judged} reruns; "
            f"{tally['too_noisy']} too noisy to judge times, {tally['slower_all_over']} slower all over"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    modes = parser.add_subparsers(required=True)
    for name, action, count in (
        ("noise", lambda options: table(options, false_alarms), 25),
        ("smallest", lambda options: table(options, smallest_slowdown), 6),
        ("catch", catch, 100),
    ):
        mode = modes.add_parser(name)
        mode.set_defaults(action=action)
        mode.add_argument("traces", nargs="+", type=Path)
        mode.add_argument("--pairs", type=int, default=count, help="for each trace")
        mode.add_argument("--first-seed", type=int, default=0)
        mode.add_argument("--runs", type=int, default=1, help="pooled on each side of a pair")
        if action is not catch:
            mode.add_argument("--levels", type=int, nargs="+", default=[2, 5, 10, 20], help="in percent")
            mode.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    mode = modes.add_parser("reruns")
    mode.set_defaults(action=reruns)
    mode.add_argument("program", nargs="+")
    mode.add_argument("--reruns", type=int, default=50)
    mode.add_argument("--load", type=int, default=multiprocessing.cpu_count(), help="processes")
    mode.add_argument("--keep", type=Path, help="a folder for the runs; those that it holds are used again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.scratch = Path(scratch)
        options.action(options)


if __name__ == "__main__":
    main()
