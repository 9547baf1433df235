"""Many kills, many cycles and many threads. `scripts/stress` runs them at full size."""

import array
import os
import random
import shutil
import signal
import time
from collections import defaultdict

from harness import IS_SANITIZED, profile, traces_in, wait_until
from procfs import children_of, descriptor_count, resident_kib
from puppetry import MANNERS, QUICK_GPU, puppet, running

FULL = "STRESS_FULL" in os.environ
SEED = int(os.environ.get("STRESS_SEED", "1"))
KILLS = int(os.environ.get("STRESS_KILLS", "1000" if FULL else "20"))


def test_a_kill_at_any_moment_loses_nothing_that_was_published(tmp_path):
    chance = random.Random(SEED)
    for kill in range(KILLS):
        out, counters, threads = tmp_path / "out", tmp_path / f"counters-{kill}", chance.randint(1, 3)
        with running(out, "-q", MANNERS / "publisher", counters, threads) as live:
            pid = int(live.line())
            time.sleep(chance.uniform(0, 0.02))
            os.kill(pid, signal.SIGKILL)
            run = live.finish()
        assert run.returncode == -signal.SIGKILL
        published = sorted(array.array("Q", counters.read_bytes()))
        finished = defaultdict(list)
        for trace in run.traces():
            assert (trace.info["complete"], trace.info["dropped"]) == (False, 0)
            for event in trace.of("user_annotation"):
                if "unfinished" not in event.get("args", {}):
                    finished[event["tid"]].append(int(event["name"]))
        assert all(numbers == list(range(len(numbers))) for numbers in finished.values())
        # A pop may have been published just before the kill, with its count not yet stored.
        kept = sorted([len(numbers) for numbers in finished.values()] + [0] * (threads - len(finished)))
        assert all(0 <= have - want <= 1 for have, want in zip(kept, published, strict=True)), (
            kill,
            kept,
            published,
        )
        shutil.rmtree(out, ignore_errors=True)
        counters.unlink()


def test_many_cycles_are_exact_with_level_memory_and_descriptors(out):
    cycles = 1000 if FULL else 100
    tenths = [range(first + 1, first + cycles // 10 + 1) for first in range(0, cycles, cycles // 10)]
    # No sync: kernels are still running at the stop, and come in after the next start.
    script = " ".join(
        " ".join(f"start launch={n} stop" for n in tenth) + " sync say-pid read" for tenth in tenths
    )
    levels = []
    with running(out, "-q", *puppet(script), env={"SIMGPU_TIME_SCALE": "3"}) as live:
        for tenth in tenths:
            program = int(live.line())
            wait_until(
                lambda last=tenth[-1]: list(out.glob(f"cycle-{last:04}/*.gz")) and not live.recordings()
            )
            processes = [program, live.collector(), *children_of(live.collector())]
            levels.append([(descriptor_count(pid), resident_kib(pid)) for pid in processes])
            live.tell()
        run = live.finish()
    assert [(len(trace.of("kernel")), trace.info["complete"]) for trace in traces_in(out)] == [
        (n, True) for n in range(1, cycles + 1)
    ]
    assert run.stderr.count("--accumulate") == 1
    # A rare sample may lead the exporter to a library whose symbols it has not read yet.
    for early, (descriptors, kib), allowed_mib in zip(levels[1], levels[-1], (8, 8, 32), strict=True):
        assert descriptors <= early[0] + 1
        assert kib < early[1] + 1024 * allowed_mib or IS_SANITIZED


def test_threads_launch_while_others_fork_and_dlopen(tmp_path):
    plugins = [MANNERS / f"libchurn_{size}.so" for size in ("small", "large")]
    for attempt in range(200 if FULL else 2):
        out = tmp_path / f"out-{attempt}"
        run = profile(out, "-q", MANNERS / "churn", 64, 60, 8, *plugins, gpu=True, env=QUICK_GPU)
        trace = run.trace()
        assert trace.info["complete"], run.stderr
        assert trace.counts("cuda_runtime") == {
            "cudaLaunchKernel": 64 * 60,
            "cudaFree": 8,
            "cudaDeviceSynchronize": 2,
        }
        assert sum("sf" in kernel for kernel in trace.of("kernel")) == 64 * 60
        assert [len(worker.events) > 0 for worker in run.traces("*/workers/*.gz")] == [True] * 8
        shutil.rmtree(out)
