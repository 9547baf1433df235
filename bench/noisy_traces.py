"""Real GPU traces with seeded noise of several kinds. A level is the deviation of a time's logarithm."""

import gzip
import json
import math
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import accumulate
from pathlib import Path
from random import Random
from typing import Any

Event = dict[str, Any]


def head(event: Event) -> str:
    """The event as JSON, up to its duration."""
    kept = {key: event[key] for key in ("ph", "cat", "name", "pid", "tid", "ts")}
    kept["args"] = {"correlation": event.get("args", {}).get("correlation", 0)}
    return json.dumps(kept, separators=(",", ":"))[:-1] + ',"dur":'


class RealTrace:
    """A trace cut down to its kernels, their launches and its steps. Noise is a factor for each kernel."""

    def __init__(self, path: Path) -> None:
        self.name = path.name.partition(".")[0]
        events = [e for e in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"] if "dur" in e]
        self.kernels = sorted((e for e in events if e["cat"].lower() == "kernel"), key=lambda e: e["ts"])
        launched = {event["args"]["correlation"] for event in self.kernels}
        calls = [event for event in events if event["cat"] in ("Runtime", "cuda_runtime", "cuda_driver")]
        self.launches = [event for event in calls if event["args"]["correlation"] in launched]
        self.steps = [
            e for e in events if e["name"].startswith("ProfilerStep") and not e["cat"].startswith("gpu")
        ]
        # Short names make the files quick to read, and let a failure be matched with its kernel.
        names: dict[str, str] = {}
        totals: Counter[str] = Counter()
        for event in self.kernels:
            is_nccl = event["name"].startswith("nccl")
            short = f"{'ncclKernel_' if is_nccl else 'k'}{len(names)}"
            event["name"] = names.setdefault(event["name"], short)
            totals[event["name"]] += 0 if is_nccl else event["dur"]  # NCCL's time is the other ranks'
        self.names = list(names.values())
        self.main_kernels = [name for name, _ in totals.most_common(3)]
        self.heads = [(head(event), event["name"], event["dur"]) for event in self.kernels]
        self.fixed = ",".join(f"{head(event)}{event['dur']}}}" for event in self.launches + self.steps)

    def write(self, path: Path, factors: list[float], slow: Mapping[str, float], extra_launch: bool) -> Path:
        lines = [
            f"{start}{time * factor * slow.get(name, 1):.3f}}}"
            for (start, name, time), factor in zip(self.heads, factors, strict=True)
        ]
        for number, step in enumerate((self.steps or self.launches[:1]) if extra_launch else []):
            change = {"ts": step["ts"] + 1, "args": {"correlation": 10**12 + number}}
            lines += [head(event | change) + "1}" for event in (self.launches[0], self.kernels[0])]
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"[{','.join(lines)},{self.fixed}]")
        return path


def student(chance: Random) -> float:
    """Student's t with 3 degrees of freedom, scaled to a deviation of one."""
    return chance.gauss(0, 1) / math.sqrt(chance.gammavariate(1.5, 2))


def each_launch(trace: RealTrace, level: float, chance: Random) -> list[float]:
    return [math.exp(chance.gauss(0, level)) for _ in trace.kernels]


def each_kernel(trace: RealTrace, level: float, chance: Random) -> list[float]:
    """One factor for all launches of a name, so that no number of steps shows it."""
    factors = {name: math.exp(chance.gauss(0, level)) for name in trace.names}
    return [factors[event["name"]] for event in trace.kernels]


def whole_run(trace: RealTrace, level: float, chance: Random) -> list[float]:
    """One factor for the run, over a quarter as much noise on each launch."""
    scale = math.exp(chance.gauss(0, level))
    return [scale * factor for factor in each_launch(trace, level / 4, chance)]


def heavy_tails(trace: RealTrace, level: float, chance: Random) -> list[float]:
    return [math.exp(min(level * student(chance), 5)) for _ in trace.kernels]


def drift(trace: RealTrace, level: float, chance: Random) -> list[float]:
    """A random walk from launch to launch, which typically ends `level` from where it began."""
    stride = level / math.sqrt(len(trace.kernels))
    walk = accumulate(chance.gauss(0, stride) for _ in trace.kernels)
    return [
        math.exp(place) * own for place, own in zip(walk, each_launch(trace, level / 4, chance), strict=True)
    ]


def mixed(trace: RealTrace, level: float, chance: Random) -> list[float]:
    """The four kinds above that are not plain, each at half the level."""
    kinds = [kind(trace, level / 2, chance) for kind in (each_kernel, whole_run, heavy_tails, drift)]
    return [math.prod(factors) for factors in zip(*kinds, strict=True)]


def heavy_kernel(trace: RealTrace, level: float, chance: Random) -> list[float]:
    """Now and then one kernel is far slower for a whole run, which is just what a regression looks like."""
    factors = {name: math.exp(min(level * student(chance), 5)) for name in trace.names}
    return [factors[event["name"]] for event in trace.kernels]


KINDS: dict[str, Callable[[RealTrace, float, Random], list[float]]] = {
    "launch": each_launch,
    "kernel": each_kernel,
    "run": whole_run,
    "heavy": heavy_tails,
    "drift": drift,
    "mixed": mixed,
    "heavy-kernel": heavy_kernel,
}
