"""The traces in the tools that people open them with: HolisticTraceAnalysis and Perfetto."""

import perfetto
import pytest
from hta.common.trace_call_graph import CallGraph
from hta.trace_analysis import TraceAnalysis
from simulated import cases, simulated_rig


def test_hta_gives_its_breakdowns_on_a_cycle_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HTA_DISABLE_NS_ROUNDING", "1")
    rig = simulated_rig(tmp_path, KERNEL_NS="saxpy=30000,clamp=10000")
    trace = rig.profile(rig.program("saxpy")).traces()[1]
    analysis = TraceAnalysis(trace_dir=str(trace.path.parent))

    (temporal,) = analysis.get_temporal_breakdown(visualize=False).to_dict("records")
    assert temporal["compute_time(us)"] == pytest.approx(400, abs=1)
    _, kernels = analysis.get_gpu_kernel_breakdown(visualize=False)
    totals = dict(zip(kernels["name"], kernels["sum (us)"], strict=True))
    assert [
        round(total) for name, total in sorted(totals.items()) if name.startswith(("clamp", "saxpy"))
    ] == [100, 300]
    idle, _ = analysis.get_idle_time_breakdown(visualize=False)
    assert set(idle["stream"]) == {7}
    assert len(analysis.get_cuda_kernel_launch_stats(visualize=False)[0]) == 20
    assert analysis.get_queue_length_time_series()[0]["queue_length"].max() >= 1


def test_hta_finds_the_kernels_of_each_step(tmp_path, monkeypatch):
    monkeypatch.setenv("HTA_DISABLE_NS_ROUNDING", "1")
    rig = simulated_rig(tmp_path)
    trace = rig.profile(rig.program("saxpy"), options=["--step", "step"]).traces()[0]
    loaded = TraceAnalysis(trace_dir=str(trace.path.parent), include_last_profiler_step=True).t
    events, names = CallGraph(loaded).trace_data.get_trace(0), loaded.symbol_table.get_sym_table()
    steps = events[events["name"].map(lambda name: names[name].startswith("ProfilerStep"))]
    assert list(steps["num_kernels"])[1:] == [2] * 9  # the first also has the upload


def test_hta_finds_the_critical_path_across_streams(tmp_path):
    rig = simulated_rig(tmp_path, TIME_SCALE=50)
    trace = rig.profile(rig.program("streams")).trace()
    graph, succeeded = TraceAnalysis(trace_dir=str(trace.path.parent)).critical_path_analysis(0, "", None)
    assert succeeded
    assert set(graph.get_critical_path_breakdown()["stream"]) > {
        kernel["tid"] for kernel in trace.of("kernel")
    }


def test_perfetto_imports_every_slice_and_flow(tmp_path):
    rig = simulated_rig(tmp_path)
    faults = {"ZERO_EVERY": 7, "REVERSE_EVERY": 5, "SKEW_EVERY": 9, "SKEW_NS": -5_000_000}
    faulty = simulated_rig(tmp_path, KERNEL_NS="saxpy=9000000,clamp=9000000", OVERLAP_NS=300_000, **faults)
    traces = [
        rig.profile(rig.program("streams")).trace(),
        rig.profile(rig.program("graphs")).traces()[0],
        faulty.profile(rig.program("saxpy")).traces()[0],
    ]
    first, second = [kernel for kernel in traces[-1].of("kernel") if "bad_time" not in kernel["args"]][:2]
    assert second["ts"] < first["ts"] + first["dur"], "the kernels were meant to overlap"

    with perfetto.opened(traces[0].path) as ui:
        for trace in traces:
            if trace is not traces[0]:
                ui.load(trace.path)
            assert ui.problems() == {}, trace.path
            assert ui.count("slice") == sum(event["ph"] in "XiB" for event in trace.json["traceEvents"]), (
                trace.path
            )
            arrows = f"flow join slice on slice.id = slice_in where category in {cases.GPU_WORK}"
            timed = [work for work in cases.gpu_work(trace) if "bad_time" not in work["args"]]
            assert ui.count(arrows) == len(timed), trace.path
