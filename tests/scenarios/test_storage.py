"""File systems that lack locks or links, pause, fill up, or lose their folders."""

import json
import os
import shutil
import signal

import pytest
from harness import BUILT_PROGRAMS, IS_SANITIZED, Trace, kerntap, traces_in, wait_until
from procfs import resident_kib
from puppetry import perform, puppet, running

SERVER = "say-pid until-input [ range=tick sleep=2 ]"


def disk(folder=None, *ways):
    """The environment in which `folder` is on an odd disk."""
    env = {"LD_PRELOAD": BUILT_PROGRAMS / "libodd_disk.so", "ODD_DISK": ",".join(ways)}
    return env | ({"ODD_DISK_ROOT": folder} if folder else {})


LOGIN_NODE = disk(None, "local-locks", "other-host")


def report(folder, env=None):
    done = kerntap("report", "--json", folder, env=env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def written_and_dropped(folder, env=None):
    found, _ = report(folder, env)
    return sum(entry["count"] for entry in found["ranges"]), sum(t["dropped"] for t in found["traces"])


def ranges_in(traces):
    return sum(len(trace.of("user_annotation")) for trace in traces)


def age_lock(folder):
    """Makes the collector's last sign of life, a field of its lock's header, long past."""
    (lock,) = folder.glob("recordings/*.lock")
    with lock.open("r+b") as file:
        file.seek(32)
        file.write(bytes(8))


@pytest.mark.parametrize("locks", ["local-locks", "no-locks"])
def test_a_report_from_another_host_leaves_a_live_recording_alone(out, locks):
    script = "ranges=1000 range=stored say=ready read ranges=2000"
    with running(out, *puppet(script), env=disk(out, locks)) as live:
        assert live.line() == "ready"
        live.await_on_disk("stored")
        kerntap("report", out, env=disk(out, locks, "other-host"))
        assert live.recordings()
        trace = live.finish().trace()
    assert (trace.counts("user_annotation")["range"], trace.info["complete"]) == (3000, True)
    assert not (out / "recordings").exists()


def test_a_silent_collectors_trace_is_replaced_when_it_goes_on(out):
    with running(out, *puppet("ranges=9 range=stored say=ready read ranges=20")) as live:
        assert live.line() == "ready"
        live.await_on_disk("stored")
        os.kill(live.collector(), signal.SIGSTOP)
        try:
            age_lock(out)
            assert written_and_dropped(out, LOGIN_NODE) == (10, 0)
        finally:
            os.kill(live.collector(), signal.SIGCONT)
        assert ranges_in([live.finish().trace()]) == 30
    assert not (out / "recordings").exists()


@pytest.mark.parametrize("options", [[], ["--accumulate"], ["--keep-last", "1h"]], ids=str)
def test_a_killed_job_is_read_from_another_host_and_deleted_only_on_its_own(out, options):
    with running(out, *options, *puppet("ranges=9 range=stored read")) as live:
        live.await_on_disk("stored")
        live.kill_everything()
    age_lock(out)
    for _ in range(2):
        assert written_and_dropped(out, LOGIN_NODE) == (10, 0)
        assert live.recordings()
    assert "nothing here proves" in report(out, LOGIN_NODE)[1]
    assert written_and_dropped(out) == (10, 0)
    assert [trace.info["cycle"] for trace in traces_in(out)] == [1]
    assert len(traces_in(out, "all-cycles/*.gz")) == options.count("--accumulate")
    assert not (out / "recordings").exists()


@pytest.mark.parametrize("ways", ["no-links", "no-links,no-nameless,no-locks"])
def test_traces_and_dumps_need_no_links(out, ways):
    with running(out, "--keep-last", "100ms", *puppet(f"{SERVER} exit=1"), env=disk(out, ways)) as live:
        pid = live.line()
        wait_until(lambda: len(live.recordings()) > 2)
        assert kerntap("trigger", pid, "--dump").returncode == 0
        traces = live.finish().traces()
    assert [(trace.info["end"], trace.info["complete"]) for trace in traces] == [
        ("dump", True),
        ("exit", True),
    ]
    assert list(out.rglob(".*")) == []
    copy = out.with_name("copy.pftrace")
    converts = [
        kerntap("convert", traces[0].path, "--format=perfetto", "-o", copy, env=disk(out, ways))
        for _ in range(2)
    ]
    assert [done.returncode for done in converts] == [0, 2], "a second file must not replace the first"


def test_draining_goes_on_while_the_disk_pauses(out):
    script = "range=first say=ready read ranges=1000000 say=flooded"
    with running(out, "-q", *puppet(script), env=disk(out)) as live:
        assert live.line() == "ready"
        out.with_suffix(".paused").touch()
        try:
            live.tell()
            assert live.line() == "flooded"
        finally:
            out.with_suffix(".paused").unlink()
        live.finish()
    assert written_and_dropped(out) == (1_000_001, 0)


def test_a_long_pause_takes_bounded_memory_and_counts_the_rest(out):
    script = "range=first say=ready read ranges=7000000 say=flooded read"
    with running(out, "--max-size", "1MiB", *puppet(script), env=disk(out)) as live:
        assert live.line() == "ready"
        out.with_suffix(".paused").touch()
        try:
            live.tell()
            assert live.line() == "flooded"
            assert 100 << 10 < resident_kib(live.collector(), "RssAnon") < 224 << 10 or IS_SANITIZED
        finally:
            out.with_suffix(".paused").unlink()
        live.finish()
    assert sum(written_and_dropped(out)) == 7_000_001


def test_recordings_on_a_local_disk_are_found_from_the_output(out, tmp_path):
    local = tmp_path / "local"
    assert ranges_in(perform(out, "ranges=5", "--recordings", local).traces()) == 5
    assert ([path.name for path in out.iterdir()], list(local.iterdir())) == (["cycle-0001"], [])

    with running(out, "--recordings", local, *puppet("ranges=6 range=stored read")) as live:
        wait_until(lambda: any(b"\x06\x00stored" in path.read_bytes() for path in local.glob("*/*.ktrec")))
        assert live.recordings() == []
        live.kill_everything()
    local.rename(tmp_path / "out of reach")
    assert f"keeps its recordings in {local}/" in report(out)[1]
    (tmp_path / "out of reach").rename(local)
    assert kerntap("report", "--merge-runs", out).returncode == 0
    assert ranges_in(traces_in(out)) == 12
    assert ([path.name for path in out.iterdir()], list(local.iterdir())) == (["cycle-0001"], [])

    refused = kerntap("-o", tmp_path / "new", "--recordings", "/proc/none", "true")
    assert (refused.returncode, "with --recordings" in refused.stderr) == (125, True)
    assert not (tmp_path / "new").exists()


CYCLES = "repeat=10 [ push=cycle ranges=99 pop ]"
FILLING = f"{CYCLES} say=before read {CYCLES} say=during read"


def fill_disk_for_ten_cycles(live):
    assert live.line() == "before"
    wait_until(lambda: len(traces_in(live.folder)) == 10)
    live.folder.with_suffix(".full").touch()
    live.tell()
    assert live.line() == "during"


@pytest.mark.parametrize("outlasts_patience", [False, True])
def test_a_disk_that_fills_and_frees_loses_nothing_uncounted(out, outlasts_patience):
    with running(out, "--capture", "range:cycle", *puppet(f"{FILLING} {CYCLES}"), env=disk(out)) as live:
        fill_disk_for_ten_cycles(live)
        if outlasts_patience:
            wait_until(lambda: "No space left on device" in live.log.read_text())
        out.with_suffix(".full").unlink()
        traces = live.finish().traces()
    written, dropped = written_and_dropped(out)
    assert written + dropped == 3000
    assert dropped > 0 or not outlasts_patience
    assert [trace.info["cycle"] for trace in traces] == list(range(1, 31))
    assert all(trace.info["complete"] for trace in traces[:10] + traces[20:])
    assert not (out / "recordings").exists()


def test_a_disk_that_stays_full_still_tells_report_what_was_lost(out):
    with running(out, "--capture", "range:cycle", *puppet(FILLING), env=disk(out)) as live:
        fill_disk_for_ten_cycles(live)
        run = live.finish()
    assert run.returncode == 0
    assert "10 cycles with 1000 events could not be stored" in run.stderr.replace("1,000", "1000")
    assert written_and_dropped(out) == (1000, 1000)
    assert "10 cycles" in traces_in(out)[-1].info["incomplete_because"][0]
    assert not (out / "recordings").exists()


def test_a_flight_recorder_goes_on_after_a_full_disk(out):
    script = "say=ready read ranges=500 say=during read sleep=1500 ranges=300 abort"
    with running(out, "--keep-last", "1h", *puppet(script), env=disk(out)) as live:
        assert live.line() == "ready"
        out.with_suffix(".full").touch()
        live.tell()
        wait_until(lambda: "No space left on device" in live.log.read_text())
        out.with_suffix(".full").unlink()
        trace = live.finish().trace()
    assert (trace.info["end"], trace.info["signal"]) == ("killed", signal.SIGABRT)
    assert ranges_in([trace]) + trace.info["dropped"] == 800


def test_a_full_flight_recorder_drops_its_oldest_events(out):
    script = "mark=first repeat=200 [ ranges=1000 sleep=2 ] mark=last say=done read abort"
    with running(out, "--keep-last", "1h", "--max-size", "1MiB", *puppet(script)) as live:
        assert live.line() == "done"
        trace = live.finish().trace()
    counts = trace.counts("user_annotation")
    assert (counts["first"], counts["last"]) == (0, 1)
    assert counts["range"] > 10_000
    assert counts.total() + trace.info["dropped"] == 200_002
    assert any("--max-size" in reason for reason in trace.info["incomplete_because"])


def test_a_dump_shows_every_thread_that_hung(out):
    hang = "repeat=60 [ background [ push=hung sleep=600000 ] repeat=3 [ range=tick sleep=5 ] ]"
    trace = perform(
        out, f"{hang} repeat=50 [ range=tick sleep=5 ] abort", "--keep-last", "40ms", status=-6
    ).trace()
    assert (trace.counts("user_annotation")["hung"], trace.info["dropped"]) == (60, 0)


def empty(folder):
    """As `rm -rf FOLDER/*` does, which may have to be repeated while files are being made."""
    for entry in folder.iterdir():
        shutil.rmtree(entry, ignore_errors=True)


@pytest.mark.parametrize("remove", [empty, lambda folder: shutil.rmtree(folder, ignore_errors=True)])
@pytest.mark.parametrize(
    ("options", "request_"),
    [(["--capture", "trigger"], "--duration=200ms"), (["--keep-last", "1s"], "--dump")],
)
def test_a_server_is_recorded_again_after_its_folder_was_emptied(out, remove, options, request_):
    with running(out, *options, *puppet(f"range=first {SERVER}")) as live:
        pid = live.line()
        for _ in range(2):
            done = kerntap("trigger", pid, request_)
            assert done.returncode == 0, done.stderr
            assert Trace(done.stdout.strip()).counts("user_annotation")
            remove(out)


def test_an_open_cycle_outlives_the_removal_of_its_recording(out):
    with running(out, *puppet("ranges=9 range=stored read ranges=20")) as live:
        live.await_on_disk("stored")
        empty(out)
        trace = live.finish().trace()
    assert (ranges_in([trace]), trace.info["complete"]) == (30, True)


def test_a_dump_counts_the_part_of_its_window_that_was_removed(out):
    with running(out, "--keep-last", "1h", *puppet("ranges=40 say-pid read ranges=2 abort")) as live:
        assert kerntap("trigger", live.line(), "--dump").returncode == 0
        empty(out)
        trace = live.finish().trace()
    assert (ranges_in([trace]), trace.info["dropped"]) == (2, 40)


def test_a_trigger_whose_trace_cannot_be_written_fails_and_the_trace_follows(out):
    with running(out, "--capture", "trigger", *puppet(f"range=first {SERVER}")) as live:
        pid = live.line()
        (out / "cycle-0001").touch()
        done = kerntap("trigger", pid, "--duration=200ms")
        assert (done.returncode, done.stdout) == (2, "")
        assert f"{out}/cycle-0001" in done.stderr
        (out / "cycle-0001").unlink()
        assert live.finish().trace().counts("user_annotation")["tick"] > 0
