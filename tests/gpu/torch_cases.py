"""PyTorch on a GPU. A rehearsal runs the same scripts on the simulated one."""

from cases import equal, launches, leads_to, sound, source_of
from rig import UnavailableError, figures

SCRIPT = "tests/gpu/programs/torch_workloads.py"


def script(rig, *arguments, path=SCRIPT):
    if rig.python is None:
        raise UnavailableError("no Python with a CUDA build of PyTorch was found: name one with --python")
    return [rig.python, rig.sources / path, *arguments]


def training_step(rig):
    """The kernels that torch.profiler sees, each with its operator and line, and the same loss."""
    oracle = figures(rig.run(*script(rig, "train", 3, "profiler")))
    run = rig.profile(*script(rig, "train", 3), options=["--shapes", "--memory"])
    trace = run.trace()
    assert abs(figures(run)["result"] - oracle["result"]) < 1e-3, "the loss changed"
    equal(figures(run)["cupti_copies"], 1, "copies of CUPTI in the process")
    equal(len(trace.of("kernel")), oracle["profiler_kernels"], "kernels")
    forward = source_of(rig, SCRIPT, "# line: forward")
    leads_to(trace.of("cpu_op", "aten::abs")[0], forward)
    assert trace.of("cpu_instant_event", "[memory]"), "no allocator events"
    equal(trace.of("cpu_op", "aten::addmm")[0]["args"]["Concrete Inputs"], ["", "", "", "1", "1"], "scalars")
    spans = trace.of("cpu_op") + trace.of("user_annotation")
    operators = {span.get("args", {}).get("External id") for span in spans} - {None}
    kernels = [work for _, work in launches(sound(trace)) if work["cat"] == "kernel"]
    equal(
        [k["name"] for k in kernels if k["args"].get("External id") not in operators],
        [],
        "kernels of no operator",
    )
    from_forward = sum(kernel["args"].get("source", "").endswith(forward) for kernel in kernels)
    assert from_forward > 0.7 * len(kernels), (
        f"{from_forward} of {len(kernels)} kernels lead to the forward line"
    )
    return f"{len(kernels)} kernels"


def beside_torch_profiler(rig):
    """A script that uses torch.profiler still gets its kernels, and kerntap names the conflict."""
    alone = figures(rig.run(*script(rig, "train", 3, "profiler")))["profiler_kernels"]
    assert alone > 0, "torch.profiler sees no kernels even alone"
    run = rig.profile(*script(rig, "train", 3, "profiler"))
    trace = run.trace()
    assert trace.of("cpu_op", "aten::abs"), "kerntap lost its host events"
    equal(figures(run)["profiler_kernels"], alone, "torch.profiler's kernels")
    assert trace.info["gpu"] != "traced" or not trace.info["complete"], f"no conflict is named: {trace.info}"
    return f"gpu: {trace.info['gpu']}"


def compiled_regions(rig):
    """Both halves of a function with a graph break, and their Triton kernels."""
    trace = rig.profile(*script(rig, "compiled", 5)).trace()
    regions = [event for event in trace.events if event.get("name", "").startswith("Torch-Compiled Region")]
    regions = [event for event in regions if event["cat"] != "gpu_user_annotation"]
    equal(len(regions), 10, "compiled regions")
    assert all("two_graphs" in region["args"]["function"] for region in regions), regions[0]
    assert sum("triton" in kernel["name"] for kernel in sound(trace).of("kernel")) >= 10, trace.counts(
        "kernel"
    )


def captured_graph(rig):
    """Replayed kernels have the line and the operator of their capture, which came before any cycle."""
    trace = sound(rig.profile(*script(rig, "graphed", 5), options=["--capture", "api"]).trace())
    equal(
        [kernel["args"].get("graph operator") for kernel in trace.of("kernel")],
        ["aten::sin", "aten::cos"] * 5,
        "operators",
    )
    for kernel in trace.of("kernel"):
        leads_to(kernel, source_of(rig, SCRIPT, "# line: graphed"))


def triton(rig):
    """Triton's launches, which bypass the runtime, lead to the script's line."""
    example = "examples/triton_add.py"
    command = script(rig, path=example)
    if rig.run(rig.python, "-c", "import triton", status=None).returncode != 0:
        raise UnavailableError("Triton is not installed")
    trace = sound(rig.profile(*command).trace())
    equal(trace.counts("kernel"), {"add_kernel": 10}, "kernels")
    leads_to(trace.of("kernel")[0], source_of(rig, example, "add_kernel[("))
