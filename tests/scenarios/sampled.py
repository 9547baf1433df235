"""Reads samples out of a trace, for the tests and the benchmarks."""

import re
from collections import Counter
from pathlib import Path


def samples_in(trace: dict) -> list[dict]:
    """Each with its arguments beside "ts" and "sf"."""
    events = trace["traceEvents"]
    return [event | event["args"] for event in events if event.get("cat") == "sample" and event["ph"] == "B"]


def marked_lines(program: Path) -> dict[str, int]:
    """The lines that end in a comment such as "line: sleep"."""
    lines = enumerate(program.read_text().splitlines(), 1)
    return {mark[1]: number for number, text in lines if (mark := re.search(r"(?:#|//) line: (\w+)", text))}


def seconds_by_mark(samples: list[dict], program: Path) -> dict[str, Counter]:
    """For each marked line, the seconds in each state."""
    found = {}
    for mark, number in marked_lines(program).items():
        found[mark] = Counter()
        for sample in samples:
            if sample.get("source", "").endswith(f"/{program.name}:{number}"):
                found[mark][sample["state"]] += sample["duration_ns"] / 1e9
    return found
