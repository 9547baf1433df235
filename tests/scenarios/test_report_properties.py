"""On generated jobs: parts add up to wholes, and no figure depends on how the events are stored."""

import json
import random
from collections import Counter

import pytest
from made_traces import Made, own, report, succeed

RANKS = 3
TABLES = ("kernels", "copies", "calls", "ops", "ranges", "lines", "outside", "step_time", "ranks", "path")
WORK = ("kernel", "gpu_memcpy")


class Rank(Made):
    """Steps of nested operators, ranges that cross everything, and a backward pass on its own thread."""

    def __init__(self, seed, rank):
        super().__init__(pid=500 + rank, distributedInfo={"rank": rank, "world_size": RANKS}, **own())
        self.rng = random.Random(seed * 10 + rank)
        self.rank = rank
        self.now = 1000
        self.free = Counter()
        for number in range(1, 4):
            start = self.now
            self.operator(3, **{"Sequence number": number, "Fwd thread id": 0})
            for _ in range(self.rng.randint(0, 4)):
                self.operator(3)
            before = self.tick()
            self.operator(2, "autograd::engine::evaluate_function: F", 2)
            self.span("user_annotation", "backward", before, self.tick() - before)
            self.launch("ncclKernel_AllReduce", 1, stream=9)
            self.step(number, start, self.tick() - start)
        for index in range(4):  # at odd times, so that no start is tied
            start = self.rng.randrange(1001, self.now, 2)
            self.span("user_annotation", f"request {index}", start, self.rng.randrange(2, 600, 2))

    def tick(self):
        self.now += self.rng.randrange(2, 20, 2)
        return self.now

    def launch(self, name, tid, stream):
        at = self.rng.choice([None, "a.py:1", "a.py:2", "b.py:7"])
        start = self.tick()
        is_copy = name.startswith("Memcpy")
        call = self.call(
            "cudaMemcpyAsync" if is_copy else "cudaLaunchKernel", start, self.tick() - start, at, tid=tid
        )
        begin = max(self.free[stream], self.now) + self.rng.randint(0, 9)
        self.free[stream] = begin + self.rng.randint(1, 90)
        work = self.work(
            call, WORK[is_copy], name, begin, self.free[stream] - begin, stream, device=self.rank
        )
        work["pid"] = self.rank

    def operator(self, depth, name=None, tid=1, **args):
        start = self.tick()
        for _ in range(self.rng.randint(1, 3)):
            if depth and self.rng.random() < 0.4:
                self.operator(depth - 1, tid=tid)
            else:
                self.launch(self.rng.choice(["gemm", "relu", "Memcpy DtoD"]), tid, self.rng.randint(7, 8))
        self.span(
            "cpu_op", name or f"op {self.rng.randint(1, 4)}", start, self.tick() - start, tid=tid, **args
        )

    def of(self, *categories):
        return [event for event in self.events if event.get("cat") in categories]


@pytest.fixture(params=range(8))
def job(request):
    return [Rank(request.param, rank) for rank in range(RANKS)]


def apart(job, folder):
    for made in job:
        made.save(folder / f"rank-{made.rank}.json")
    return folder


def figures(path):
    result = report(path)
    steps = [{"rank": trace["rank"]} | step for trace in result["traces"] for step in trace["steps"]]
    devices = [device for trace in result["traces"] for device in trace["gpu"]["devices"]]
    return {key: result[key] for key in (*TABLES, "findings")} | {"steps": steps, "devices": devices}


def moments(events):
    return {time for event in events for time in range(event["ts"], event["ts"] + event["dur"])}


def test_parts_add_up_to_wholes(job, tmp_path):
    made = job[0]
    result = report(made.save(tmp_path / "t.json"))
    (trace,) = result["traces"]
    gpu_time = sum(work["dur"] for work in made.of(*WORK))

    def total(key, *tables):
        return sum(row[key] for table in tables for row in table)

    assert total("total_us", result["kernels"], result["copies"]) == gpu_time
    assert total("gpu_us", result["lines"]) == gpu_time
    assert total("us", result["path"]["parts"]) == total("duration_us", trace["steps"])
    in_time = (trace["steps"], [trace["start_up"], trace["outside_steps"]])
    assert total("gpu_us", *in_time) == gpu_time
    assert total("duration_us", *in_time) == trace["wall_us"]
    gpu = trace["gpu"]
    assert gpu["busy_us"] == len(moments(made.of(*WORK)))
    parts = ("compute_us", "exposed_communication_us", "exposed_copy_us", "idle_us")
    assert sum(gpu[part] for part in parts) == gpu["span_us"]
    host = made.of("cpu_op", "user_annotation", "cuda_runtime")
    threads = sum(len(moments(event for event in host if event["tid"] == tid)) for tid in (1, 2))
    assert total("self_us", result["ops"], result["ranges"]) + total("total_us", result["calls"]) == threads
    folded = succeed("report", tmp_path / "t.json", "--folded").splitlines()
    assert sum(int(line.rsplit(" ", 1)[1]) for line in folded) == 1000 * gpu_time


def test_a_range_holds_the_work_of_the_launches_in_it(job, tmp_path):
    made = job[0]
    work = {event["args"]["correlation"]: event["dur"] for event in made.of(*WORK)}
    passes = [event for event in made.of("cpu_op") if event["name"].startswith("autograd")]

    def caused_at(call):
        """Autograd's work is caused as its node begins."""
        return (
            call["ts"] if call["tid"] == 1 else max(node["ts"] for node in passes if node["ts"] < call["ts"])
        )

    expected = Counter()
    for span in made.of("user_annotation"):
        expected[span["name"]] += sum(
            work[call["args"]["correlation"]]
            for call in made.of("cuda_runtime")
            if span["ts"] <= caused_at(call) < span["ts"] + span["dur"]
        )

    assert {row["name"]: row["gpu_us"] for row in report(made.save(tmp_path / "t.json"))["ranges"]} == dict(
        expected
    )


def test_no_figure_changes_when_events_are_reordered_or_moved_to_side_rows(job, tmp_path):
    expected = figures(apart(job, tmp_path))

    for made in job:
        made.rng.shuffle(made.events)
    assert figures(apart(job, tmp_path)) == expected

    for made in job:
        for event in made.of("cpu_op", "user_annotation", "cuda_runtime", *WORK):
            if made.rng.random() < 0.3:
                made.to_side_row(event)
    assert figures(apart(job, tmp_path)) == expected


@pytest.mark.parametrize("form", ["json", "perfetto"])
def test_no_figure_changes_when_traces_are_converted(job, tmp_path, form):
    succeed("convert", apart(job, tmp_path / "in"), "--format", form, "-o", tmp_path / "out")

    assert figures(tmp_path / "out") == figures(tmp_path / "in")


@pytest.mark.parametrize("labelled", [True, False])
def test_no_figure_changes_when_ranks_are_merged(job, tmp_path, labelled):
    expected = figures(apart(job, tmp_path / "apart"))
    events = [
        event | ({"pid": f"[TP{made.rank:02}] {event['pid']}"} if labelled else {})
        for made in job
        for event in made.events
    ]
    job[0].rng.shuffle(events)
    frames = {key: frame for made in job for key, frame in made.frames.items()}
    (tmp_path / "merged.json").write_text(
        json.dumps(job[0].top | {"traceEvents": events, "stackFrames": frames})
    )

    assert figures(tmp_path / "merged.json") == expected
