"""Goes through what only a GPU can confirm, and prints a verdict for each item.

Logs, traces and CUPTI's raw buffers stay in the results folder. The status is 1 if any case failed.
"""

import argparse
import dataclasses
import json
import os
import shutil
import subprocess
import sys
import time
import traceback
from pathlib import Path

import captures
import cases
import costs
import framework_cases
import late_cases
import memory_cases
import torch_cases
from rig import Rig, UnavailableError

BUNDLE = Path(__file__).resolve().parents[2]
TIME_LIMIT = 450
# A hang must not use up the time of the items after it.
TIMEOUT = 25
TIMEOUTS = {
    "torch_cases": 100,
    "pytorch_memory": 60,
    "out_of_memory": 60,
    "costs": 60,
    "jax": 60,
    "cupy": 45,
    "long_graph_run": 200,
}


def shared(*functions):
    return [(function, "shared") for function in functions]


def both(*functions):
    return [(function, runtime) for function in functions for runtime in ("shared", "static")]


def idle_and_drift(rig):
    return cases.after_idle(rig, 0 if rig.simulated else 8)


def unprivileged_user(rig):
    if os.geteuid() == 0:
        raise UnavailableError("this is root: run gpu-check as another user to confirm it")
    cases.start_comes_first(rig)


# The riskiest first, but the slowest last.
ITEMS = {
    "ids": (
        "Callback ids match kernel records: shared and static runtime, driver API, cuBLAS, Triton",
        both(captures.ids_match_without_api_records, cases.saxpy, cases.every_call, cases.every_twin)
        + shared(cases.streams, cases.driver_api, cases.cublas, torch_cases.triton),
    ),
    "start": (
        "Start and stop reach their callbacks, also as the first call; one injection",
        both(captures.injected_once, cases.start_comes_first),
    ),
    "stop": (
        "A stop neither hangs nor loses records",
        both(cases.kernels_in_flight, cases.stop_during_capture)
        + shared(cases.many_threads, cases.stop_while_others_launch, cases.several_contexts),
    ),
    "late": (
        "Captures that begin long after CUDA has started: starts, triggers, races, the flight recorder",
        both(late_cases.starts_after_pauses, late_cases.starts_racing_triggers)
        + shared(late_cases.triggers, late_cases.flight_recorder),
    ),
    "cycles": (
        "Cycle 100 equals cycle 1, graph ids included",
        both(cases.many_cycles) + shared(late_cases.many_late_cycles, captures.graph_ids_in_later_cycles),
    ),
    "early": (
        "Kernels and graphs made before the first start are traced, with their lines",
        shared(cases.graphs, late_cases.graphs_before_tracing) + both(late_cases.graph_lines),
    ),
    "stacks": (
        "Stacks get from a callback through CUPTI and the driver to main",
        both(cases.stack_from_launch),
    ),
    "endings": (
        "Exit, reset, fork and exec",
        both(cases.exits_without_stop, cases.device_reset, cases.forks),
    ),
    "launch-id": (
        "Which callbacks <<<>>> and cuBLAS give",
        shared(captures.launch_ids, captures.cublas_callbacks),
    ),
    "records": (
        "Unfinished records, drop counts, names after a module is unloaded, devices, queries",
        shared(
            captures.forced_out_records, cases.unloaded_modules, cases.devices_and_occupancy, cases.queries
        ),
    ),
    "clock": ("Skew, drift, long idle, and tracing without root", shared(idle_and_drift, unprivileged_user)),
    "pytorch": (
        "PyTorch: one CUPTI, operators and lines, torch.compile, graphs, beside torch.profiler",
        shared(
            torch_cases.training_step,
            torch_cases.beside_torch_profiler,
            torch_cases.compiled_regions,
            torch_cases.captured_graph,
        ),
    ),
    "memory": (
        "CUDA's and PyTorch's blocks to the byte, with their lines and modules; running out of memory",
        both(memory_cases.cuda_allocations) + shared(memory_cases.pytorch_memory, memory_cases.out_of_memory),
    ),
    "others": (
        "CUDA 12, CuPy and JAX, where installed",
        shared(framework_cases.cuda_12, framework_cases.cupy, framework_cases.jax),
    ),
    "cost": (
        "Cost before, during and after a capture",
        shared(costs.empty_kernels, costs.graph_replay, costs.gpu_bound_step, costs.eager_transformer_step),
    ),
    "long": ("A long graph run", shared(costs.long_graph_run)),
}


def attempt(function, rig):
    """The verdict and a remark."""
    if time.monotonic() > rig.deadline:
        return "FAIL", "not run: the time limit had passed"
    try:
        return "PASS", function(rig) or ""
    except UnavailableError as missing:
        return "SKIP", str(missing)
    except Exception as error:
        rig.new_path("failure.txt").write_text(traceback.format_exc())
        return "FAIL", f"{type(error).__name__}: {error}"[:1500]


def check_item(key, rig):
    title, functions = ITEMS[key]
    print(f"{key}: {title}", flush=True)
    outcomes = []
    for function, runtime in functions:
        name = function.__name__ + ("" if runtime == "shared" else f" ({runtime})")
        timeout = TIMEOUTS.get(function.__name__) or TIMEOUTS.get(function.__module__, TIMEOUT)
        folder = rig.results / key / f"{function.__name__}.{runtime}"
        own_rig = dataclasses.replace(rig, results=folder, runtime=runtime, timeout=timeout)
        start = time.monotonic()
        verdict, remark = attempt(function, own_rig)
        outcomes.append(
            {"case": name, "verdict": verdict, "remark": remark, "seconds": time.monotonic() - start}
        )
        print(f"  {verdict} {name}" + "".join(f"\n       {line}" for line in remark.splitlines()), flush=True)
    verdicts = {outcome["verdict"] for outcome in outcomes}
    verdict = "FAIL" if "FAIL" in verdicts else "PART" if len(verdicts) > 1 else verdicts.pop()
    return {"item": key, "title": title, "verdict": verdict, "cases": outcomes}


def torch_folder(python):
    """Where that Python keeps a CUDA build of PyTorch, or None."""
    if python is None or shutil.which(python) is None:
        return None
    probe = "import importlib.util; print(importlib.util.find_spec('torch').origin)"
    found = subprocess.run([python, "-c", probe], capture_output=True, text=True, check=False)
    folder = Path(found.stdout.strip()).parent
    return folder if found.returncode == 0 and (folder / "lib/libtorch_cuda.so").exists() else None


def make_rig(arguments):
    torch = torch_folder(arguments.python)
    # cuBLAS is too large to carry: it comes from PyTorch's wheels or from the toolkit.
    libraries = [
        BUNDLE / "cuda",
        *([torch.parent / "nvidia/cu13/lib"] if torch else []),
        "/usr/local/cuda/lib64",
    ]
    return Rig(
        results=arguments.output.resolve(),
        simulated=arguments.rehearse,
        kerntap=BUNDLE / "bin" / "kerntap",
        build=BUNDLE / "build",
        sources=BUNDLE,
        library_path=libraries,
        python=arguments.python if torch else None,
        any_python=arguments.python if shutil.which(arguments.python) else None,
        deadline=time.monotonic() + TIME_LIMIT,
    )


def parse_arguments():
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("items", nargs="*", metavar="ITEM", help=f"default: all of {', '.join(ITEMS)}")
    parser.add_argument("-o", "--output", type=Path, default=Path(time.strftime("gpu-check-%Y%m%d-%H%M%S")))
    parser.add_argument(
        "--python", default="python3", help="a Python that has PyTorch (default: %(default)s)"
    )
    parser.add_argument("--rehearse", action="store_true", help="run on the simulated GPU")
    arguments = parser.parse_args()
    if unknown := set(arguments.items) - set(ITEMS):
        parser.error(f"no such item: {', '.join(sorted(unknown))}. The items are {', '.join(ITEMS)}")
    if arguments.output.exists() and any(arguments.output.iterdir()):
        parser.error(f"{arguments.output} is not empty: give -o another folder")
    return arguments


def main():
    arguments = parse_arguments()
    rig = make_rig(arguments)
    probe = rig.run(rig.program("driver_api"), status=None)
    if probe.returncode != 0:
        print(f"No usable GPU: {probe.stderr.strip()}\nTo try the checks without one, add --rehearse.")
        return 2
    print(rig.run(rig.kerntap, "doctor", status=None).stdout)
    report = {"schema": 1, "gpu": "simulated" if rig.simulated else "real", "items": []}
    for key in arguments.items or ITEMS:
        report["items"].append(check_item(key, rig))
        (rig.results / "verdicts.json").write_text(json.dumps(report, indent=1))
    print("\nA rehearsal on the simulated GPU, which confirms nothing:" if rig.simulated else "\nVerdicts:")
    for item in report["items"]:
        print(f"  {item['verdict']}  {item['item']:10}{item['title']}")
    print(f"Logs, traces and raw buffers: {rig.results}")
    return int(any(item["verdict"] == "FAIL" for item in report["items"]))


if __name__ == "__main__":
    sys.exit(main())
