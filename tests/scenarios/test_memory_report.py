"""Holders, leaks and the gate on memory, for made and real traces."""

import gzip
import json
import random

import pytest
from harness import REAL_TRACES, kerntap
from made_traces import Made, by, exact_json, needs_real_traces, own, pick, refusal, report, succeed

MIB = 2**20


class Heap:
    def __init__(self, unknown=0, allocator="pytorch", made=None):
        self.made, self.total, self.allocator = made or Made(**own()), unknown, allocator
        self.now, self.blocks, self.steps, self.step_began = 0, {}, 0, 0

    def event(self, size, address, line, **more):
        self.now += 1
        self.total += size
        args = {
            "Bytes": size,
            "Addr": address,
            "Total Allocated": self.total,
            "Device Type": 1,
            "Device Id": 0,
        }
        args |= {"allocator": self.allocator, "source": f"train.py:{line}"} | more
        self.made.span("cpu_instant_event", "[memory]", self.now, 0, **args)["ph"] = "i"

    def allocate(self, size, line):
        address = self.now + 1
        self.blocks[address] = size, line
        self.event(size, address, line)
        return address

    def free(self, address):
        size, line = self.blocks.pop(address)
        self.event(-size, address, line)

    def hold(self, sizes, line):
        """Makes these the line's only blocks."""
        for address in [address for address, block in self.blocks.items() if block[1] == line]:
            self.free(address)
        for size in sizes:
            self.allocate(size, line)

    def end_step(self):
        self.made.span("cpu_op", "aten::add", self.now + 1, 1)
        self.now += 3
        self.steps += 1
        self.made.own_step(self.steps, self.step_began, self.now - self.step_began)
        self.step_began = self.now


def run(path, held, steps=30, line=7, activations=64 * MIB):
    heap = Heap()
    for step in range(steps):
        heap.free(heap.allocate(activations, line - 2))
        heap.hold(held(step), line)
        heap.end_step()
    return heap.made.save(path)


def test_holders_at_the_peak_in_any_order_of_events(tmp_path):
    chance, heap, peak, truth = random.Random(1), Heap(unknown=5000), 0, {}
    for _ in range(5000):
        if heap.blocks and chance.random() < 0.49:
            heap.free(chance.choice(list(heap.blocks)))
        else:
            heap.allocate(chance.randrange(1, 9999), chance.randrange(20))
        if heap.total > peak:
            peak, truth = heap.total, {"(allocated before the trace)": 5000}
            for size, line in heap.blocks.values():
                truth[f"train.py:{line}"] = truth.get(f"train.py:{line}", 0) + size
    heap.end_step()
    chance.shuffle(heap.made.events)
    (pool,) = report(heap.made.save(tmp_path / "t.json"))["memory"]

    assert (pool["peak_bytes"], {one["source"]: one["bytes"] for one in pool["holders"]}) == (peak, truth)
    assert 100 < len(pool["curve"]) <= 514
    assert (max(point[1] for point in pool["curve"]), pool["curve"][-1][1]) == (peak, heap.total)


def test_each_allocator_is_a_pool_and_pytorchs_cache_is_none(tmp_path):
    made = Made(**own())
    for allocator, size in (("pytorch", 100), ("cuda", 30), ("pytorch cache", 2 * MIB)):
        Heap(allocator=allocator, made=made).allocate(size, 1)
    result = report(made.save(tmp_path / "t.json"))
    assert result["traces"][0]["peak_memory_bytes"] == {"GPU 0": 100, "GPU 0 (cudaMalloc)": 30}


def test_a_mapped_file_is_in_no_total(tmp_path):
    heap, on_cpu = Heap(), {"Device Type": 0, "Total Reserved": 0}
    heap.event(100, 1, 1, **on_cpu)
    heap.event(9000, 2, 2, **on_cpu | {"Total Allocated": 0, "Total Reserved": 9000})
    heap.event(50, 3, 3, **on_cpu | {"Total Allocated": 150})
    heap.event(-9000, 2, 2, **on_cpu | {"Total Allocated": 0})
    heap.end_step()
    (pool,) = report(heap.made.save(tmp_path / "t.json"))["memory"]
    assert [one["bytes"] for one in pool["holders"]] == [100, 50]
    assert [point[1:] for point in pool["curve"]] == [[100, 0], [150, 0]]


def test_skipped_steps_leave_their_blocks_but_not_their_peak(tmp_path):
    heap = Heap()
    heap.allocate(300, 1)
    for size in (9000, 50, 50):
        heap.free(heap.allocate(size, 2))
        heap.end_step()
    (pool,) = report(heap.made.save(tmp_path / "t.json"), "--skip-steps", "1")["memory"]
    assert [pick(one, "source", "bytes") for one in pool["holders"]] == [
        ("train.py:1", 300),
        ("train.py:2", 50),
    ]


def batch(step):
    return MIB * random.Random(step).randrange(1, 9)


GROWING = {
    "a list": (lambda step: [MIB] * step, MIB),
    "one tensor": (lambda step: [MIB * (step + 1)], MIB),
    "from step 18": (lambda step: [MIB] * max(step - 18, 0), MIB),
    "every fourth step": (lambda step: [4 * MIB] * (step // 4), pytest.approx(MIB, rel=0.2)),
    "beside changing batches": (lambda step: [batch(step)] + [MIB] * step, pytest.approx(MIB, rel=0.4)),
}
LEVEL = {
    "warm-up": lambda step: [MIB] * min(step, 3),
    "a cache that is full near the end": lambda step: [MIB] * min(step, 26),
    "a list that is emptied": lambda step: [MIB] * (step % 10),
    "changing batches": lambda step: [batch(step)],
    "a list of losses": lambda step: [512] * step,
}


@pytest.mark.parametrize("case", GROWING)
def test_a_leak(tmp_path, case):
    held, each_step = GROWING[case]
    result = report(run(tmp_path / "t.json", held))
    assert [pick(one, "source", "bytes_per_step") for one in result["memory"][0]["growth"]] == [
        ("train.py:7", each_step)
    ]
    assert pick(by(result["findings"], "kind")["leak"], "source", "saving_us") == ("train.py:7", None)


@pytest.mark.parametrize("case", LEVEL)
def test_no_leak(tmp_path, case):
    assert "leak" not in by(report(run(tmp_path / "t.json", LEVEL[case]))["findings"], "kind")


def test_a_full_cache_that_replaces_unknown_blocks_is_no_leak(tmp_path):
    heap = Heap(unknown=100 * MIB)
    for step in range(20):
        heap.event(-MIB, 10**9 + step, 7)
        heap.allocate(MIB, 7)
        heap.end_step()
    assert report(heap.made.save(tmp_path / "t.json"))["memory"][0]["growth"] == []


def test_a_higher_peak_fails_and_names_its_line(tmp_path):
    before = run(tmp_path / "a" / "t.json", lambda step: [MIB])
    after = run(tmp_path / "b" / "t.json", lambda step: [MIB], line=17, activations=70 * MIB)
    (change,) = [
        one
        for one in exact_json(succeed("diff", "--json", before, after))["changes"]
        if one["kind"] == "peak"
    ]
    assert (change["base"]["count"], change["new"]["count"], change["sources"]) == (
        65 * MIB,
        71 * MIB,
        ["train.py:15"],
    )

    check = ["check", "--baseline", tmp_path / "perf.json", "--counts-only"]
    succeed(*check, "--update", before)
    failed = kerntap(*check, after)
    assert (failed.returncode, failed.stdout.splitlines()[0]) == (1, "Regression at train.py:15, in memory")
    succeed(*check, "--memory-threshold", "10", after)
    succeed(*check, "--ignore", "^memory of GPU", after)

    without = Heap()
    for _ in range(30):
        without.end_step()
    without = without.made.save(tmp_path / "c" / "t.json")
    assert "record with --memory" in refusal(*check, without)
    succeed(*check, "--update", without)
    assert "memory is not judged" in succeed(*check, after)


def test_a_known_leak_passes_on_another_line_and_in_a_longer_run(tmp_path):
    check = ["check", "--baseline", tmp_path / "perf.json", "--counts-only"]
    succeed(*check, "--update", run(tmp_path / "a.json", lambda step: [MIB] * step, steps=10))
    succeed(*check, run(tmp_path / "b.json", lambda step: [MIB] * step, steps=20, line=17))
    failed = kerntap(*check, run(tmp_path / "c.json", lambda step: [2 * MIB] * step, steps=20))
    assert "leak on GPU 0: 1.00 MiB to 2.00 MiB per step, at train.py:7" in failed.stdout


@needs_real_traces
def test_torch_profilers_blocks_get_the_line_and_the_module_around_them():
    path = REAL_TRACES / "bert-flops-h100.json.gz"
    events = [
        one["args"]
        for one in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
        if one["name"] == "[memory]"
    ]
    pool = by(report(path)["memory"], "device")["GPU 0"]
    assert (
        pool["peak_bytes"]
        == max(one["Total Allocated"] for one in events)
        == sum(one["bytes"] for one in pool["holders"])
    )
    logits = next(one for one in pool["modules"] if one["name"])
    assert "BertLMPredictionHead_0.Linear" in logits["name"]
    assert logits["bytes"] == pytest.approx(141 * 30522 * 2 + MIB, abs=512)  # with cuBLASLt's workspace
