"""What the Python and PyTorch scenarios share."""

import json
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

# The interpreter of the profiled programs. scripts/test-torch-versions points it at other environments.
PYTHON = os.environ.get("TEST_PYTHON", sys.executable)

# PyTorch emits these only while its own profiler is on.
ONLY_FOR_TORCH_PROFILER = ("Pregraph bytecode", "AOTDispatcher Runtime Wrapper Prologue", "## Call Compiled")
COMPARED = (
    "Input Dims",
    "Input type",
    "Input Strides",
    "Concrete Inputs",
    "Sequence number",
    "Fwd thread id",
)


def oracle_events(path):
    return json.loads(Path(path).read_text())["traceEvents"]


@dataclass
class Outline:
    """One thread's operators and ranges in order, each with its depth, and the arrows between them."""

    spans: list = field(default_factory=list)
    arrows: set = field(default_factory=set)


def nanoseconds(microseconds):
    return round(microseconds * 1000)


def outline(events):
    """Of the thread that ran the range named "capture"."""
    tid = next(event["tid"] for event in events if event["name"] == "capture")
    spans = [
        event
        for event in events
        if event.get("cat") in ("cpu_op", "user_annotation")
        and event["tid"] == tid
        and not event["name"].startswith(("ProfilerStep#", *ONLY_FOR_TORCH_PROFILER))
    ]
    result, open_ends, position_at = Outline(), [], {}
    for span in sorted(spans, key=lambda span: (span["ts"], -span["dur"])):
        start = nanoseconds(span["ts"])
        while open_ends and open_ends[-1] <= start:
            open_ends.pop()
        position_at[start] = len(result.spans)
        # PyTorch 2.5 leaves a region's id out of its name.
        name = "Torch-Compiled Region" if span["name"].startswith("Torch-Compiled") else span["name"]
        result.spans.append((len(open_ends), span["cat"], name, *map(span["args"].get, COMPARED)))
        open_ends.append(start + nanoseconds(span["dur"]))
    ends = {}
    for event in events:
        if event.get("cat") == "fwdbwd":
            ends.setdefault(event["id"], {})[event["ph"]] = position_at[nanoseconds(event["ts"])]
    result.arrows = {(end.get("s"), end.get("f")) for end in ends.values()}
    return result


def encloses(outer, inner):
    start, end = nanoseconds(inner["ts"]), nanoseconds(inner["ts"]) + nanoseconds(inner["dur"])
    return nanoseconds(outer["ts"]) <= start and end <= nanoseconds(outer["ts"]) + nanoseconds(outer["dur"])
