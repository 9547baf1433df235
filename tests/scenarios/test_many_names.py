"""Ranges with more names than a table should hold."""

import random
import uuid

from harness import kerntap
from made_traces import Made, by, exact_json, own, report, succeed


def saved(path, spans):
    made = Made()
    for place, name in spans:
        made.span("user_annotation", name, 100 * place, 50 if name == "forward" else 1 + place % 7)
    return made.save(path)


def folded_times(path):
    return {
        name: int(ns)
        for name, ns in (row.rsplit(" ", 1) for row in succeed("report", path, "--folded").splitlines())
    }


def test_names_that_differ_by_an_id_fold_in_any_order(tmp_path):
    chance = random.Random(1)
    names = [f"request {number}" for number in range(3000)] + [f"layer{number}" for number in range(24)]
    names += [
        f"job {uuid.UUID(int=chance.getrandbits(128))} at {chance.getrandbits(40):#x}" for _ in range(3000)
    ]
    spans = list(enumerate(names))
    first = saved(tmp_path / "a.json", spans)
    times = folded_times(first)
    assert set(times) == {"request #", "job #-#-#-#-# at #", *names[3000:3024]}
    assert sum(times.values()) == sum(1000 * (1 + place % 7) for place, _ in spans)
    chance.shuffle(spans)
    assert folded_times(saved(tmp_path / "b.json", spans)) == times

    assert "differ only by a number" in kerntap("report", first).stderr
    assert set(by(report(first)["ranges"])) == set(names)
    succeed("check", "--baseline", tmp_path / "perf.json", "--update", first)
    assert by(exact_json((tmp_path / "perf.json").read_text())["metrics"])["request #"]["count"] == 3000


def test_an_ordinary_trace_keeps_its_names(tmp_path):
    assert len(folded_times(saved(tmp_path / "t.json", [(n, f"request {n}") for n in range(4000)]))) == 4000


def test_many_files_share_the_limit(tmp_path):
    for number in range(100):
        made = Made(**own(cycle=number + 1))
        for place in range(1200 if number < 2 else 1):
            made.span("user_annotation", f"request {number}-{place}", 10**6 * number + 10 * place, 1)
        made.save(tmp_path / f"{number}.json")
    times = folded_times(tmp_path)
    assert (len(times), times["request #-#"]) == (99, 2400 * 1000)


def test_of_names_with_no_pattern_the_longest_stay(tmp_path):
    chance = random.Random(1)
    spans = list(enumerate(["".join(chance.choices("ghijklmnop", k=12)) for _ in range(6000)] + ["forward"]))
    times = folded_times(saved(tmp_path / "a.json", spans))
    assert (len(times), times["forward"], "(other ranges)" in times) == (5001, 50_000, True)
    assert folded_times(saved(tmp_path / "b.json", reversed(spans))) == times
