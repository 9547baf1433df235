"""Python programs that reach CUDA without PyTorch."""

import json

import pytest
from harness import BUILT_PROGRAMS, PROGRAMS, execute, profile
from pytorch import PYTHON, encloses

PROGRAM = PROGRAMS / "python_calls_cuda.py"
MAX_DEPTH = 256


def run_case(folder, case, *options):
    run = profile(folder, *options, PYTHON, PROGRAM, case, gpu=True)
    return run, json.loads(run.stdout)


@pytest.mark.parametrize("mode", ["python", "all"])
def test_stacks_equal_pythons_own(tmp_path, mode):
    run, expected = run_case(tmp_path, "stacks", "--stacks", mode)
    trace = run.trace()
    calls = trace.of("cuda_runtime", "cudaDeviceSynchronize")
    assert len(calls) == len(expected)
    for call, frames in zip(calls, expected, strict=True):
        found = [
            [frame["name"].rpartition(".")[2], frame["file"], frame["line"]]
            for frame in trace.stack(call)
            if frame.get("file", "").endswith(".py")
        ]
        assert found == frames[:MAX_DEPTH]
        assert call["args"]["source"] == f"{PROGRAM}:{frames[0][2]}"


def test_native_frames_are_merged_without_the_interpreters(tmp_path):
    run, _ = run_case(tmp_path, "stacks")
    trace = run.trace()
    names = [frame["name"] for frame in trace.stack(trace.of("cuda_runtime", "cudaDeviceSynchronize")[0])]
    assert names.index("ffi_call") < names.index("call") < names.index("stacks")
    assert not [name for name in names if name.startswith(("_PyEval", "PyObject_", "_PyObject_"))]


def test_collections_are_recorded_without_importing_gc(tmp_path):
    run, modules = run_case(tmp_path, "collections", "--gc")
    assert modules == json.loads(execute(PYTHON, PROGRAM, "collections", gpu=True).stdout)
    collections = run.trace().of("python_function", "Python GC")
    assert sum(collection["args"]["collected"] for collection in collections) > 15000
    assert {collection["args"]["generation"] for collection in collections} <= {0, 1, 2}


def test_every_call_is_a_span(tmp_path):
    run, lines = run_case(tmp_path, "calls", "--python-calls")
    trace = run.trace()
    leaves = trace.of("python_function", f"{PROGRAM}({lines['leaf']}): leaf")
    assert [leaf["tid"] == leaf["pid"] for leaf in leaves] == [True, True, True, False]
    lengths = trace.of("python_function", "<built-in function len>")
    assert all(sum(encloses(leaf, length) for length in lengths) == 1 for leaf in leaves)
    (failed,) = trace.of("python_function", f"{PROGRAM}({lines['fails']}): fails")
    assert "unfinished" not in failed.get("args", {})


def test_a_programs_own_profile_function_is_kept(tmp_path):
    run, saw_its_calls = run_case(tmp_path, "own_profiler", "--python-calls")
    assert saw_its_calls
    assert run.stderr.count("its own sys.setprofile") == 1


def test_no_thread_keeps_the_profile_function_after_a_cycle(tmp_path):
    _, kept = run_case(tmp_path, "sleeping_thread", "--python-calls")
    assert kept == 0


def test_daemon_threads_outlive_the_interpreter(tmp_path):
    for attempt in range(3):
        run, _ = run_case(tmp_path / str(attempt), "daemons", "--stacks", "python")
        assert run.trace().of("cuda_runtime", "cudaDeviceSynchronize")


def test_an_unknown_pytorch_gives_names_and_one_warning(tmp_path):
    script = """
import ctypes, sys
torch = ctypes.CDLL(sys.argv[1])
torch.import_torch()
for _ in range(3):
    torch.run_operator(b"aten::future")
"""
    library = BUILT_PROGRAMS / "libtorch_cpu.so"
    run = profile(tmp_path, "--shapes", "--overload-names", PYTHON, "-c", script, library)
    operators = run.trace().of("cpu_op")
    assert [operator["name"] for operator in operators] == ["aten::future"] * 3
    assert not {"Input Dims", "Sequence number"} & set(operators[0]["args"])
    assert run.stderr.count("kerntap does not know") == 1


def test_module_calls_are_seen_on_this_python(tmp_path):
    """With a stand-in for PyTorch, so that any interpreter can be tried, and in a loop that gets hot."""
    run = profile(tmp_path, PYTHON, PROGRAMS / "python_modules.py", BUILT_PROGRAMS / "libtorch_cpu.so")
    calls = [call["args"] for call in run.trace().of("python_function")]
    assert [call["module path"] for call in calls] == ["outer", "outer.inner"] * 5000
    assert {call["module root"] for call in calls} == {"Model_0"}
    assert not any("unfinished" in call for call in calls)
