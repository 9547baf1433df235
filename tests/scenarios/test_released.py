"""What release 0.1.0 promised: the files that it wrote open whole, and its words and keys stay."""

import gzip
import json
import re
import shutil
from collections import Counter

import pytest
from harness import ROOT, kerntap, traces_in

RELEASE = ROOT / "tests" / "fixtures" / "release-0.1.0"
INTERFACE = json.loads((RELEASE / "interface.json").read_text())
STORED_JSON = ("cuda.pt.trace.json.gz", "pytorch.pt.trace.json.gz")


def succeed(*arguments, **options):
    done = kerntap(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def key_paths(value, path=""):
    """Such as "kernels[].name". Keys that are data, such as frame ids, count as one."""
    if isinstance(value, list):
        return set().union(*(key_paths(item, path + "[]") for item in value))
    if not isinstance(value, dict):
        return set()
    inner = [(f"{path}.{'N' if key.isdigit() else key}".lstrip("."), item) for key, item in value.items()]
    return {name for name, _ in inner}.union(*(key_paths(item, name) for name, item in inner))


def stored(name):
    return json.loads(gzip.decompress((RELEASE / name).read_bytes()))


def converted(path, folder):
    succeed("convert", path, "--format", "json", "-o", folder / "converted.json")
    return json.loads((folder / "converted.json").read_text())


def content(trace):
    """Each event with its whole stack, in no order, and the top-level keys."""

    def stack(key):
        frame = dict(trace["stackFrames"][key])
        parent = frame.pop("parent", None)
        return [frame, *(stack(parent) if parent else [])]

    events = [
        event | {"sf": stack(event["sf"])} if "sf" in event else event for event in trace["traceEvents"]
    ]
    rest = {key: value for key, value in trace.items() if key not in ("traceEvents", "stackFrames")}
    rest["kerntap"] = {
        key: value for key, value in rest["kerntap"].items() if key not in ("version", "schema")
    }
    return Counter(json.dumps(event, sort_keys=True) for event in events), rest


@pytest.mark.parametrize("name", STORED_JSON)
def test_a_json_trace_opens_whole(name, tmp_path):
    assert content(converted(RELEASE / name, tmp_path)) == content(stored(name))


def test_a_perfetto_trace_opens_whole(tmp_path):
    assert content(converted(RELEASE / "cuda.pftrace", tmp_path)) == content(stored("cuda.pftrace.json.gz"))


@pytest.mark.parametrize("name", ["cuda.pt.trace.json.gz", "cuda.pftrace"])
def test_the_report_of_a_stored_trace_counts_what_the_program_did(name):
    report = json.loads(succeed("report", "--json", RELEASE / name))
    counts = {entry["name"]: entry["count"] for key in ("kernels", "ranges") for entry in report[key]}
    assert {"scale(float*)": 3, "shift(float*)": 3, "step": 3, "upload": 3}.items() <= counts.items()


def test_a_killed_recording_opens_whole(out):
    shutil.copytree(RELEASE / "killed", out)
    succeed("report", out)
    (trace,) = traces_in(out)
    expected = stored("killed.json.gz")
    assert (trace.info["complete"], trace.info["end"]) == (False, "kerntap was killed")
    assert trace.json["deviceProperties"] == expected["deviceProperties"]
    assert key_paths(expected["kerntap"]) <= key_paths(trace.info)

    # The program is gone, so there are no lines. Later releases may add arguments and events.
    for event in expected["traceEvents"]:
        if event["ph"] in "Xi":
            assert any(
                event["args"].items() <= found["args"].items()
                and all(found.get(key) == event.get(key) for key in ("pid", "ts", "dur"))
                for found in trace.of(event["cat"], event["name"])
            ), event


def lay_out(folder):
    """The stored files, and two variants of the CUDA trace: one with more kernels, and a job of two ranks."""
    shutil.copytree(RELEASE, folder, dirs_exist_ok=True)
    trace = stored("cuda.pt.trace.json.gz")
    events = trace["traceEvents"]
    kernels = [event for event in events if event.get("cat") == "kernel"]
    (folder / "doubled.json").write_text(json.dumps(trace | {"traceEvents": events + kernels}))
    (folder / "job").mkdir()
    for rank in range(2):
        collectives = [
            event | {"name": "ncclDevKernel_AllReduce", "dur": 1 + 5000 * rank} for event in kernels
        ]
        own = {"distributedInfo": {"rank": rank, "world_size": 2}, "traceEvents": events + collectives}
        (folder / "job" / f"rank-{rank}.json").write_text(json.dumps(trace | own))


def test_a_baseline_still_passes_its_own_run_and_fails_another(tmp_path):
    lay_out(tmp_path)
    succeed("check", "--baseline", "baseline.json", "cuda.pt.trace.json.gz", cwd=tmp_path)
    assert kerntap("check", "--baseline", "baseline.json", "doubled.json", cwd=tmp_path).returncode == 1


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_every_command_keeps_its_flags(command):
    offered = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", succeed(command, "--help")))
    assert set(INTERFACE["flags"][command]) <= offered


@pytest.mark.parametrize(("variable", "value"), INTERFACE["variables"].items())
def test_every_variable_still_does_what_its_flag_does(variable, value, tmp_path):
    def printed(*flags, **variables):
        needed = {"KERNTAP_KEEP_LAST": "9s"} if "DUMP" in variable else {}
        text = succeed("env", *flags, env={"KERNTAP_OUTPUT": "out"} | needed | variables, cwd=tmp_path)
        return [line for line in text.splitlines() if not line.endswith("=''")]

    (tmp_path / "file").write_text("SHAPES=true\n")
    flag = "--" + variable.removeprefix("KERNTAP_").lower().replace("_", "-")
    assert printed(**{variable: value}) == printed(f"{flag}={value}") != printed()


@pytest.mark.parametrize("case", INTERFACE["keys"], ids=lambda case: " ".join(case["command"]))
def test_json_results_keep_their_keys(case, tmp_path):
    lay_out(tmp_path)
    done = kerntap(*case["command"], cwd=tmp_path)
    assert done.returncode == case["status"], done.stderr
    assert set(case["keys"]) <= key_paths(json.loads(done.stdout))
