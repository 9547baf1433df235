"""PyPI's PyTorch on "cuda", on the simulated GPU. torch.profiler runs there too, and is the oracle."""

import sys
from collections import Counter

import pytest
from harness import IS_SANITIZED, KERNTAP, PROGRAMS, ROOT, SIMGPU, execute, traces_in
from pytorch import ONLY_FOR_TORCH_PROFILER, oracle_events

pytestmark = pytest.mark.xdist_group("real_callers")

PROGRAM = PROGRAMS / "torch_on_cuda.py"
GPU_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
# Each with a part of a kernel's name that shows it took the path it is meant for.
WORKLOADS = {
    "transformer": "simulated_cublas_gemm",
    "mixed_precision": "amp_update_scale",
    "convolutional": "simulated_cudnn_convolution_backward_filter",
    "distilgpt2": "simulated_cublaslt_matmul",
    "graphed": "simulated_cublaslt_matmul",
    "compiled": "triton_",
    "reduce_overhead": "triton_",
    "two_backward_calls": "simulated_cublas_gemm",
    "data_parallel": "simulated_cublas_gemm",
}


@pytest.fixture(scope="module")
def on_simulator(tmp_path_factory):
    """Runs a command. Later commands find what earlier ones compiled, the wheels' bytecode included."""
    caches = tmp_path_factory.mktemp("caches")
    env = {
        "TORCHINDUCTOR_CACHE_DIR": caches / "inductor",
        "TORCHINDUCTOR_COMPILE_THREADS": 1,
        "TRITON_CACHE_DIR": caches / "triton",
        "PYTHONPYCACHEPREFIX": caches / "bytecode",
        "PYTHONDONTWRITEBYTECODE": "",
        "HF_HUB_OFFLINE": 1,
    }

    def run(*command):
        done = execute(SIMGPU / "run", *command, env=env, cwd=caches, timeout=600)
        assert done.returncode == 0, done.stderr
        assert "simgpu:" not in done.stderr
        return done

    return run


@pytest.fixture(scope="module")
def runs(on_simulator, tmp_path_factory):
    if IS_SANITIZED:
        pytest.skip("the oracle's run, without kerntap, crashes on a sanitized simulator")
    folder = tmp_path_factory.mktemp("traces")
    oracle = on_simulator(sys.executable, PROGRAM, "--oracle", folder, *WORKLOADS)
    names = [*WORKLOADS, "many_backward_calls"]  # torch.profiler does not follow its threads
    ours = on_simulator(KERNTAP, "-o", folder, "--capture", "range:capture", sys.executable, PROGRAM, *names)
    assert ours.stdout.splitlines()[:-1] == oracle.stdout.splitlines()
    return {
        name: (trace, oracle_events(folder / f"{name}.json") if name in WORKLOADS else None)
        for name, trace in zip(names, traces_in(folder), strict=True)
    }


def line(marker, program=PROGRAM):
    (number,) = (n for n, text in enumerate(program.read_text().splitlines(), 1) if text.endswith(marker))
    return f"{program}:{number}"


def gpu_work(events):
    return [event for event in events if event.get("cat") in GPU_WORK]


def operators(events):
    return {event["args"]["External id"]: event for event in events if event.get("cat") == "cpu_op"}


def sources(events):
    return Counter(event["args"].get("source") for event in events)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_kernels_and_copies_match_count_for_count(runs, workload):
    def described(events):
        keys = ("stream", "grid", "block", "bytes")
        return Counter(
            (e["cat"], e["name"], *(str(e["args"].get(key)) for key in keys)) for e in gpu_work(events)
        )

    trace, oracle = runs[workload]
    assert any(WORKLOADS[workload] in name for name in trace.counts("kernel"))
    assert described(trace.events) == described(oracle)
    assert trace.info["complete"]


@pytest.mark.parametrize("workload", WORKLOADS)
def test_operators_match_count_for_count(runs, workload):
    def counted(events):
        # torch.profiler does not follow the thread that pins batches.
        pinning = {event["tid"] for event in events if event["name"] == "aten::_pin_memory"}
        names = (op["name"] for op in operators(events).values() if op["tid"] not in pinning)
        return Counter(name for name in names if not name.startswith((*ONLY_FOR_TORCH_PROFILER, "triton_")))

    trace, oracle = runs[workload]
    assert counted(trace.events) == counted(oracle)


@pytest.mark.parametrize("workload", ["transformer", "mixed_precision", "convolutional", "distilgpt2"])
def test_each_kernel_has_the_operator_that_torch_profiler_gives_it(runs, workload):
    def pairs(events):
        by_id = operators(events)
        return Counter((by_id[e["args"]["External id"]]["name"], e["name"]) for e in gpu_work(events))

    trace, oracle = runs[workload]
    assert pairs(trace.events) == pairs(oracle)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_all_gpu_work_has_a_line_of_the_script(runs, workload):
    files = {str(source).rpartition(":")[0] for source in sources(gpu_work(runs[workload][0].events))}
    assert files == {str(PROGRAM)}


def test_gradients_accumulate_at_the_backward_call_and_the_optimizer_has_its_own_line(runs):
    trace, _ = runs["transformer"]
    accumulations = trace.of("cpu_op", "autograd::engine::evaluate_function: torch::autograd::AccumulateGrad")
    assert trace.of("user_annotation", "capture")[0]["tid"] not in {event["tid"] for event in accumulations}
    parameters = 15
    assert sources(accumulations) == {line("line: backward"): parameters}
    assert (
        sources(e for e in trace.of("kernel") if "CUDAFunctor_add" in e["name"])[line("line: backward")]
        == parameters
    )
    updates = [event for event in trace.of("kernel") if "multi_tensor_apply" in event["name"]]
    assert set(sources(updates)) == {line("line: optimizer")}


def test_each_backward_call_keeps_its_own_line(runs):
    trace, _ = runs["two_backward_calls"]
    calls = line("line: plain pass"), line("line: nested pass")
    assert sources(trace.of("cpu_op", "torch::autograd::AccumulateGrad")) == {calls[0]: 3, calls[1]: 4}
    assert sources(trace.of("cpu_op", "aten::linalg_vector_norm")) == dict.fromkeys(calls, 1)


def test_past_64_waiting_passes_the_oldest_have_no_line(runs):
    found = sources(runs["many_backward_calls"][0].of("cpu_op", "torch::autograd::AccumulateGrad"))
    assert (found[line("line: one of many")], found[None]) == (64, 6)


def test_an_all_reduce_has_the_line_of_the_backward_call(runs):
    trace, _ = runs["data_parallel"]
    assert sources(trace.of("user_annotation", "gloo:all_reduce")) == {line("line: backward"): 1}


def test_pinned_batches_go_up_on_their_side_stream(runs):
    trace, _ = runs["convolutional"]
    uploads = trace.of("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)")
    assert sources(uploads) == {line("line: upload"): 4}
    assert {event["tid"] for event in uploads}.isdisjoint(event["tid"] for event in trace.of("kernel"))


def test_replayed_work_has_the_line_that_captured_it(runs):
    expected = {line(f"line: captured {what}"): 3 for what in ("product", "relu", "copy")}
    assert sources(gpu_work(runs["graphed"][0].events)) == expected


def test_a_compiled_graph_keeps_the_line_of_its_forward_pass(runs):
    replayed = [event for event in runs["reduce_overhead"][0].of("kernel") if event["args"].get("graph id")]
    assert len({event["args"]["graph id"] for event in replayed}) == 2  # forward and backward
    assert set(sources(replayed)) == {line("line: compiled")}


def test_the_example_trains_on_cuda_and_each_kernel_has_its_line(on_simulator, out):
    example = ROOT / "examples" / "train.py"
    done = on_simulator(KERNTAP, "-o", out, sys.executable, example, "--steps", 2)
    assert done.stdout == "step 0: loss 0.0000\nstep 1: loss 0.0000\n"
    (trace,) = traces_in(out)
    lines = ("model(tokens)", ".any():", "tokens.flatten())", "loss.backward()", "optimizer.step()")
    assert set(sources(trace.of("kernel"))) == {line(text, example) for text in lines}
    assert trace.info["complete"]


@pytest.mark.skipif(IS_SANITIZED, reason="Triton cannot build against a sanitized driver")
def test_a_triton_kernel_has_the_line_of_its_launch(on_simulator, out):
    example = ROOT / "examples" / "triton_add.py"
    on_simulator(KERNTAP, "-o", out, sys.executable, example)
    (trace,) = traces_in(out)
    assert trace.counts("kernel") == {"add_kernel": 10}
    assert sources(trace.of("kernel")) == {line("(x, y, total, BLOCK)", example): 10}
