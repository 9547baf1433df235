"""CUDA 12, CuPy and JAX, where the machine has them."""

from pathlib import Path

from cases import cycles_of, equal, launches, leads_to, sound, source_of
from rig import UnavailableError

SCRIPT = "tests/gpu/programs/frameworks.py"


def python_of(rig):
    if rig.any_python is None:
        raise UnavailableError("no Python was found: name one with --python")
    return rig.any_python


def cuda_12_library(rig, name, wheel):
    folders = [rig.build / "tests/simgpu/cuda12"] if rig.simulated else []
    packages = rig.run(python_of(rig), "-c", "import sys; print(*sys.path, sep='\\n')").stdout.splitlines()
    folders += [Path(folder, "nvidia", wheel, "lib") for folder in packages]
    folders += [
        root / below
        for root in Path("/usr/local").glob("cuda-12*")
        for below in ("lib64", "extras/CUPTI/lib64")
    ]
    for folder in folders:
        if (folder / name).exists():
            return folder / name
    raise UnavailableError(f"{name} is not installed")


def cuda_12(rig):
    """Its CUPTI keeps tracing kernels between cycles, since switching that off can deadlock."""
    cupti = cuda_12_library(rig, "libcupti.so.12", "cuda_cupti")
    runtime = cuda_12_library(rig, "libcudart.so.12", "cuda_runtime")
    options = ["--cupti", cupti, "--capture", "api"]
    (trace,) = cycles_of(rig.profile(rig.program("driver_api"), options=options), 1)
    equal(trace.counts("kernel"), {"increment": 5}, "kernels")
    for trace in cycles_of(
        rig.profile(python_of(rig), rig.sources / SCRIPT, "runtime", runtime, options=options), 2
    ):
        equal([call["name"] for call, _ in launches(trace)], ["cudaMemset"] * 10, "calls with GPU work")
        leads_to(trace.of("gpu_memset")[0], source_of(rig, SCRIPT, "# line: runtime"))
    return f"CUPTI {trace.info['cupti']['version']}"


def framework(rig, name):
    """The kernels, and how many lead to the script's line."""
    if rig.simulated:
        raise UnavailableError(f"{name} has a static CUDA runtime, which refuses the simulated driver")
    if rig.run(python_of(rig), "-c", f"import {name}", status=None).returncode != 0:
        raise UnavailableError(f"{name} is not installed")
    kernels = sound(rig.profile(python_of(rig), rig.sources / SCRIPT, name).trace()).of("kernel")
    line = source_of(rig, SCRIPT, f"# line: {name}")
    return len(kernels), sum(kernel["args"].get("source", "").endswith(line) for kernel in kernels)


def cupy(rig):
    equal(framework(rig, "cupy")[1], 10, "kernels from the script's line")


def jax(rig):
    """XLA may launch from threads of its own, which run no Python."""
    kernels, with_line = framework(rig, "jax")
    assert kernels >= 10, f"{kernels} kernels"
    return f"{with_line} of {kernels} kernels lead to the script's line"
