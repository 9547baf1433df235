"""Process trees, threads, and ranges that do not nest."""

import itertools
import re
import string
import sys

import pytest
from harness import KERNTAP, SHIM, execute, profile, traces_in, wait_until
from puppetry import MANNERS, PUPPET, perform, puppet, running

WORKERS = "cycle-*/workers/*.json.gz"


def test_forking_in_mid_cycle_under_busy_threads(out):
    busy = "background=4 [ repeat=300 [ launch range=busy ] ]"
    children = "fork=5 [ ranges=10 pop ] fork [ ranges=3 raise=15 ]"
    run = perform(out, f"start push=parent {busy} {children} wait pop sleep=300 stop")
    parent = run.trace()
    assert "range" not in parent.counts("user_annotation")
    assert len(parent.of("kernel")) == parent.counts("cuda_runtime")["cudaLaunchKernel"] > 0
    workers = sorted((dict(trace.counts("user_annotation")) for trace in run.traces(WORKERS)), key=str)
    assert workers == [{"range": 10}] * 5 + [{"range": 3}]
    assert sorted(trace.info["complete"] for trace in run.traces(WORKERS)) == [False] + [True] * 5


def test_a_worker_follows_its_parents_cycles(out):
    worker = "fork [ say=ready until-input [ range=work sleep=1 ] ]"
    run_script = (
        f"start stop {worker} sleep=300 repeat=2 [ start mark=parent sleep=300 stop sleep=100 ] say=done wait"
    )
    with running(out, *puppet(run_script)) as live:
        assert (live.line(), live.line()) == ("ready", "done")
        run = live.finish()
    assert [trace.info["cycle"] for trace in run.traces()] == [1, 2, 3]
    assert [(trace.info["cycle"], trace.info["end"]) for trace in run.traces(WORKERS)] == [
        (2, "parent's cycle ended"),
        (3, "parent's cycle ended"),
    ]


def test_a_childs_own_cycles_are_numbered_like_its_parents(out):
    child = "fork [ sleep=1 mark=followed sleep=500 start range=child stop ]"
    run = perform(out, f"start range=parent {child} sleep=200 stop wait", "--cycles", "1")
    assert {
        name for trace in run.traces("cycle-0001/**/*.gz") for name in trace.counts("user_annotation")
    } == {"parent", "followed", "child"}


@pytest.mark.parametrize(("rest", "workers"), [("start range=in stop", 0), ("range=on", 1)])
def test_a_workers_opening_cycle_stands_or_falls_with_its_parents(out, rest, workers):
    run = perform(out, f"range=early fork [ range=worker ] wait sleep=300 {rest}")
    assert (len(run.traces()), len(run.traces(WORKERS)), (out / "recordings").exists()) == (1, workers, False)


def test_a_bare_preload_outlasts_a_new_process_title(out):
    execute(*puppet("set-title range=after"), gpu=True, env={"LD_PRELOAD": SHIM, "KERNTAP_OUTPUT": out})
    assert len(traces_in(out)) == 1


def test_helpers_leave_nothing_and_runs_never_overwrite(out):
    helpers = "system='for i in $(seq 100); do /bin/true; done'"
    script = f"range=first {helpers} exec [ {PUPPET} range=second ]"
    runs = [perform(out, script, "-q") for _ in range(2)]
    names = sorted(name for trace in traces_in(out) for name in trace.counts("user_annotation"))
    assert names == ["first", "first", "second", "second"]
    assert len([path for path in out.rglob("*") if path.is_file()]) == 4
    assert [line for line in runs[0].stderr.splitlines() if "called exec" not in line] == []


def test_shell_wrappers_and_spawned_programs_are_recorded(out):
    spawn = f"import subprocess; subprocess.run(['{PUPPET}', 'launch=2', 'sync'], check=True)"
    run = profile(out, "bash", "-c", f'{PUPPET} launch sync & {sys.executable} -c "{spawn}"; wait', gpu=True)
    assert sorted(len(trace.of("kernel")) for trace in run.traces()) == [1, 2]


@pytest.mark.parametrize("first_event", ["range=early", "sleep=0"])
def test_a_daemon_is_recorded_after_the_launcher_has_returned(out, tmp_path, first_event):
    go = tmp_path / "go"
    wait = f"system='until test -e {go}; do sleep 0.02; done'"
    run = perform(
        out, f"fork [ setsid fork [ close-output {first_event} {wait} range=late exit=0 ] ] wait sleep=100"
    )
    assert ("still running" in run.stderr) == (first_event == "range=early")
    go.touch()
    (trace,) = wait_until(lambda: traces_in(out))
    assert trace.info["complete"]
    assert trace.counts("user_annotation")["late"] == 1
    wait_until(lambda: not (out / "recordings").exists())


def test_thousands_of_short_threads_and_many_live_ones(out):
    trace = perform(
        out, "repeat=300 [ threads=10 [ range=short ] ] threads=1500 [ range=crowd sleep=200 ]"
    ).trace()
    assert trace.info["complete"]
    assert trace.counts("user_annotation") == {"short": 3000, "crowd": 1500}
    assert len({event["tid"] for event in trace.of("user_annotation", "crowd")}) == 1500


def test_more_distinct_names_than_a_stream_has_ids(out):
    trace = perform(out, "push=outer range=kept unique=40000 range=kept pop").trace()
    assert trace.counts("user_annotation") == {"outer": 1, "kept": 2} | {
        f"unique {n}": 1 for n in range(40000)
    }


def test_unbalanced_and_clipped_ranges_are_marked(out):
    first, second = perform(
        out, "pop pop push=long start range=a push=across stop start pop pop pop range=b stop"
    ).traces()

    def flags(trace):
        marks = {"began_earlier", "unfinished"}
        return {event["name"]: marks & set(event.get("args", {})) for event in trace.of("user_annotation")}

    assert flags(first) == {"long": {"began_earlier", "unfinished"}, "a": set(), "across": {"unfinished"}}
    assert flags(second) == {"long": {"began_earlier"}, "across": {"began_earlier"}, "b": set()}
    assert first.info["complete"]


def test_a_range_that_another_thread_ends_lies_on_a_side_row(out):
    trace = perform(out, "push=main range-start=handed pop threads [ sleep=20 range-end ] sleep=20").trace()
    main, handed = trace.of("user_annotation")
    assert "unfinished" not in handed.get("args", {})
    assert handed["ts"] + handed["dur"] > main["ts"] + main["dur"]
    assert handed["tid"] != main["tid"]


def test_threads_starter_keeps_to_the_thread_that_opened_the_cycle(out):
    script = "threads [ start range=own launch threads [ range=other launch ] sync stop ]"
    trace = perform(out, script, "--threads", "starter").trace()
    assert (trace.counts("user_annotation"), len(trace.of("kernel"))) == ({"own": 1}, 1)


def test_stacks_stay_right_when_libraries_come_and_go(out):
    plugins = [MANNERS / f"libchurn_{size}.so" for size in ("small", "large")]
    trace = profile(out, MANNERS / "churn", 0, 0, 6, *plugins, gpu=True).trace()
    stacks = [[frame["name"] for frame in trace.stack(call)] for call in trace.of("cuda_runtime", "cudaFree")]
    assert [stack[0] for stack in stacks] == ["plugin_small", "plugin_large"] * 3
    assert all(any("load_and_unload" in name for name in stack) for stack in stacks)


def test_a_bare_preload_reaches_the_children_of_a_shell(out, tmp_path):
    inner = f"{PUPPET} range=one; {PUPPET} range=two; ls {out}/*/ | wc -l"
    script = f'eval "$({KERNTAP} env -o "{out}")"; bash -c "{inner}"'
    assert execute("sh", "-c", script, gpu=True, cwd=tmp_path).stdout == "2\n"


def test_a_bad_variable_under_a_bare_preload_is_said_once_and_the_program_runs(tmp_path):
    done = execute(
        *puppet("ranges=3 say=fine"),
        gpu=True,
        cwd=tmp_path,
        env={"LD_PRELOAD": SHIM, "KERNTAP_CAPTUR": "all"},
    )
    assert (done.returncode, done.stdout) == (0, "fine\n")
    assert len(done.stderr.splitlines()) == 1
    assert "KERNTAP_CAPTURE" in done.stderr


def test_a_range_that_began_earlier_keeps_its_name_at_any_length(out):
    names = [(string.ascii_letters * 6)[length : 2 * length] for length in range(1, 40)] + ["x" * 300]
    script = " ".join(f"push={name}" for name in names) + " start launch=1 stop"
    trace = profile(out, "--capture", "api", *puppet(script), gpu=True).trace()
    assert set(trace.counts("user_annotation")) == {name[:256] for name in names}


LOOK_ALIKES = "a b ab ba aa aab aba c v w vw wv av bv vaw vbw ra ar asb bsb"
# All at one depth, and with every size of gap more than are remembered at once.
ONE_DEPTH = " ".join("v" + "".join(links) for links in itertools.product("ab", repeat=9))


@pytest.mark.parametrize(
    ("count", "given"), [(20_000, LOOK_ALIKES), (120_000, ONE_DEPTH)], ids=["alike", "many"]
)
def test_a_repeated_stack_is_never_taken_for_another(out, count, given):
    trace = profile(out, MANNERS / "call_paths", count, *given.split(), gpu=True).trace()
    calls, paths = trace.of("cuda_runtime"), trace.of("user_annotation")
    taken = {(call["sf"], path["name"]) for call, path in zip(calls, paths, strict=True)}
    assert {path for _, path in taken} == set(given.split())
    for frame, path in taken:
        names = " ".join(entry["name"] for entry in reversed(trace.stack({"sf": frame})))
        assert "".join(re.findall(r"link_(\w)", names)) == path
