"""What kerntap records of a PyTorch script beyond torch.profiler's operators."""

import json
from pathlib import Path

import pytest
from harness import BUILT_PROGRAMS, PROGRAMS, execute, profile
from pytorch import PYTHON, encloses

pytestmark = pytest.mark.xdist_group("torch_features")

PROGRAM = PROGRAMS / "torch_features.py"
CASES = [
    "stacks",
    "threads",
    "crossing_ranges",
    "failing_operator",
    "collections",
    "own_profiler",
    "compiled_regions",
    "unusual_tensors",
    "workers",
    "optimizer_hooks",
    "script_functions",
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    options = ["--capture", "range:capture", "--shapes", "--overload-names", "--gc"]
    return profile(tmp_path_factory.mktemp("features"), *options, PYTHON, PROGRAM, *CASES)


@pytest.fixture
def case(run, request):
    """The trace of the case that the test is named for, and what the program saw."""
    (name,) = [name for name in CASES if request.node.name.startswith(f"test_{name}_")]
    (trace,) = run.traces(f"cycle-{CASES.index(name) + 1:04}/*.json.gz")
    assert trace.info["complete"]
    return trace, json.loads(run.stdout)[name]


def test_no_module_is_imported_for_the_script(run):
    script = (
        "import gc, json, sys, threading, traceback, warnings, torch; print(json.dumps(list(sys.modules)))"
    )
    assert set(json.loads(run.stdout)["modules"]) <= set(json.loads(execute(PYTHON, "-c", script).stdout))


def test_stacks_equal_pythons_own(case):
    trace, seen = case
    (cosine,) = trace.of("cpu_op", "aten::cos")
    assert [[frame["file"], frame["line"]] for frame in trace.stack(cosine)] == seen["frames"]


def test_stacks_credit_backward_work_to_the_forward_line(case):
    trace, seen = case
    (forward,) = trace.of("cpu_op", "aten::addmm")
    assert trace.stack(forward)[0]["file"].endswith("torch/nn/modules/linear.py")
    assert forward["args"]["source"] == seen["forward"]
    assert {product["args"]["source"] for product in trace.of("cpu_op", "aten::mm")} == {seen["forward"]}


def test_threads_that_start_inside_a_cycle_are_recorded(case):
    trace, seen = case
    assert [operator["tid"] for operator in trace.of("cpu_op", "aten::tan")] == [seen["tid"]]


def test_crossing_ranges_keep_their_names_and_ends(case):
    trace, _ = case
    _, first, second, moved = ranges = trace.of("user_annotation")
    assert [span["name"] for span in ranges] == ["capture", 'a "b"\n\\c', "second", "moved"]
    assert second["ts"] < first["ts"] + first["dur"] < second["ts"] + second["dur"] < moved["ts"]
    assert not [span for span in ranges if "unfinished" in span["args"]]


def test_failing_operator_raises_and_ends_its_span(case):
    trace, message = case
    assert "inconsistent tensor size" in message
    assert not encloses(trace.of("cpu_op", "aten::matmul")[0], trace.of("cpu_op", "aten::sin")[0])


def test_collections_have_generation_and_count(case):
    trace, collected = case
    arguments = [event["args"] for event in trace.of("python_function", "Python GC")]
    assert 2 in [found["generation"] for found in arguments]
    assert (1, collected) in [(found["generation"], found["collected"]) for found in arguments]
    assert collected >= 7


def test_own_profiler_works_and_agrees_on_overloads(case):
    trace, own = case
    names = [operator["name"] for operator in trace.of("cpu_op")]
    names = names[names.index("aten::add.Tensor") :][: len(own)]
    assert "aten::sum.dim_IntList" in names
    for ours, (name, overload) in zip(names, own, strict=True):
        base, _, our_overload = ours.partition(".")
        assert (base, our_overload) == (name, our_overload if overload is None else overload)


def test_compiled_regions_name_their_function_across_breaks_recompiles_and_resets(case, run):
    trace, lines = case
    if bare := trace.of("cpu_op", "Torch-Compiled Region"):  # PyTorch 2.5
        assert ["function" in region["args"] for region in bare] == [False] * 7
        assert run.stderr.count("which compiled region runs") == 1
        return
    keys = ("frame_id", "compile_id", "function", "source")
    found = [
        (region["name"], *(region["args"][key] for key in keys))
        for region in trace.of("cpu_op")
        if region["name"].startswith("Torch-Compiled Region")
    ]

    def region(frame, compilation, function, line):
        name = f"Torch-Compiled Region: {frame}/{compilation}"
        return name, frame, compilation, function, f"{PROGRAM}:{line}"

    broken_at = lines["broken"] + 2
    expected = []
    for compilation in (0, 1, 0):
        expected.append(region(0, compilation, "broken", lines["broken"]))
        expected.append(region(1, compilation, f"torch_dynamo_resume_in_broken_at_{broken_at}", broken_at))
    assert found == [*expected, region(0, 0, "after_reset", lines["after_reset"])]


def test_unusual_tensors_have_no_false_shapes(case, run):
    trace, _ = case

    def shapes(name):
        return {json.dumps(operator["args"]["Input Dims"]) for operator in trace.of("cpu_op", name)}

    assert shapes("aten::relu") - {"[[20]]"} == {"[[]]"}  # some versions also run it on the flat buffer
    assert shapes("aten::sin") == {"[[]]", "[[5, 4]]"}
    assert shapes("aten::cos") == {"[[]]", "[[5, 7]]"}
    assert "Exception" not in run.stderr


def test_workers_of_a_data_loader_are_recorded(case, run):
    trace, total = case
    assert total == 55
    workers = run.traces(f"{trace.path.parent.name}/workers/*.json.gz")
    squares = [worker.of("cpu_op", "aten::square") for worker in workers]
    assert [len(found) for found in squares] == [3, 3]
    assert [worker.counts("user_annotation")["DataLoader worker"] for worker in workers] == [1, 1]
    assert squares[0][0]["args"]["source"].startswith(f"{PROGRAM}:")
    assert not trace.of("cpu_op", "aten::square")


def test_optimizer_hooks_can_be_copied_as_cloudpickle_does(case):
    trace, copied = case
    assert copied == 1
    assert len([span for span in trace.of("user_annotation") if span["name"].startswith("ProfilerStep")]) == 1


def test_script_functions_end_where_they_resume(case):
    trace, _ = case
    (function,) = trace.of("cpu_op", "waits")
    (last_inside,) = trace.of("cpu_op", "aten::neg")
    assert "unfinished" not in function["args"]
    assert encloses(function, last_inside)


def test_a_fork_beside_an_allocating_thread_does_not_hang_with_memory_events(tmp_path):
    run = profile(tmp_path, "--memory", "--stacks", "none", PYTHON, PROGRAMS / "torch_forks.py")
    children = run.traces("cycle-*/workers/*.json.gz")
    assert [len(child.of("cpu_instant_event", "[memory]")) for child in children] == [2] * 20


def test_a_libtorch_that_is_loaded_late_and_without_python(out):
    where = execute(PYTHON, "-c", "import importlib.util as u; print(u.find_spec('torch').origin)").stdout
    libtorch = Path(where.strip()).parent / "lib" / "libtorch_cpu.so"
    run = profile(out, BUILT_PROGRAMS / "late_libtorch", libtorch)
    assert run.trace().counts("cpu_op")["aten::zero_"] == 5
    assert "warning" not in run.stderr
