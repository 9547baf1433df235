"""Who caused a hang: from made dumps of each kind, and live, on two gloo ranks."""

import signal
import socket
import subprocess

import pytest
from harness import KERNTAP, PROGRAMS, environment
from made_traces import Made, own, pick, report, succeed
from pytorch import PYTHON
from test_critical_path import sample

END = 20_000_000


class Dump(Made):
    def __init__(self, rank, world=3, end="stall", **more):
        top = own(pid=100 + rank, end=end, **more) | {"distributedInfo": {"rank": rank, "world_size": world}}
        super().__init__(pid=100 + rank, host_name=f"node{rank}", **top)
        self.rank, self.world = rank, world
        self.span("cpu_op", "aten::mm", 0, 10, tid=self.pid, source="train.py:3")

    def collective(self, name, sequence, group, elements, size):
        details = {"Collective name": name, "Seq": sequence, "Process Group Name": group}
        return details | {"In msg nelems": elements, "dtype": "Float", "Group size": size or self.world}

    def waits(
        self, name="all_reduce", sequence=7, group="0", elements=8, size=None, at="train.py:9", since=100
    ):
        details = self.collective(name, sequence, group, elements, size)
        self.span(
            "user_annotation",
            f"gloo:{name}",
            since,
            END - since,
            tid=2,
            unfinished=True,
            source=at,
            **details,
        )
        return self

    def launches(self, ts, at, is_collective, group="0"):
        self.top["kerntap"]["unfinished_launches"] = 1
        if is_collective:
            details = self.collective("allreduce", 7, group, 8, None)
            self.span("cpu_op", "record_param_comms", ts, 10, tid=self.pid, source=at, **details)
        self.call("cudaLaunchKernel", ts + 1, at=at, tid=self.pid)
        return self.sits("train.py:20", since=1000)

    def sits(self, at="data.py:12", since=10):
        sample(self, since, END - since, "blocked", at, "load", tid=self.pid)
        return self


CASES = {
    "a rank in plain Python": (
        lambda: [Dump(0).waits(), Dump(1).sits(), Dump(2).waits()],
        (1, "data.py:12"),
        "rank 1 never reached all_reduce 7; it is blocked at data.py:12",
    ),
    "another collective": (
        lambda: [Dump(0).waits("barrier"), Dump(1).waits("barrier"), Dump(2).waits(at="log.py:2")],
        (2, "log.py:2"),
        "rank 2 calls all_reduce 7 at log.py:2, but rank 0, rank 1 call barrier 7",
    ),
    "another size": (
        lambda: [Dump(0).waits(elements=9, at="odd.py:1"), Dump(1).waits(), Dump(2).waits()],
        (0, "odd.py:1"),
        "with 9 Float elements",
    ),
    "a missing rank": (lambda: [Dump(0).waits(), Dump(2).waits()], (1, None), "rank 1 has no trace"),
    "a dead rank": (
        lambda: [Dump(0).waits(), Dump(1).waits(), Dump(2, end="killed", signal=9)],
        (2, "train.py:3"),
        "rank 2 never reached all_reduce 7; it was ended by signal 9",
    ),
    "a group that waits for another": (
        lambda: [Dump(0).waits(since=50), Dump(1).waits(group="5", size=2), Dump(2).sits()],
        (2, "data.py:12"),
        "rank 2 never reached all_reduce 7",
    ),
    "two groups that wait for each other": (
        lambda: [Dump(0, 2).waits(group="1", since=50), Dump(1, 2).waits(group="2", at="b.py:1")],
        (0, "train.py:9"),
        "the two groups wait for each other",
    ),
    "a kernel that never ends": (
        lambda: [
            Dump(0, 2).launches(100, "train.py:9", True),
            Dump(1, 2).launches(50, "spin.py:4", False),
        ],
        (1, "spin.py:4"),
        "rank 1 never reached allreduce 7; the kernel that it launched at spin.py:4 never ended",
    ),
    "groups queued in opposite orders": (
        lambda: [
            Dump(0, 2).launches(50, "a.py:1", True, "1").launches(200, "a.py:2", True, "2"),
            Dump(1, 2).launches(100, "b.py:1", True, "2").launches(200, "b.py:2", True, "1"),
        ],
        (0, "a.py:1"),
        "the two groups wait for each other",
    ),
    "a rank that has gone on": (
        lambda: [Dump(0).waits("reduce"), Dump(1).waits(sequence=8), Dump(2).sits()],
        (2, "data.py:12"),
        "rank 2 never reached reduce 7",
    ),
    "two receives": (
        lambda: [Dump(0, 2).waits("recv"), Dump(1, 2).waits("recv", at="b.py:1")],
        (None, "train.py:9"),
        "rank 1 waits in recv at b.py:1",
    ),
    "the network": (
        lambda: [Dump(rank).waits() for rank in range(3)],
        (None, "train.py:9"),
        "every rank has reached",
    ),
    "no collective": (lambda: [Dump(0, 1).sits()], (0, "data.py:12"), "rank 0 has stalled; it is blocked"),
}


def findings_of(dumps, folder):
    for dump in dumps:
        dump.save(folder / f"node{dump.rank}" / "cycle-0001" / "dump.json")
    return report(folder)["findings"]


@pytest.mark.parametrize("case", CASES)
def test_the_verdict_names_the_culprit(case, out):
    dumps, culprit, words = CASES[case]

    hang = findings_of(dumps(), out)[0]

    assert pick(hang, "kind", "rank", "source") == ("hang", *culprit)
    assert words in hang["message"]


def test_a_dump_in_the_middle_of_a_collective_is_no_hang(out):
    dumps = [Dump(0, 2, end="dump").waits(since=END - 1000), Dump(1, 2, end="dump").sits(since=END - 1000)]

    assert "hang" not in [finding["kind"] for finding in findings_of(dumps, out)]


def test_a_live_job_gets_the_same_verdict_as_its_report(out):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    script = PROGRAMS / "torch_hang.py"
    line = 1 + next(i for i, text in enumerate(script.read_text().splitlines()) if "Queue()" in text)
    command = [KERNTAP, "-o", out, "--keep-last", "2s", "--dump-on-stall", "4s", PYTHON, script, str(port)]
    env = environment({"GLOO_SOCKET_IFNAME": "lo"})
    expected = f"; it is blocked at torch_hang.py:{line}"

    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as job:
        try:
            live = next(text for text in job.stderr if "never reached all_reduce" in text)
        finally:
            job.send_signal(signal.SIGTERM)
            job.communicate()

    assert "rank 1 never reached all_reduce" in live and expected in live
    assert pick(report(out)["findings"][0], "kind", "rank") == ("hang", 1)
    assert expected in " ".join(succeed("report", out).split())
