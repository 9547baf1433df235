"""When kerntap cannot do its work, its message names the real cause."""

import gzip
import json
import os
import shlex
import signal

import pytest
from harness import IS_SANITIZED, KERNTAP, execute, kerntap, profile, traces_in, wait_until
from procfs import is_alive
from puppetry import PUPPET, perform, puppet, running

limits_addresses = pytest.mark.skipif(IS_SANITIZED, reason="the sanitizers cannot start under `ulimit -v`")


@pytest.mark.parametrize("limit", ["-f 1000", pytest.param("-v 200000", marks=limits_addresses)])
def test_a_limit_on_kerntap_and_the_program_is_named(out, limit):
    done = execute("sh", "-c", f"ulimit {limit}; exec {KERNTAP} -o {out} {PUPPET} range=a say=ran", gpu=True)
    assert (done.returncode, done.stdout) == (0, "ran\n")
    (last,) = [line for line in done.stderr.splitlines() if "no trace" in line]
    assert f"`ulimit {limit[:2]}`" in last


@limits_addresses
def test_a_limit_on_the_program_alone_is_named(out):
    run = profile(out, "sh", "-c", f"ulimit -v 200000; exec {PUPPET} range=a", gpu=True)
    assert "no trace: `ulimit -v`" in run.stderr


def test_a_network_namespace_is_named_and_still_recorded(out):
    if execute("unshare", "-rn", "true").returncode != 0:
        pytest.skip("this user cannot make a network namespace")
    run = profile(out, "unshare", "-rn", *puppet("range=a"), gpu=True)
    assert "another network namespace" in run.stderr
    assert "no trace" not in run.stderr
    assert len(traces_in(out)) == 1
    assert not (out / "recordings").exists()


def test_a_trigger_tells_that_the_collector_died(out):
    with running(out, "--capture", "trigger", *puppet("range=a say-pid read")) as live:
        pid, collector = live.line(), live.collector()
        os.kill(collector, signal.SIGKILL)
        wait_until(lambda: not is_alive(collector))
        for target in (pid, live.pid):
            wait_until(lambda target=target: "has died" in kerntap("trigger", target).stderr, timeout=10)
        assert "the collector died" in live.finish().stderr


@pytest.mark.parametrize(("ending", "cause"), [("raise=11", "signal 11"), ("exit=3", "status 3")])
def test_a_crash_before_the_first_step_is_not_blamed_on_the_optimizer(out, ending, cause):
    lines = perform(
        out, f"range=a {ending}", "--schedule", "wait=1,active=1", status=None
    ).stderr.splitlines()
    assert [cause in line and "optimizer" not in line for line in lines] == [True, True]


@limits_addresses
def test_a_lack_of_memory_is_named_with_its_limit(tmp_path):
    trace = tmp_path / "wide.json.gz"
    event = {"ph": "X", "cat": "cpu_op", "pid": 1, "tid": 1, "dur": 1}
    with gzip.open(trace, "wt", compresslevel=1) as file:
        json.dump({"traceEvents": [event | {"ts": n, "name": f"{n:500000}"} for n in range(200)]}, file)
    done = execute("sh", "-c", "ulimit -v 100000; exec " + shlex.join([str(KERNTAP), "report", str(trace)]))
    assert done.returncode == 2
    assert "out of memory" in done.stderr
    assert "`ulimit -v` allows" in done.stderr
