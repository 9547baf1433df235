"""The ways in which CUPTI and the driver are known to crash or hang a client, or to lose its data."""

import json
import shutil
import subprocess
import sys

import pytest
from harness import BUILT_PROGRAMS, KERNTAP, SIMGPU, environment, kerntap, profile, traces_in, wait_until
from simulated import CUDA_PROGRAMS, cases, figures, simulated_rig

AWKWARD = BUILT_PROGRAMS / "awkward_cuda.sim"
AWKWARD_STATIC = BUILT_PROGRAMS / "awkward_cuda.sim-static"


def switches(**values):
    return {f"SIMGPU_{name}": value for name, value in values.items()}


def started(out, *arguments, **values):
    command = [str(word) for word in (KERNTAP, "-q", "-o", out, *arguments)]
    return subprocess.Popen(command, env=environment(switches(**values), gpu=True), stdin=subprocess.PIPE)


def check_status(tmp_path, run):
    return kerntap("check", "--baseline", tmp_path / "baseline.json", "--update", run.folder).returncode


@pytest.mark.parametrize("options", [[], ["--keep-last", "50ms"], ["--delay", "50ms", "--duration", "30s"]])
def test_no_second_thread_enters_cupti_while_the_driver_starts(tmp_path, options):
    run = simulated_rig(tmp_path, "static", INIT_NS=400_000_000).workload("unmarked", 10, options=options)
    if "--keep-last" not in options:
        assert len(cases.sound(run.trace()).of("kernel")) == 10


def test_an_older_cupti_is_never_asked_to_switch_kernels_off(out):
    run = profile(
        out, AWKWARD, "two_captures", gpu=True, env=switches(DISABLE_DEADLOCKS=1, CUPTI_VERSION=130000)
    )
    assert [cases.sound(trace).counts("kernel") for trace in run.traces()] == [{"tick": 10}] * 2


def test_an_older_cupti_is_handed_over_with_nothing_left_on(tmp_path):
    rig = simulated_rig(tmp_path, CUPTI_VERSION=130000)
    run = rig.profile(CUDA_PROGRAMS / "oddities", "other_tool", "clock", options=["--capture", "api"])
    assert figures(run) == {"other_tool_kernels": 100}


def test_starts_that_race_each_other_do_not_deadlock(out):
    run = profile(out, AWKWARD_STATIC, "racing_starts", gpu=True, env=switches(CALLBACK_LOCK=1), timeout=120)
    assert sum(len(trace.of("kernel")) for trace in run.traces()) > 0


@pytest.mark.parametrize("runtime", ["shared", "static"])
def test_invalid_kernel_names_in_callbacks_are_not_followed(tmp_path, runtime):
    trace = simulated_rig(tmp_path, runtime, BAD_SYMBOL_NAMES=1).workload("launches", 10).trace()
    assert cases.sound(trace).counts("kernel") == {cases.TICK: 10}


@pytest.mark.parametrize("fault", [{"ZERO_EVERY": 1}, {"REVERSE_EVERY": 7}, {"DEVICE_BUFFER": 5}])
def test_work_without_times_is_incomplete_and_no_speed_up(tmp_path, fault):
    whole = simulated_rig(tmp_path / "whole").workload("launches", 50)
    assert check_status(tmp_path, whole) == 0
    run = simulated_rig(tmp_path / "lost", **fault).workload("launches", 50)
    assert not run.trace().info["complete"]
    assert "no usable time" in run.stderr
    assert kerntap("check", "--baseline", tmp_path / "baseline.json", run.folder).returncode == 2


def test_a_graph_launch_without_records_is_incomplete(tmp_path, out):
    run = profile(out, AWKWARD, "cloned_graph", gpu=True, env=switches(DROP_GRAPHS=1))
    assert [trace.info["incomplete_because"] for trace in run.traces()] == [
        ["no GPU record came for 1 graph launch"]
    ] * 2
    assert check_status(tmp_path, run) == 2


def test_an_empty_graph_needs_no_records(out):
    assert profile(out, AWKWARD, "empty_graph", gpu=True).trace().info["complete"]


def test_graph_work_with_the_id_of_an_unrecorded_launch_goes_by_its_time(out):
    """The first replay, whose id all later work carries, is traced in the warm-up and is in no cycle."""
    options = ["--step", "replay", "--schedule", "warmup=1,active=1,repeat=1"]
    run = profile(out, *options, AWKWARD, "stepped_graph", gpu=True, env=switches(STALE_GRAPH_IDS=1))
    assert run.trace().counts("kernel") == {"first": 1, "second": 1}


def test_a_skewed_kernel_keeps_its_duration(tmp_path):
    run = simulated_rig(tmp_path, SKEW_NS=-1_000_000_000, KERNEL_NS="tick=1001").workload("launches", 20)
    assert [kernel["args"]["bad_time"] for kernel in run.trace().of("kernel")] == ["skewed"] * 20
    assert run.trace().info["complete"]
    (summary,) = json.loads(kerntap("report", "--json", run.folder).stdout)["kernels"]
    assert (summary["count"], summary["total_us"]) == (20, pytest.approx(20.02))
    assert "before its launch" in kerntap("report", run.folder).stderr


def test_copies_between_gpus_appear(out):
    trace = profile(
        out, AWKWARD, "peer_copy", gpu=True, env=switches(DEVICES=2, SEPARATE_PEER_COPIES=1)
    ).trace()
    (copy,) = trace.of("gpu_memcpy", "Memcpy PtoP (Device -> Device)")
    assert (copy["args"]["bytes"], copy["args"]["fromDevice"], copy["args"]["toDevice"]) == (4096, 0, 1)


def test_a_buffer_that_cupti_keeps_does_not_hold_the_trace_back(out):
    """Waiting for the buffer would end only with a forced flush, after 30 s."""
    with started(out, AWKWARD, "cycle_until_told", KEEP_BUFFER=1) as program:
        (trace,) = wait_until(lambda: traces_in(out), timeout=20)
        program.communicate()
    assert cases.sound(trace).counts("kernel") == {"tick": 1, "first": 1, "second": 1}


def test_work_in_flight_is_awaited_beside_a_kept_buffer(tmp_path):
    cases.kernels_in_flight(simulated_rig(tmp_path, KEEP_BUFFER=1, DISABLE_LOSES=1))


def test_exit_flushes_a_closing_driver_only_a_few_times(tmp_path):
    run = simulated_rig(tmp_path, TEARDOWN=1).workload("exit_while_running", 10, status=3)
    assert run.trace().counts("kernel") == {cases.TICK: 10}
    assert not run.trace().info["complete"]


def test_a_fatal_error_while_switching_on_stays_the_cause(tmp_path):
    run = simulated_rig(tmp_path, FATAL_IN_ENABLE=1).workload("launches", 10)
    assert "simulated fatal error" in run.trace().info["gpu"]
    assert run.trace().info["incomplete_because"] == ["GPU work could not be recorded"]
    assert "would not" not in run.stderr


def test_a_start_is_seen_by_a_cupti_whose_callbacks_need_a_kind(tmp_path):
    rig = simulated_rig(tmp_path, "static", CALLBACKS_NEED_KIND=1)
    trace = rig.workload("launches", 10, options=["--capture", "api"]).trace()
    assert cases.sound(trace).counts("kernel") == {cases.TICK: 10}


@pytest.mark.parametrize("options", [["--stacks", "none"], ["--capture", "api"]])
def test_each_plugin_reaches_its_own_runtime_after_another_is_unloaded(out, options):
    script = f"""
import _ctypes, ctypes
for major in (12, 13):
    ctypes.CDLL(f"libcudart.so.{{major}}")
for major in (12, 13, 12, 13):
    plugin = ctypes.CDLL(f"{BUILT_PROGRAMS}/libruntime_plugin_{{major}}.so")
    print(plugin.reaches_own_runtime())
    _ctypes.dlclose(plugin._handle)
"""
    env = {"LD_LIBRARY_PATH": f"{SIMGPU}:{SIMGPU}/cuda12"}
    assert profile(out, *options, sys.executable, "-S", "-c", script, env=env).stdout.split() == ["1"] * 4


def test_a_python_programs_wheels_come_before_the_library_path(tmp_path):
    """If CuPy started CUDA with an older CUPTI, a later `import torch` would fail on a missing symbol."""
    wheel, older = tmp_path / "env/lib/python3.12/site-packages/nvidia/cu13/lib", tmp_path / "toolkit"
    for folder in (wheel, older):
        folder.mkdir(parents=True)
        shutil.copy(SIMGPU / "libcupti.so.13", folder)
    (tmp_path / "env/bin").mkdir()
    (tmp_path / "env/bin/python").symlink_to(sys.executable)
    for program, expected in ((tmp_path / "env/bin/python", wheel), ("/bin/true", older)):
        said = kerntap("doctor", program, env={"LD_LIBRARY_PATH": older}).stdout
        assert f"{expected}/libcupti.so.13" in said, said
