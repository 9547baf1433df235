"""Small traces in Kineto's JSON, built event by event, and the commands that read them."""

import gzip
import json
from decimal import Decimal
from itertools import count
from pathlib import Path

import pytest
from harness import REAL_TRACES, kerntap

HOST = 100
HOSTILE = "</script><img src=x onerror=alert(1)>\"'`&; \\ {} \x1b[2J\n\u202e é"

needs_real_traces = pytest.mark.skipif(not REAL_TRACES.is_dir(), reason=f"{REAL_TRACES} is absent")


class Made:
    """Times are in microseconds."""

    def __init__(self, gpu="Test GPU", pid=HOST, **top):
        self.top = {"schemaVersion": 1, "deviceProperties": [{"id": 0, "name": gpu}], **top}
        self.pid = pid
        self.events = []
        self.correlations = count(1)
        self.frames = {}

    def span(self, cat, name, ts, dur, pid=None, tid=1, **args):
        pid = self.pid if pid is None else pid
        event = {
            "ph": "X",
            "cat": cat,
            "name": name,
            "pid": pid,
            "tid": tid,
            "ts": ts,
            "dur": dur,
            "args": args,
        }
        self.events.append(event)
        return event

    def step(self, number, ts, dur):
        return self.span("user_annotation", f"ProfilerStep#{number}", ts, dur)

    def own_step(self, number, ts, dur):
        """As kerntap records it."""
        event = self.step(number, ts, dur)
        event["args"]["counted by"] = "kerntap"
        return event

    def to_side_row(self, event):
        row = {"pid": event["pid"], "tid": 10_000_000 + len(self.events)}
        self.events.append(
            {"ph": "M", "name": "thread_sort_index", "args": {"sort_index": 8 * event["tid"] + 1}} | row
        )
        event.update(row)
        return event

    def call(self, name, ts, dur=1, at=None, function="forward", tid=1):
        """`at` is a file:line in `function`."""
        event = self.span("cuda_runtime", name, ts, dur, tid=tid, correlation=next(self.correlations))
        if at:
            file, line = at.rsplit(":", 1)
            self.frames[at] = {"name": function, "file": file, "line": int(line)}
            event["args"]["source"] = event["sf"] = at
        return event

    def work(self, call, cat, name, ts, dur, stream=7, **args):
        return self.span(
            cat, name, ts, dur, 0, stream, stream=stream, correlation=call["args"]["correlation"], **args
        )

    def kernel(self, name, ts, dur, launched=None, stream=7, **place):
        call = self.call("cudaLaunchKernel", ts - 2 if launched is None else launched, **place)
        return self.work(call, "kernel", name, ts, dur, stream)

    def copy(self, name, ts, dur, size, stream=7, **place):
        call = self.call("cudaMemcpyAsync", ts - 2, **place)
        return self.work(call, "gpu_memcpy", name, ts, dur, stream, bytes=size)

    def text(self):
        return json.dumps(self.top | {"traceEvents": self.events, "stackFrames": self.frames})

    def save(self, path):
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        data = self.text().encode()
        path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
        return path


def own(run="r1", cycle=1, **more):
    """The top-level key that marks a trace as kerntap's."""
    return {"kerntap": {"schema": 1, "run": run, "cycle": cycle, "complete": True, "dropped": 0, **more}}


def exact_json(text):
    return json.loads(text, parse_float=Decimal)


def succeed(*arguments):
    done = kerntap(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def refusal(*arguments, **options):
    done = kerntap(*arguments, **options)
    assert done.returncode == 2, done.stdout + done.stderr
    return done.stderr


def report(*arguments):
    return exact_json(succeed("report", "--json", *arguments))


def by(rows, key="name"):
    return {row[key]: row for row in rows}


def pick(row, *keys):
    return tuple(row[key] for key in keys)
