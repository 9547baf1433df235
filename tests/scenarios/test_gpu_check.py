"""The hardware checks: a short rehearsal from a bundle that has been moved, and their verdicts on cost."""

import json
import re
import sys

import pytest
from harness import BUILD, IS_SANITIZED, ROOT, execute
from simulated import costs, simulated_rig


@pytest.mark.skipif(IS_SANITIZED, reason="a bundle is built without sanitizers")
def test_the_bundle_rehearses_after_a_move_and_carries_on_past_a_failure(tmp_path):
    simulated_rig(tmp_path).program("saxpy")  # skips without nvcc
    made = execute(sys.executable, ROOT / "tests" / "gpu" / "bundle.py", BUILD, tmp_path / "made")
    assert made.returncode == 0, made.stderr
    bundle = (tmp_path / "made").rename(tmp_path / "moved here")

    for binary in (
        "bin/kerntap",
        "python/bin/python3",
        "build/tests/gpu/workloads.static",
        *bundle.glob("lib/kerntap/*.so"),
    ):
        outside = re.findall(r"(\S+) => (?!.*moved here)", execute("ldd", bundle / binary).stdout)
        assert set(outside) <= {"libc.so.6", "libm.so.6", "libcuda.so.1"}, binary

    client = execute("ldd", bundle / "build/tests/gpu/libbare_cupti.so").stdout
    assert re.search(r"libcupti.so.13 => .*moved here.*/cuda/", client), client

    def rehearse(name, *items, **options):
        done = execute(
            bundle / "run", "--rehearse", "--python", "none", "-o", tmp_path / name, *items, **options
        )
        report = json.loads((tmp_path / name / "verdicts.json").read_text())
        assert report["gpu"] == "simulated"
        return done, [item["verdict"] for item in report["items"]]

    done, verdicts = rehearse("sound", "ids", "start", "records", "cost", "long", "pytorch")
    assert (done.returncode, verdicts) == (0, ["PART", "PASS", "PASS", "PART", "PASS", "SKIP"]), done.stdout
    assert done.stdout.count("not measured") == 3
    assert list((tmp_path / "sound").rglob("*.capture"))

    done, verdicts = rehearse("faulty", "early", "launch-id", env={"SIMGPU_DROP": 1})
    assert (done.returncode, verdicts) == (1, ["FAIL", "PART"]), done.stdout


def timings(**during):
    """Made-up figures that meet every target, apart from those given."""
    made = costs.Timings(simulated=False)
    names = {
        "alone": "alone",
        "floor": costs.FLOOR,
        "light": costs.NO_STACKS,
        "stacks": costs.STACKS,
        "nsys": "nsys",
    }
    during = {
        "alone": 1000,
        "floor": 2000,
        "light": 2140,
        "stacks": 2500,
        "nsys": 2501,
        "after": 1049,
    } | during
    for key, tool in names.items():
        after = during["after"] if key == "stacks" else 1000
        made.runs[tool].append({"before": 1000, "during": during[key], "after": after})
    return made


@pytest.mark.parametrize(
    ("change", "target"),
    [
        ({"light": 2160}, "at most 1.15 times the floor"),
        ({"nsys": 2500}, "less than nsys"),
        ({"after": 1050}, "under 5% after the capture"),
    ],
)
def test_each_cost_target_is_judged(change, target):
    assert re.search(r"kerntap +1000 +2500 +1049 +1500 +one run", timings().judge_launch_bound())
    with pytest.raises(AssertionError, match=f"^missed: {target}\n"):
        timings(**change).judge_launch_bound()


def test_a_gpu_bound_step_may_slow_by_under_one_percent():
    timings(stacks=1009).judge_gpu_bound()
    with pytest.raises(AssertionError, match="missed: slower by under 1%"):
        timings(stacks=1010).judge_gpu_bound()


def test_tools_that_did_not_run_are_named_and_no_floor_is_a_failure(tmp_path):
    rig = simulated_rig(tmp_path)
    rig.bare_client = lambda: {"CUDA_INJECTION64_PATH": tmp_path / "missing.so"}
    with pytest.raises(AssertionError, match=r"(?s)no floor.*bare CUPTI: not measured.*nsys: not measured"):
        costs.empty_kernels(rig)


def test_timings_are_read_from_behind_a_progress_bar():
    output = "\r[1/1] [==  20%] report.nsys-repbefore 1.5\nduring 2.0\nafter 3.0\nGenerated:\n"
    assert costs.phases(output) == {"before": 1.5, "during": 2, "after": 3}
