"""Correct programs that live in unusual ways run as they do alone, and are recorded."""

import os
import re
import select
import signal
from pathlib import Path

import pytest
from harness import IS_SANITIZED, PROGRAMS, SHIM, SIMGPU, TIMEOUT, execute, profile, traces_in, wait_until
from puppetry import MANNERS, puppet, running

pytestmark = pytest.mark.skipif(IS_SANITIZED, reason="sanitizers need stack and memory")
EXTREMES = MANNERS / "extremes"


def names_in(trace, event):
    return [frame["name"] for frame in trace.stack(event)]


@pytest.mark.parametrize("runtime", ["sim", "sim-static"])
@pytest.mark.parametrize(("kind", "kib"), [("thread", 16), ("coroutine", 8)])
def test_a_small_stack_is_enough(out, runtime, kind, kib):
    command = [MANNERS / f"small_stack.{runtime}", kind, kib]
    # Binding a symbol lazily takes several KiB, more or less with the processor.
    options = {"gpu": True, "env": {"LD_BIND_NOW": 1}}
    assert execute(*command, **options).stdout == "done\n"
    trace = profile(out, *command, **options).trace()
    assert (len(trace.of("kernel")), len(trace.of("user_annotation")), trace.info["complete"]) == (
        101,
        1,
        True,
    )
    assert all(any("work()" in name for name in names_in(trace, kernel)) for kernel in trace.of("kernel"))


def test_any_number_of_unloads_leaves_stacks_right(out):
    plugins = [MANNERS / f"libchurn_{size}.so" for size in ("small", "large")]
    trace = profile(out, EXTREMES, "unloads", 8300, *plugins, gpu=True).trace()
    stacks = [names_in(trace, call) for call in trace.of("cuda_runtime", "cudaFree")]
    assert [stack[0] for stack in stacks] == ["plugin_small"] * 8300 + ["plugin_small", "plugin_large"] * 50
    assert all("main" in stack for stack in stacks)


def test_a_stack_leads_through_generated_code(out):
    trace = profile(out, EXTREMES, "generated-code", 100, gpu=True).trace()
    assert ["main" in names_in(trace, call) for call in trace.of("cuda_runtime")] == [True] * 100


def test_a_program_built_with_threadsanitizer_runs(out, tmp_path):
    source = PROGRAMS / "manners" / "short_threads.c"
    built = execute("gcc", "-fsanitize=thread", source, SIMGPU / "libcudart.so", "-o", tmp_path / "app")
    assert built.returncode == 0, built.stderr
    # GCC's runtime cannot cope with the wider address randomisation of newer kernels.
    command = ["setarch", "-R", tmp_path / "app"]
    if execute(*command, gpu=True).stdout != "done\n":
        pytest.skip("ThreadSanitizer does not work here")
    run = profile(out, *command, gpu=True)
    assert (run.stdout, "Sanitizer" in run.stderr) == ("done\n", False)
    trace = run.trace()
    assert [names_in(trace, call)[0] for call in trace.of("cuda_runtime")] == ["call"] * 201


@pytest.mark.parametrize("container", [[], ["unshare", "-rpf", "--mount-proc", "--kill-child"]])
def test_a_program_that_adopts_orphans_never_waits_for_the_collector(out, container):
    if execute(*container, "true").returncode != 0:
        pytest.skip("there are no user namespaces")
    program = puppet("range=reaper wait") if container else [EXTREMES, "adopt-orphans", 0]
    done = execute(*container, "env", f"LD_PRELOAD={SHIM}", f"KERNTAP_OUTPUT={out}", *program, gpu=True)
    assert done.returncode == 0
    assert [trace.counts("user_annotation") for trace in traces_in(out)] == [{"reaper": 1}]


def test_children_forked_without_handlers_leave_their_parent_alone(out):
    trace = profile(out, "--capture", "api", EXTREMES, "bare-forks", 600, gpu=True).trace()
    assert (trace.counts("user_annotation"), trace.info["complete"]) == ({"parent": 10000}, True)


def test_a_run_waits_for_a_stopped_collector_only_once(out):
    """A wait for each of the children would outlast the test's timeout."""
    script = "mark=first say=ready read repeat=60 [ fork [ mark=lost ] wait ] say=done"
    script += " read fork [ mark=kept ] wait"
    with running(out, *puppet(script)) as live:
        assert live.line() == "ready"
        os.kill(live.collector(), signal.SIGSTOP)
        try:
            live.tell()
            assert select.select([live.process.stdout], [], [], TIMEOUT)[0]
        finally:
            os.kill(live.collector(), signal.SIGCONT)
        wait_until(lambda: f"stalled-{live.pid}-" not in Path("/proc/net/unix").read_text())
        live.tell()
        run = live.finish()
    assert run.stderr.count("the collector does not answer") == 60
    assert [trace.counts("user_annotation") for trace in run.traces("*/workers/*.gz")] == [{"kept": 1}]


def test_locking_all_memory_does_not_fill_the_shared_area(out):
    run = profile(out, EXTREMES, "lock-memory", 1000, gpu=True)
    if not run.stdout:
        pytest.skip("this user may not lock memory")
    assert int(re.search(r"VmRSS:\s*(\d+)", run.stdout)[1]) < 32 * 1024
    assert run.trace().counts("user_annotation") == {"before": 1, "locked": 1000}


def test_registered_strings_stay_small_and_distinct(out):
    run = profile(out, EXTREMES, "strings", 200_000, gpu=True)
    assert int(run.stdout) <= 48
    assert run.trace().counts("user_annotation") == {f"string {n}": 1 for n in range(0, 200_000, 1000)}


def test_threads_starter_keeps_thread_names_in_a_timed_cycle(out):
    options = ["--threads", "starter", "--delay", "50ms", "--duration", "1h"]
    with running(out, *options, *puppet("name-thread=chief until-input [ range=tick sleep=1 ]")) as live:
        live.await_on_disk("tick")
        live.tell()
        trace = live.finish().trace()
    (name,) = {event["args"]["name"] for event in trace.events if event["name"] == "thread_name"} - {
        "critical path"
    }
    assert name.endswith(" (chief)")
