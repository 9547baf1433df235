"""Captures that begin long after CUDA has started, with CUPTI off until then: as on a server."""

import time
from collections import Counter
from pathlib import Path

import harness
from cases import TICK, cycles_of, equal, graphs, launches, many_cycles, sound, source_of

LATE = ["--capture", "api"]
WORKLOADS = "tests/gpu/programs/workloads.cpp"


def graphs_before_tracing(rig):
    """The graph is instantiated while nothing is traced."""
    return graphs(rig, LATE)


def many_late_cycles(rig):
    many_cycles(rig, 20, LATE)


def starts_after_pauses(rig):
    """CUPTI rests between these cycles, and none of the work in the pauses strays into them."""
    for trace in cycles_of(rig.workload("pauses", 3, options=LATE), 3):
        equal(
            Counter(call["name"] for call, _ in launches(trace)),
            {"cudaLaunchKernel": 2, "cudaGraphLaunch": 3},
            "kernels",
        )


def captured_at(rig, trace, kernel):
    place = source_of(rig, WORKLOADS, "// line: captured")
    return any(f"{frame.get('file')}:{frame.get('line')}".endswith(place) for frame in trace.stack(kernel))


def graph_lines(rig):
    """A graph's kernels keep the stack of their capture through a clone and two instantiations."""
    for trace in cycles_of(rig.workload("cloned_graph", 3, options=LATE), 2):
        equal(
            [captured_at(rig, trace, kernel) for kernel in trace.of("kernel")],
            [True] * 3,
            "stacks of the capture",
        )


def served_turns(rig, trace):
    """Each turn of the `serve` workload has two launches and a graph of three."""
    work = Counter(call["name"] for call, _ in launches(trace))
    assert work["cudaGraphLaunch"] >= 3, f"too little work: {work}"
    assert abs(3 * work["cudaLaunchKernel"] - 2 * work["cudaGraphLaunch"]) <= 6, f"work is missing: {work}"
    of_graphs = [kernel for kernel in trace.of("kernel") if "graph id" in kernel["args"]]
    assert all(captured_at(rig, trace, kernel) for kernel in of_graphs), "a graph's kernel has lost its line"


def trigger(rig, server, *options):
    return harness.Trace(Path(rig.run(rig.kerntap, "trigger", server.pid, "-q", *options).stdout.strip()))


def triggers(rig):
    """CUPTI is switched on and off from kerntap's own thread, while the program launches."""
    with rig.serving("serve", "--capture", "trigger") as server:
        for _ in range(3):
            served_turns(rig, sound(trigger(rig, server, "--duration", "300ms")))


def starts_racing_triggers(rig):
    """The program is inside the callbacks of its own starts and stops while triggers switch CUPTI."""
    with rig.serving("serve_and_start", "--capture", "trigger") as server:
        for _ in range(5):
            trace = trigger(rig, server, "--duration", "200ms")
            equal(trace.info["gpu"], "traced", "GPU")
            assert trace.counts("kernel")[TICK] > 0, "a capture has no kernels"


def flight_recorder(rig):
    """A dump holds the last window's kernels, and the graph's lines, several windows after the capture."""
    with rig.serving("serve", "--keep-last", "400ms") as server:
        time.sleep(1.5)
        trace = trigger(rig, server, "--dump")
    equal(trace.info["dropped"], 0, "dropped events")
    kernels = trace.of("kernel")
    assert 1e5 < kernels[-1]["ts"] - kernels[0]["ts"] < 1.4e6, "the kernels do not cover about one window"
    calls = {call["args"].get("correlation") for call in trace.of("cuda_runtime")}
    assert sum(kernel["args"]["correlation"] not in calls for kernel in kernels) <= 5, (
        "kernels have no launch"
    )
    assert all(captured_at(rig, trace, kernel) for kernel in kernels if "graph id" in kernel["args"])
