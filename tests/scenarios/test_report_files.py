"""Files with Kineto's defects are read, bad files are named, and files that repeat others count once."""

import json

import pytest
from made_traces import Made, own, pick, refusal, report, succeed

EPOCH_US = 1_700_000_000_000_000


def one_kernel(start=10, **top):
    made = Made(**top)
    made.kernel("k", start, 100)["args"]["note"] = "HERE"
    return made


@pytest.mark.parametrize(
    "defect", ["inf", "-inf", "nan", "-nan", "", r'"C:\users\tom\new"', r'[1, inf, "inf"]']
)
@pytest.mark.parametrize("padding", [0, 8000, 200_000])
def test_kinetos_defects_are_read(tmp_path, defect, padding):
    path = tmp_path / "t.json"
    text = one_kernel(traceName="NAME").text().replace('"NAME"', r'"D:\logs\run.json"')
    path.write_text(text.replace('"HERE"', " " * padding + defect))

    assert pick(report(path)["kernels"][0], "count", "total_us") == (1, 100)


def test_a_windows_path_keeps_every_backslash(tmp_path):
    made = one_kernel()
    made.span("python_function", "NAME", 0, 50)
    path = tmp_path / "t.json"
    path.write_text(made.text().replace("NAME", r"C:\temp\Users\train.py(12): step"))

    assert report(path)["lines"][0]["source"] == r"C:\temp\Users\train.py:12"


def test_the_form_from_before_kineto_is_read(tmp_path):
    path = tmp_path / "t.json"
    call = {"name": "aten::mul", "ph": "X", "dur": 6, "tid": 1, "pid": "CPU functions", "args": {}}
    path.write_text(json.dumps([call | {"ts": 10 * turn} for turn in range(5)]))

    assert pick(report(path)["ops"][0], "count", "total_us") == (5, 30)


def test_a_bad_file_in_a_folder_is_named_and_skipped_and_the_gate_refuses(out, tmp_path):
    one_kernel().save(out / "good.json")
    succeed("check", "--baseline", tmp_path / "baseline", "--update", out)
    (out / "cut.json").write_text(one_kernel().text()[:200])

    result = report(out)

    assert result["kernels"][0]["count"] == 1
    assert [warning.split(":")[0] for warning in result["warnings"]] == [f"skipped {out / 'cut.json'}"]
    assert "cut.json" in refusal("check", "--baseline", tmp_path / "baseline", out)
    (out / "good.json").unlink()
    assert "cut.json" in refusal("report", out)


@pytest.mark.parametrize(
    ("start", "name"),
    [
        (10, "t.pt.trace_with_counters.json"),
        (10, "overlaid_critical_path_t.pt.trace.json.gz"),
        (EPOCH_US, "backup/any name.json"),
    ],
)
def test_a_copy_under_another_name_counts_once(out, start, name):
    made = one_kernel(start)
    made.save(out / "t.pt.trace.json")
    made.events.reverse()
    made.save(out / name)

    for paths in ([out], list(out.iterdir())):
        result = report(*paths)
        assert result["kernels"][0]["count"] == 1
        assert "taken for a copy" in result["warnings"][0]


def test_a_merged_file_beside_its_ranks_counts_once(out):
    merged = Made()
    for rank in range(2):
        made = one_kernel(EPOCH_US + rank, distributedInfo={"rank": rank, "world_size": 2})
        made.save(out / f"1-TP-{rank}.json")
        merged.events += [event | {"pid": f"[TP0{rank}] {event['pid']}"} for event in made.events]
    merged.save(out / "merged-1.json")

    assert report(out)["kernels"][0]["count"] == 2


def test_overlapping_dumps_count_each_event_once(out):
    def dump(cycle, begin, end):
        made = Made(**own(cycle=cycle, pid=100))
        made.span("user_annotation", "train", begin, end - begin, unfinished=True)
        for start in range(begin, end, 50):
            made.kernel("k", start + 10, 5)
            if start % 100 == 50:
                made.own_step(1 + start // 100, start - 50, 100)
        return made.save(out / f"cycle-{cycle:04}" / "h-100.pt.trace.json.gz")

    paths = [dump(1, 0, 450), dump(2, 200, 700), dump(3, 300, 1000)]

    for result in (report(out), report(*reversed(paths))):
        steps = [pick(step, "step", "kernels") for trace in result["traces"] for step in trace["steps"]]
        assert steps == [(number, 2) for number in range(1, 11)]
        assert result["kernels"][0]["count"] == 20
        assert [pick(row, "count", "total_us") for row in result["ranges"] if row["name"] == "train"] == [
            (1, 1000)
        ]
