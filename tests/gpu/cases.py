"""What must hold on any GPU. The scenarios run these on the simulated one, and gpu-check on a real one.

A case takes a Rig, asserts, and may return a remark.
"""

import re
from collections import Counter, defaultdict

from rig import UnavailableError, figures

GPU_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
TICK = "tick()"
SKEW_US = 50  # CUPTI maps the GPU's clock to the host's by interpolation
GROSS_SKEW_US = 10_000


def equal(actual, expected, what):
    assert actual == expected, f"{what}: {actual}, expected {expected}"


def host_calls(trace):
    return sorted(trace.of("cuda_runtime") + trace.of("cuda_driver"), key=lambda call: call["ts"])


def call_counts(trace):
    """Without the start and the stop, which lie on the cycle's edges."""
    return Counter(call["name"] for call in host_calls(trace) if "Profiler" not in call["name"])


def gpu_work(trace):
    return [event for category in GPU_WORK for event in trace.of(category)]


def launches(trace):
    """Pairs each kernel, copy and memset with the one call that has its correlation id."""
    calls = defaultdict(list)
    for call in host_calls(trace):
        calls[call["args"].get("correlation")].append(call)
    for work in gpu_work(trace):
        found = calls[work["args"]["correlation"]]
        equal(len(found), 1, f"calls that launched {work['name']}")
        yield found[0], work


def sound(trace):
    """Nothing is lost, and all GPU work has a launch before it and a plausible time."""
    equal(trace.info["gpu"], "traced", "GPU")
    equal(trace.info["dropped"], 0, "dropped events")
    assert trace.info["complete"], f"incomplete: {trace.info}"
    for call, work in launches(trace):
        assert 0 < work["dur"] < 5e6, work
        assert -GROSS_SKEW_US < work["ts"] - call["ts"] < 30e6, (call, work)
    return trace


def on_one_clock(trace):
    """Kept apart from `sound`, so that a little skew on a real GPU does not hide every other finding."""
    earliest = min(work["ts"] - call["ts"] for call, work in launches(trace))
    assert earliest > -SKEW_US, f"GPU work starts {-earliest:.0f} us before its launch"


def cycles_of(run, count):
    traces = run.traces()
    equal(len(traces), count, f"cycles ({run.stderr[-300:]})")
    return [sound(trace) for trace in traces]


def source_of(rig, file, text):
    """`file:line` of the one line that holds `text`."""
    lines = (rig.sources / file).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if text in line)
    return f"{file.rsplit('/', 1)[-1]}:{number}"


def leads_to(event, source):
    assert event["args"].get("source", "").endswith(source), f"{event} is not from {source}"


def reaches_main(trace):
    for call, _ in launches(trace):
        names = [frame["name"] for frame in trace.stack(call)]
        assert "main" in names, f"the stack of {call['name']} stops short: {names}"


def saxpy(rig):
    """Two cycles hold exactly the calls, ranges and kernels of saxpy.cu, each with its line."""
    kernels = {"saxpy(float, float const*, float*)": "saxpy<<<", "clamp(float, float*)": "clamp<<<"}
    for trace in cycles_of(rig.profile(rig.program("saxpy")), 2):
        equal(
            call_counts(trace), {"cudaLaunchKernel": 20, "cudaMemcpy": 3, "cudaDeviceSynchronize": 1}, "calls"
        )
        equal(trace.counts("kernel"), dict.fromkeys(kernels, 10), "kernels")
        equal([copy["args"]["bytes"] for copy in trace.of("gpu_memcpy")], [4 << 20] * 3, "copies")
        ranges = {"upload": 1, "step": 10, "download": 1}
        equal(trace.counts("user_annotation"), ranges, "ranges")
        equal(trace.counts("gpu_user_annotation"), ranges, "ranges on the GPU")
        reaches_main(trace)
        for kernel in trace.of("kernel"):
            equal((kernel["args"]["grid"], kernel["args"]["block"]), ([4096, 1, 1], [256, 1, 1]), "shape")
            leads_to(kernel, source_of(rig, "examples/saxpy.cu", kernels[kernel["name"]]))
        on_one_clock(trace)
        (sync,) = trace.of("cuda_runtime", "cudaDeviceSynchronize")
        last = trace.of("kernel")[-1]
        assert last["ts"] + last["dur"] < sync["ts"] + sync["dur"] + SKEW_US, "a kernel outlasts the sync"


def streams(rig):
    """Three named streams, their events, and the order that those impose."""
    (trace,) = cycles_of(rig.profile(rig.program("streams")), 1)
    once = dict.fromkeys(
        ["cudaHostAlloc", "cudaMalloc", "cudaStreamSynchronize", "cudaFree", "cudaFreeHost"], 1
    )
    handles = {"cudaStreamCreateWithFlags": 3, "cudaStreamDestroy": 3}
    handles |= {"cudaEventCreateWithFlags": 1, "cudaEventDestroy": 1}
    per_batch = {
        "cudaMemcpyAsync": 16,
        "cudaEventRecord": 16,
        "cudaStreamWaitEvent": 16,
        "cudaLaunchKernel": 8,
    }
    equal(
        call_counts(trace),
        once | per_batch | handles,
        "calls",
    )
    equal(trace.counts("user_annotation"), {"batch": 8}, "ranges")
    rows = {(e["pid"], e["tid"]): e["args"]["name"] for e in trace.events if e.get("name") == "thread_name"}
    stages = {
        "upload": trace.of("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)"),
        "compute": trace.of("kernel", "void raise_to<3>(float*)"),
        "download": trace.of("gpu_memcpy", "Memcpy DtoH (Device -> Pinned)"),
    }
    for name, stage in stages.items():
        equal(
            [name in rows[work["pid"], work["tid"]] for work in stage], [True] * 8, f"work on the row {name}"
        )
    for upload, kernel, download in zip(*stages.values(), strict=True):
        assert upload["ts"] < kernel["ts"] < download["ts"], "a batch's stages are out of order"
    ids = [stage[0]["args"]["stream"] for stage in stages.values()]
    waits = [sync["args"] for sync in trace.of("cuda_sync", "Stream Wait Event")]
    equal([[wait["wait_on_stream"], wait["stream"]] for wait in waits], [ids[:2], ids[1:]] * 8, "waits")
    records = [call["args"]["correlation"] for call in trace.of("cuda_runtime", "cudaEventRecord")]
    equal([wait["wait_on_cuda_event_record_corr_id"] for wait in waits], records, "awaited records")


def graphs(rig, options=()):
    """A graph made before the first start: every node of every replay, in both cycles."""
    for trace in cycles_of(rig.profile(rig.program("graphs"), options=options), 2):
        equal(call_counts(trace), {"cudaGraphLaunch": 100, "cudaStreamSynchronize": 1}, "calls")
        # CUPTI may report the memset of a graph that it did not see being made as a kernel.
        memsets = trace.of("gpu_memset") + trace.of("kernel", "memset32")
        kernels = [kernel for kernel in trace.of("kernel") if kernel["name"] != "memset32"]
        expected = {f"{name}(float*)": 100 for name in ("shift", "square", "halve")}
        equal(Counter(kernel["name"] for kernel in kernels), expected, "kernels")
        equal(len(memsets), 100, "memsets")
        equal(set(Counter(call["ts"] for call, _ in launches(trace)).values()), {4}, "nodes per launch")
        for kernel in kernels:
            leads_to(kernel, source_of(rig, "examples/graphs.cu", kernel["name"].replace("(float*)", "<<<")))
        leads_to(memsets[0], source_of(rig, "examples/graphs.cu", "cudaMemsetAsync("))
    return f"the memset came as a {memsets[0]['cat']}"


def driver_api(rig):
    """The driver API alone, start and stop included."""
    (trace,) = cycles_of(rig.profile(rig.program("driver_api")), 1)
    once = dict.fromkeys(["cuMemAlloc", "cuMemsetD32", "cuMemcpyDtoH", "cuMemFree"], 1)
    equal(call_counts(trace), once | {"cuLaunchKernel": 5}, "calls")
    equal(trace.counts("kernel"), {"increment": 5}, "kernels")
    reaches_main(trace)
    leads_to(trace.of("kernel")[0], source_of(rig, "examples/driver_api.cpp", "CHECK(cuLaunchKernel"))


def cublas(rig):
    """cuBLAS's launches, which no wrapper sees, lead to the caller's line."""
    program = rig.program("cublas_gemm")
    if "error while loading" in rig.run(program, status=None).stderr:
        raise UnavailableError("libcublas.so.13 is not installed")
    (trace,) = cycles_of(rig.profile(program), 1)
    equal(trace.counts("gpu_user_annotation"), {"gemm": 10}, "ranges on the GPU")
    assert len(trace.of("kernel")) in range(10, 100, 10), trace.counts("kernel")
    reaches_main(trace)
    leads_to(trace.of("kernel")[0], source_of(rig, "examples/cublas_gemm.cpp", "cublasSgemm("))
    return f"calls: {dict(call_counts(trace))}"


def every_call(rig, program="every_call"):
    """Each entry point appears once, with its own GPU work and a stack."""
    run = rig.profile(rig.program(program))
    (trace,) = cycles_of(run, 1)
    made = [line.split() for line in run.stdout.splitlines()]
    calls = [call for call in host_calls(trace) if "Profiler" not in call["name"]]
    equal(
        [call["name"] for call in calls], [re.sub("_v2|_pt(sz|ds)", "", name) for name, *_ in made], "calls"
    )
    work_of = defaultdict(list)
    for call, work in launches(trace):
        work_of[id(call)].append(work)
    faults = []
    for call, (name, result, kind, size) in zip(calls, made, strict=True):
        if result != "0":
            faults.append(f"{name} failed with error {result}")
            continue
        work = work_of[id(call)]
        found = {event["cat"] for event in work}, sum(event["args"].get("bytes", 0) for event in work)
        if found != ({kind} - {"none"}, int(size)) or (kind == "kernel" and len(work) != 1):
            faults.append(f"{name} gave {len(work)} records: {found}")
        needs_stack = work or re.search("Alloc|Malloc|Free|Synchronize", name)
        if needs_stack and "every_call.cpp:" not in call["args"].get("source", ""):
            faults.append(f"{name} has no source line")
    equal(faults, [], "faults")
    return f"{len(made)} calls"


def every_twin(rig):
    """The same with per-thread default streams."""
    return every_call(rig, "every_call_per_thread")


def start_comes_first(rig):
    """cudaProfilerStart as the program's first CUDA call."""
    (trace,) = cycles_of(rig.workload("launches", 50), 1)
    equal(trace.counts("kernel"), {TICK: 50}, "kernels")


def stack_from_launch(rig):
    """A launch's stack is whole, and starts at the CUDA call, not inside CUPTI or kerntap."""
    (trace,) = cycles_of(rig.workload("launches", 3), 1)
    reaches_main(trace)
    frames = trace.stack(trace.of("cuda_runtime", "cudaLaunchKernel")[0])
    ours = [
        frame for frame in frames if re.search(r"libcupti|libkerntap|libcuda\.so", frame.get("module", ""))
    ]
    equal(ours, [], "frames of the tools")
    return "innermost frames: " + ", ".join(frame["name"][:30] for frame in frames[:5])


def kernels_in_flight(rig):
    """Kernels still queued at the stop stay with their cycle, even after the next has begun."""
    first, second = cycles_of(rig.workload("in_flight", 10), 2)
    equal(first.counts("kernel"), {"spin(unsigned long)": 1, TICK: 10}, "first cycle")
    equal(second.counts("kernel"), {TICK: 2}, "second cycle")


def devices_and_occupancy(rig):
    """Each cycle describes its GPU, even one whose kernels outlast it, and so has their occupancy."""
    for trace in cycles_of(rig.workload("in_flight", 1), 2):
        devices = {device["id"]: device for device in trace.json.get("deviceProperties", [])}
        for kernel in trace.of("kernel"):
            assert kernel["pid"] in devices, f"GPU {kernel['pid']} is not described: {devices}"
            share = 1 / devices[kernel["pid"]]["numSms"]
            keys = ("blocks per SM", "warps per SM", "est. achieved occupancy %")
            equal([kernel["args"].get(key) for key in keys], [round(share, 6), round(share / 32, 6), 0], keys)
    return str(devices)


def queries(rig):
    """A query that finds its work unfinished is a call, but not a wait."""
    run = rig.workload("queries", 20)
    (trace,) = cycles_of(run, 1)
    equal(call_counts(trace)["cudaEventQuery"], 21, "event queries")
    syncs = trace.counts("cuda_sync")
    equal(syncs["Event Sync"] + syncs["Stream Sync"], figures(run)["finished"] + 1, "waits")


def many_threads(rig):
    """64 threads, half older than the start and all gone before the stop."""
    run = rig.workload("threads", 64)
    (trace,) = cycles_of(run, 1)
    threads = [int(line.split()[1]) for line in run.stdout.splitlines()]
    equal(
        Counter(call["tid"] for call, _ in launches(trace)), dict.fromkeys(threads, 10), "kernels by thread"
    )
    equal(len({kernel["args"]["stream"] for kernel in trace.of("kernel")}), 64, "streams")


def stop_while_others_launch(rig):
    """Each launch that a cycle holds has its kernel there, though other threads never pause."""
    for trace in cycles_of(rig.workload("busy", 10), 10):
        finished = [
            c for c in trace.of("cuda_runtime", "cudaLaunchKernel") if not c["args"].get("unfinished")
        ]
        with_kernels = {id(call) for call, _ in launches(trace)}
        assert len(finished) >= 90, len(finished)
        equal([call for call in finished if id(call) not in with_kernels], [], "launches with no kernel")


def several_contexts(rig):
    (trace,) = cycles_of(rig.workload("contexts", 3), 1)
    equal(trace.counts("kernel"), {"in_context": 3}, "kernels")
    equal(len({kernel["args"]["context"] for kernel in trace.of("kernel")}), 3, "contexts")


def stop_during_capture(rig):
    """The capture, errno and the last error survive a stop, and captured launches count as no runs."""
    run = rig.workload("stop_in_capture", 5)
    alone = figures(rig.run(rig.program("workloads"), "stop_in_capture", 5))
    assert not rig.simulated or all(alone.values()), alone
    equal(figures(run), alone, "the program's state")
    (trace,) = cycles_of(run, 1)
    equal(call_counts(trace)["cudaLaunchKernel"], 8, "launch calls")
    equal(trace.counts("kernel"), {TICK: 5}, "kernels")


def many_cycles(rig, count=100, options=()):
    """Every cycle is exact, graph ids included, and memory and descriptors stay level."""
    run = rig.workload("cycles", count, options=options)
    for n, trace in enumerate(cycles_of(run, count), 1):
        kernels = Counter(call["name"] for call, _ in launches(trace))
        equal(kernels, Counter(cudaLaunchKernel=n % 10, cudaGraphLaunch=3), f"kernels of cycle {n}")
    used = figures(run)
    equal(used["descriptors_last"], used["descriptors_halfway"], "descriptors")
    assert used["peak_kib_last"] - used["peak_kib_halfway"] < 16 << 10, used


def after_idle(rig, seconds=15):
    """Times stay valid after the GPU has idled, and do not drift."""
    first, second, slow = cycles_of(rig.workload("idle", seconds), 3)
    equal([len(trace.of("kernel")) for trace in (first, second, slow)], [10, 10, seconds + 1], "kernels")
    for trace in (first, second, slow):
        on_one_clock(trace)
    delays = [work["ts"] - call["ts"] for call, work in launches(slow)]
    return f"launch to start, a second apart: {' '.join(f'{delay:.0f}' for delay in delays)} us"


def unloaded_modules(rig):
    """Kernel names outlive their modules."""
    (trace,) = cycles_of(rig.workload("unloaded_modules", 20), 1)
    equal([kernel["name"] for kernel in trace.of("kernel")], [f"module_{i}" for i in range(20)], "names")


def exits_without_stop(rig):
    """`exit` in a cycle, from either thread and with a kernel running, keeps its status and the trace."""
    for name in ("exit_without_stop", "exit_from_thread", "exit_while_running"):
        trace = rig.workload(name, 10, status=3, env={"MALLOC_PERTURB_": "165"}).trace()
        equal(trace.counts("kernel")[TICK], 10, f"kernels of {name}")
        assert "exit" in trace.info["end"], trace.info


def device_reset(rig):
    (trace,) = cycles_of(rig.workload("reset", 10), 1)
    equal(trace.counts("kernel"), {TICK: 20}, "kernels")


def forks(rig):
    """Children that exit or exec neither hang nor disturb the parent's trace."""
    (trace,) = cycles_of(rig.workload("forks", 10), 1)
    equal(trace.counts("kernel"), {TICK: 20}, "kernels")
