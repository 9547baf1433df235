"""When CUPTI loses records, gives bad times, fails, or belongs to another tool."""

import json
import shutil
import sys

import pytest
from harness import IS_SANITIZED, KERNTAP, SIMGPU, execute, kerntap, profile
from simulated import CUDA_PROGRAMS, cases, costs, figures, simulated_rig, toolkit

ODDITIES = CUDA_PROGRAMS / "oddities"


def launch(tmp_path, count, **switches):
    return simulated_rig(tmp_path, **switches).workload("launches", count)


def bad_times(trace):
    return [kernel["args"]["bad_time"] for kernel in trace.of("kernel") if "bad_time" in kernel["args"]]


def kernel_summary(run):
    (summary,) = json.loads(kerntap("report", "--json", run.folder).stdout)["kernels"]
    return summary["count"], summary["total_us"]


def test_kernels_stamped_before_the_start_are_kept_and_flagged(tmp_path):
    run = launch(tmp_path, 50, SKEW_NS=-5_000_000, SKEW_EVERY=5)
    assert len(list(cases.launches(run.trace()))) == 50
    assert bad_times(run.trace()) == ["skewed"] * 10
    assert "skew" in run.stderr


@pytest.mark.parametrize(("switch", "flag"), [("ZERO_EVERY", "zero"), ("REVERSE_EVERY", "reversed")])
def test_bad_times_are_flagged_and_kept_out_of_statistics(tmp_path, switch, flag):
    run = launch(tmp_path, 20, KERNEL_NS="tick=1001", **{switch: 4})
    trace = run.trace()
    assert bad_times(trace) == [flag] * 5
    assert sorted(kernel["dur"] for kernel in trace.of("kernel")) == [0] * 5 + [1.001] * 15
    assert all(-50 < work["ts"] - call["ts"] < 1e6 for call, work in cases.launches(trace))
    assert kernel_summary(run) == (20, pytest.approx(15.015))


def test_a_drifting_gpu_clock_is_flagged(tmp_path):
    traces = simulated_rig(tmp_path, DRIFT_PPM=-20_000).workload("idle", 1).traces()
    assert [len(trace.of("kernel")) for trace in traces] == [10, 10, 2]
    assert bad_times(traces[1]) == ["skewed"] * 10


def test_written_plus_dropped_is_what_was_launched(tmp_path):
    run = launch(tmp_path, 1000, DROP=123)
    trace = run.trace()
    assert (len(trace.of("kernel")), trace.info["dropped"], trace.info["complete"]) == (877, 123, False)
    assert "123" in run.stderr
    assert kerntap("check", "--baseline", tmp_path / "baseline.json", "--update", run.folder).returncode == 2


def test_a_failed_drop_query_is_not_read_as_no_drops(tmp_path):
    run = launch(tmp_path, 10, FAIL="cuptiActivityGetNumDroppedRecords=999")
    assert len(run.trace().of("kernel")) == 10
    assert not run.trace().info["complete"]
    assert run.trace().info["dropped_unknown"]
    assert "would not say how many" in run.stderr


def test_a_kernel_that_never_ends_is_named_and_holds_nothing_up(tmp_path):
    run = simulated_rig(tmp_path, KERNEL_NS="spin=never").workload("exit_while_running", 10, status=3)
    assert run.trace().counts("kernel")[cases.TICK] == 10
    assert not run.trace().info["complete"]
    assert "spin" in run.stderr


@pytest.mark.parametrize("runtime", ["shared", "static"])
def test_a_buffer_that_comes_during_exit(tmp_path, runtime):
    cases.exits_without_stop(simulated_rig(tmp_path, runtime, DELIVER_AT_EXIT=1))


@pytest.mark.parametrize(
    ("switches", "reason"),
    [
        ({"SUBSCRIBER": "Nsight Systems"}, "Nsight Systems"),
        ({"FAIL": "cuptiSubscribe=15"}, "CUPTI_ERROR_NOT_INITIALIZED"),
        ({"FAIL": "cuptiActivityEnable=35"}, "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES"),
        ({"FAIL": "cuptiActivityRegisterCallbacks=999"}, "CUPTI_ERROR_UNKNOWN"),
        ({"FATAL_AFTER": 4}, "simulated fatal error"),
    ],
)
def test_without_cupti_the_host_events_stay_and_the_cause_is_named(tmp_path, switches, reason):
    run = launch(tmp_path, 10, **switches)
    trace = run.trace()
    assert cases.call_counts(trace) == {"cudaLaunchKernel": 10}
    assert reason in trace.info["gpu"]
    assert not trace.info["complete"]
    assert run.stderr.count(reason) == 1


def test_nvidias_cupti_loads_and_its_refusal_of_the_simulated_driver_is_named(tmp_path):
    real = toolkit() / "libcupti.so.13"
    trace = simulated_rig(tmp_path).workload("launches", 3, options=["--cupti", real]).trace()
    assert cases.call_counts(trace) == {"cudaLaunchKernel": 3}
    assert "libcupti.so.13 failed to start: CUPTI_ERROR_" in trace.info["gpu"]


def test_ids_that_need_api_records(tmp_path):
    """CUPTI's manual promises correlation ids only while API records are on."""
    rig = simulated_rig(tmp_path, IDS_NEED_API_RECORDS=1)
    run = rig.profile(rig.program("saxpy"))
    first, second = run.traces()
    assert len(first.of("kernel")) == len(cases.sound(second).of("kernel")) == 20
    assert run.stderr.count("without a link to their launch") == 1


def test_graph_kernels_with_an_earlier_cycles_id_are_kept(tmp_path):
    rig = simulated_rig(tmp_path, STALE_GRAPH_IDS=1)
    run = rig.profile(rig.program("graphs"))
    assert [len(trace.of("kernel")) for trace in run.traces()] == [300, 300]
    assert run.stderr.count("the id of a launch in an earlier cycle") == 1


def test_overhead_data_is_freed_from_the_first_cupti_that_hands_it_over(out):
    env = {"SIMGPU_CUPTI_VERSION": 22, "SIMGPU_KERNEL_NS": "tick=100000"}
    run = profile(out, ODDITIES, "full_queue", gpu=True, env=env)
    assert run.trace().counts("overhead")["Command Buffer Full"] >= 2
    assert figures(run)["heap_kib"] < 2048


@pytest.mark.parametrize("when", ["early", "subscribe", "attribute", "buffers", "clock", "enable"])
def test_another_cupti_client_keeps_working(out, when):
    run = profile(out, "--capture", "api", ODDITIES, "other_tool", when, gpu=True)
    assert figures(run) == {"other_tool_kernels": 100}
    trace = run.trace()
    assert cases.call_counts(trace) == {"cudaLaunchKernel": 40}
    assert "another" in trace.info["gpu"].lower()
    assert trace.info["gpu"] in run.stderr
    assert not trace.info["complete"]


def test_the_programs_own_cupti_is_the_one_used(tmp_path, out):
    """It has the soname of the one that kerntap would load, and comes after kerntap's first event."""
    own = shutil.copy(SIMGPU / "libcupti.so.13", tmp_path)
    script = f"""
import ctypes
ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("{own}")
ctypes.CDLL("{CUDA_PROGRAMS}/libchain.sim.so").outer(1)
ctypes.CDLL("libcudart.so.13").cudaDeviceSynchronize()
print(*{{line.split()[-1] for line in open("/proc/self/maps") if "libcupti" in line}})
"""
    run = profile(out, sys.executable, "-S", "-c", script, gpu=True)
    assert run.stdout.split() == [own]
    assert len(cases.sound(run.trace()).of("kernel")) == 1
    assert run.trace().info["cupti"] == {"path": own, "version": 130001}


def test_odd_names_round_trip(tmp_path):
    names = ['say "hi"', "back\\slash", "two\nlines", "\x1b[31mred", "naïve 核", "x" * 65536, "_Z", "kernel"]
    folder = tmp_path / 'a "b"\\\n'
    folder.mkdir()
    program = shutil.copy(ODDITIES, folder)
    (folder / "names").write_text("\0".join(names))
    run = profile(folder / "out", program, "names", folder / "names", gpu=True)
    trace = run.trace()
    for category in ("kernel", "user_annotation", "gpu_user_annotation"):
        assert [event["name"] for event in trace.of(category)] == names
    assert trace.info["command"][-1] == str(folder / "names")
    assert "\x1b" not in run.stderr


def flood(out, count):
    """The program's figures, and the peak memory of kerntap or the program, whichever is larger."""
    # A child's peak starts from its parent's, so a small process does the measuring.
    measure = """import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print("kerntap_kib", usage.ru_maxrss)
sys.exit(status != 0)"""
    command = [sys.executable, "-S", "-c", measure, KERNTAP, "-q", "-o", out, ODDITIES, "flood", count]
    done = execute(*command, env={"SIMGPU_TIME_SCALE": 0.01}, gpu=True)
    assert done.returncode == 0, done.stderr
    return figures(done)


@pytest.mark.skipif(IS_SANITIZED, reason="the sanitizers have their own memory")
def test_a_million_launches_fit_their_budgets(tmp_path):
    small, large = flood(tmp_path / "small", 100_000), flood(tmp_path / "large", 1_000_000)
    assert large["peak_kib"] < 64 << 10
    assert large["peak_kib"] - small["peak_kib"] < 24 << 10
    assert large["kerntap_kib"] < 256 << 10
    (path,) = (tmp_path / "large").glob("cycle-0001/*.gz")
    assert path.stat().st_size < 60 * 1_000_000, "over 60 bytes a launch"
    kernels, frames = costs.scan(tmp_path / "large", b'"registers per thread"', b'"parent"')
    assert kernels == 1_000_000
    assert frames < 20 * 70, "a stack is stored more than once"
