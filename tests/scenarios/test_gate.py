"""diff and check, on traces of a small model that is edited in known ways."""

import json
import math
import random
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness import kerntap
from made_traces import HOSTILE, Made, by, own, pick, refusal, succeed


def model(steps=5, shift=0, gemm=100, gemm_name="gemm", noise=None, edit=None, **top):
    """The first step warms up: it allocates, and launches one kernel more."""

    def varied(time):
        return round(time * noise.gauss(1, 0.05), 3) if noise else time

    made = Made(**top)
    for step in range(steps):
        start = step * 10_000
        made.step(step, start, varied(8000))
        if step == 0:
            made.call("cudaMalloc", start + 1, at=f"/ci/{shift}/model.py:{5 + shift}", function="setup")
            made.kernel("fill", start + 5, 1, at=f"/ci/{shift}/model.py:{6 + shift}", function="setup")
        made.copy("Memcpy HtoD (Pinned -> Device)", start + 10, varied(20), 4096, at=f"data.py:{7 + shift}")
        for layer in range(8):
            at = start + 100 + layer * 400
            made.kernel(gemm_name, at, varied(gemm), at=f"/ci/{shift}/model.py:{20 + shift}")
            made.kernel("relu", at + 300, varied(10), at=f"/ci/{shift}/model.py:{21 + shift}")
        made.kernel("loss", start + 4000, varied(50), at=f"/ci/{shift}/model.py:{30 + shift}")
        if edit:
            edit(made, start + 5000)
    return made


def syncs(made, start):
    for turn in range(64):
        made.call("cudaStreamSynchronize", start + 2 * turn, at="/ci/model.py:88")


def extra_launch(made, start):
    made.kernel("relu", start, 10, at="/ci/model.py:77")


def extra_copy(made, start):
    made.copy("Memcpy HtoD (Pinned -> Device)", start, 1, 100, at="data.py:50", function="labels")


def allocation(made, start):
    made.call("cudaMallocAsync", start, at="model.py:60")


def rare_sync(made, start):
    if start // 10_000 == 3:
        made.call("cudaDeviceSynchronize", start, at="log.py:9")


class Gate:
    def __init__(self, folder):
        self.folder = folder
        self.baseline = folder / "baseline.json"

    def update(self, *runs):
        paths = [made.save(self.folder / f"base-{number}" / "t.json") for number, made in enumerate(runs)]
        succeed("check", "--baseline", self.baseline, "--update", *paths)

    def check(self, made, *options):
        return kerntap("check", "--baseline", self.baseline, made.save(self.folder / "new.json"), *options)

    def status(self, made, *options):
        return self.check(made, *options).returncode

    def verdict(self, made, *options):
        return json.loads(self.check(made, "--json", *options).stdout)

    def diff(self, made):
        changes = json.loads(
            succeed("diff", self.folder / "base-0", made.save(self.folder / "new.json"), "--json")
        )
        return {pick(change, "kind", "name", "change"): change for change in changes["changes"]}


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path)
    gate.update(model())
    return gate


@pytest.mark.parametrize("steps", [2, 5, 12])
def test_moved_lines_and_another_number_of_steps_change_nothing(gate, steps):
    moved = model(steps, shift=1)

    assert gate.check(moved).stdout == "kerntap check: passed\n"
    assert gate.diff(moved) == {}


@pytest.mark.parametrize("steps", [5, 8])
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (syncs, "cudaStreamSynchronize: 0 to 64 per step, new at model.py:88"),
        (extra_launch, "relu: 8 to 9 per step, new at model.py:77"),
        (extra_copy, "Memcpy HtoD (Pinned -> Device): 4096 to 4196 bytes per step, new at data.py:50"),
        (allocation, "cudaMallocAsync: 0 to 1 per step, new at model.py:60"),
        (rare_sync, "per step, new at log.py:9"),
    ],
)
def test_a_higher_count_fails_and_names_the_line(gate, edit, message, steps):
    done = gate.check(model(steps, shift=3, edit=edit))

    assert done.returncode == 1
    assert f"{message}\n" in done.stdout.partition("Notes")[0]


def test_diff_shows_each_kind_of_change(gate):
    changes = gate.diff(model(gemm=150, shift=2, edit=syncs))

    assert pick(changes["kernel", "gemm", "slower"], "base", "new", "sources") == (
        {"count": 8, "time_us": 800},
        {"count": 8, "time_us": 1200},
        ["model.py:22"],
    )
    assert ("site", "forward in model.py", "slower") in changes
    assert changes["call", "cudaStreamSynchronize", "added"]["sources"] == ["model.py:88"]
    assert ("kernel", "gemm", "faster") in gate.diff(model(gemm=50))
    assert set(gate.diff(model(gemm_name="other"))) == {
        ("kernel", "gemm", "removed"),
        ("kernel", "other", "added"),
    }


def test_diff_takes_empty_and_stepless_traces(gate):
    assert ("kernel", "gemm", "removed") in gate.diff(Made())
    stepless = model()
    stepless.events = [event for event in stepless.events if event["cat"] != "user_annotation"]
    assert gate.diff(stepless) == {}


def test_a_renamed_kernel_passes_unless_it_is_slower(gate):
    assert gate.status(model(gemm_name="gemm_v2")) == 0
    assert (
        "all GPU work: 950 us to 1.19 ms per step (+25%)"
        in gate.check(model(gemm_name="v2", gemm=130)).stdout
    )


def test_work_that_was_queued_before_the_trace_began_is_not_counted(gate):
    made = model()
    for event in made.events:
        if "correlation" in event["args"]:
            event["args"]["correlation"] += 10
    made.span("kernel", "gemm", 50, 9, pid=0, stream=7, correlation=3)

    assert gate.status(made) == 0


def test_less_work_passes(gate):
    gate.update(model(edit=syncs, gemm=200))

    done = gate.check(model())

    assert done.returncode == 0
    assert "cudaStreamSynchronize: 64 to 0 per step, was at model.py:88" in done.stdout


def test_another_gpu_model_is_judged_on_counts_only(gate):
    done = gate.check(model(gemm=200, gpu="Other GPU"))

    assert done.returncode == 0
    assert "counts only: the baseline is from Test GPU, and this run from Other GPU" in done.stdout
    assert gate.status(model(gpu="Other GPU", edit=extra_launch)) == 1


def test_thresholds_and_filters(gate):
    slower = model(gemm=130)

    assert gate.status(slower) == 1
    for option in (["--threshold", "40%"], ["--counts-only"], ["--ignore", "^gemm"], ["--only", "relu|loss"]):
        assert gate.status(slower, *option) == 0
    assert gate.status(model(edit=extra_launch), "--count-threshold", "15") == 0
    assert gate.status(slower, "--only", "nothing") == 2
    assert gate.status(slower, "--threshold", "lots") == 2
    assert gate.status(slower, "--ignore", "(") == 2


def test_pooled_runs_widen_the_allowance(gate):
    gate.update(*(model(gemm=gemm) for gemm in (85, 100, 115)))

    assert json.loads(gate.baseline.read_text())["runs"] == 3
    assert gate.status(model(gemm=125)) == 0
    assert gate.status(model(gemm=180)) == 1


def test_pooled_gpu_time_is_the_mean_without_outliers(gate):
    gate.update(*(model(gemm=gemm) for gemm in (100, 101, 111, 500)))

    metrics = json.loads(gate.baseline.read_text())["metrics"]
    assert [metric["time_us"] for metric in metrics if metric["name"] == "gemm"] == [8 * 104]


def test_noise_rarely_alarms_and_real_changes_always_do(gate):
    alarms = 0
    for seed in range(100):
        noise = random.Random(seed)
        gate.update(model(noise=noise))
        alarms += gate.status(model(noise=noise)) != 0
        assert "gemm: " in gate.check(model(noise=noise, gemm=120)).stdout.partition("Notes")[0]
        assert gate.status(model(noise=noise, edit=extra_launch)) == 1
    assert alarms <= 1


def few_launches(noise, level=0.05, steps=6, slowdown=1.0):
    """Two main kernels and twenty lesser ones, each once a step."""
    made = Made()
    for step in range(steps):
        made.step(step, step * 100_000, 100_000)
        for number in range(22):
            time = (2000 if number < 2 else 200) * (slowdown if number == 0 else 1)
            made.kernel(
                f"k{number}", step * 100_000 + 4000 * number + 9, round(time * noise.gauss(1, level), 3)
            )
    return made


def test_a_main_kernel_that_runs_a_few_times_is_judged_closely(gate):
    alarms = misses = 0
    for seed in range(1000, 1100):
        noise = random.Random(seed)
        gate.update(few_launches(noise, steps=4))
        alarms += gate.status(few_launches(noise, steps=4))
        misses += (
            "k0: " not in gate.check(few_launches(noise, steps=4, slowdown=1.2)).stdout.partition("Notes")[0]
        )
    assert alarms <= 1
    assert misses <= 4


def test_a_kernel_that_is_steady_by_chance_borrows_the_others_noise(gate):
    made = few_launches(random.Random(1), level=0.15)
    for event in made.events:
        event["dur"] = 2000 if event["name"] == "k0" else event["dur"]

    gate.update(made)

    noise = {
        metric["name"]: metric.get("noise") for metric in json.loads(gate.baseline.read_text())["metrics"]
    }
    assert noise["k0"] == pytest.approx(0.15 / 6**0.5, rel=0.3)


def test_update_warns_of_loosely_timed_kernels_and_pooling_tightens_them(gate, tmp_path):
    noise = random.Random(2)
    paths = [few_launches(noise, steps=1).save(tmp_path / f"{run}" / "t.json") for run in range(12)]
    update = ("check", "--baseline", gate.baseline, "--update")

    assert kerntap(*update, paths[0]).stderr.count("runs too seldom") == 2
    assert "runs too seldom" not in kerntap(*update, *paths).stderr

    noises = [
        metric["noise"]
        for metric in json.loads(gate.baseline.read_text())["metrics"]
        if metric["kind"] == "kernel"
    ]
    assert sorted(noises)[len(noises) // 2] < 0.03  # one run's is 0.054


@pytest.mark.parametrize(("steps", "status"), [(1, 0), (5, 1)])
def test_waiting_for_other_ranks_is_noise_until_steps_show_it_steady(gate, steps, status):
    def waiting(time):
        return model(steps, edit=lambda made, start: made.kernel("ncclKernel_AllReduce", start, time))

    gate.update(waiting(1000))

    assert gate.status(waiting(1500)) == status


def test_an_allowed_rise_in_count_does_not_excuse_a_slowdown(gate):
    def with_more(time):
        made = model(edit=extra_launch)
        for event in made.events:
            event["dur"] = time if event["name"] == "relu" else event["dur"]
        return gate.check(made, "--count-threshold", "20")

    assert with_more(10).returncode == 0
    assert "relu: 80.0 us to 135 us" in with_more(15).stdout.partition("Notes")[0]


def test_the_baseline_remembers_its_steps(gate, tmp_path):
    def batches(**edits):
        made = model(**edits)
        for start in range(0, 50_000, 25_000):
            made.span("user_annotation", "batch", start, 25_000, tid=2)
        return made

    succeed(
        "check",
        "--baseline",
        gate.baseline,
        "--update",
        "--step",
        "batch",
        batches().save(tmp_path / "t.json"),
    )

    assert gate.check(batches()).stdout == "kerntap check: passed\n"
    assert gate.status(batches(edit=extra_launch)) == 1


def test_operators_are_timed_only_if_most_steps_run_them(gate):
    def on_cpu(first, every):
        made = Made()
        for step in range(5):
            made.step(step, step * 20_000, 20_000)
            made.span("cpu_op", "aten::mm", step * 20_000, every)
        made.span("cpu_op", "aten::normal_", 10_000, first)
        return made

    gate.update(on_cpu(1000, 2000))

    assert gate.status(on_cpu(5000, 2000)) == 0
    assert (
        "aten::mm: 2.00 ms to 4.00 ms per step" in gate.check(on_cpu(1000, 4000)).stdout.partition("Notes")[0]
    )


def test_the_largest_rise_comes_first_and_backward_operators_once(gate):
    def on_cpu(clones, products):
        made = Made()
        made.step(0, 0, 10_000)
        for turn in range(clones):
            made.span("cpu_op", "autograd::engine::evaluate_function: CloneBackward0", 10 * turn, 3)
            made.span("cpu_op", "CloneBackward0", 10 * turn + 1, 1)
        for turn in range(products):
            made.span("cpu_op", "aten::mm", 1000 + 100 * turn, 90)
        return made

    gate.update(on_cpu(1, 6))

    lines = gate.check(on_cpu(16, 7)).stdout.splitlines()
    assert [line.partition(" per step")[0] for line in lines[1:4]] == [
        "  CloneBackward0: 1 to 16",
        "  aten::mm: 6 to 7",
        "",
    ]


def host_only():
    made = Made()
    made.step(0, 0, 100)
    made.span("cpu_op", "aten::add", 1, 5)
    return made


@pytest.mark.parametrize(
    ("made", "message"),
    [
        (Made(), "is empty"),
        (model(**own(complete=False, end="killed")), "is incomplete: killed"),
        (model(**own(exit_status=3)), "program that failed"),
        (model(**own(complete=False, dropped=3)), "lost 3 events"),
        (host_only(), "this run has none"),
    ],
)
def test_an_unsound_trace_never_passes(gate, tmp_path, made, message):
    done = gate.check(made, "--junit", tmp_path / "new" / "junit.xml")

    assert done.returncode == 2
    assert message in done.stderr
    assert message in ElementTree.parse(tmp_path / "new" / "junit.xml").find("testcase/error").get("message")


def test_a_failed_update_loses_nothing(gate, tmp_path):
    trace = model().save(tmp_path / "t.json")
    before = gate.baseline.read_bytes(), trace.read_bytes()

    refusal("check", "--baseline", gate.baseline, "--update", Made().save(tmp_path / "empty.json"))
    assert "is not a baseline" in refusal("check", "--baseline", trace, "--update", trace)

    assert (gate.baseline.read_bytes(), trace.read_bytes()) == before


def test_a_baseline_survives_reformatting_and_refuses_damage(gate):
    content = json.loads(gate.baseline.read_text())
    text = json.dumps(content, indent=2, sort_keys=True)
    gate.baseline.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert gate.status(model()) == 0

    for damaged, message in [
        (json.dumps(content | {"kerntap_baseline": 99}), "another version"),
        (text.replace('"noise"', '"nois"'), '"nois" has no meaning'),
        (text.replace('"count": 8', '"count": -8'), "expected a number"),
        (text[:200], "ends in the middle"),
        ("{}", "not a baseline"),
    ]:
        gate.baseline.write_text(damaged)
        assert message in gate.check(model()).stderr


def test_the_verdict_is_valid_junit_markdown_and_json_for_any_name(gate, tmp_path):
    made = model(edit=lambda made, start: made.kernel(HOSTILE, start, 1, at="model.py:9"))

    done = gate.check(made, "--junit", tmp_path / "j.xml", "--markdown", tmp_path / "m.md", "--json")

    assert done.returncode == 1
    assert json.loads(done.stdout)["checks"][0]["failures"] == [
        f"{HOSTILE}: 0 to 1 per step, new at model.py:9"
    ]
    suite = ElementTree.parse(tmp_path / "j.xml").getroot()
    assert (suite.get("failures"), len(suite.findall("testcase/failure"))) == ("2", 2)
    assert suite.find("testcase[@name='kernels']/failure").get("message").startswith(HOSTILE[:20])
    (line,) = [line for line in (tmp_path / "m.md").read_text().splitlines() if "onerror" in line]
    assert line.startswith("- `` </script>")
    assert line.endswith("model.py:9 ``")


def test_markdown_keeps_what_others_wrote_and_replaces_only_an_earlier_verdict(gate, tmp_path):
    summary, own_file = tmp_path / "summary", tmp_path / "verdict.md"
    summary.write_text("42 tests passed")
    for path in (summary, own_file, own_file):
        gate.check(model(), "--markdown", path)

    assert summary.read_text() == "42 tests passed\n## kerntap check: passed\n"
    assert own_file.read_text() == "## kerntap check: passed\n"

    arguments = ("--baseline", gate.baseline, tmp_path / "new.json", "--markdown", own_file)
    kerntap("check", *arguments, env={"GITHUB_STEP_SUMMARY": str(own_file)})
    assert own_file.read_text().count("## kerntap check: passed\n") == 2


def test_a_baseline_of_the_first_version_still_judges(gate):
    gate.baseline = Path(__file__).parents[1] / "fixtures" / "baseline-v1.json"

    assert gate.check(model()).stdout == "kerntap check: passed\n"
    assert "relu: 8 to 9 per step, new at model.py:77" in gate.check(model(edit=extra_launch)).stdout
    assert gate.verdict(model(gemm=120))["regressions"][0]["source"] == "model.py:20"


def test_one_changed_line_is_one_regression_and_the_largest_comes_first(gate):
    def edit(made, start):
        syncs(made, start)
        made.copy("Memcpy DtoH (Device -> Pageable)", start + 200, 1, 4, at="model.py:88")
        for number in range(20):
            made.kernel(f"new{number}", start + 300 + 50 * number, 40, at="model.py:90")

    regressions = gate.verdict(model(edit=edit))["regressions"]

    assert [pick(one, "source", "checks") for one in regressions] == [
        ("model.py:90", ["launches", "kernels", "GPU time"]),
        ("model.py:88", ["syncs", "copies", "bytes copied"]),
    ]
    assert len(regressions[0]["failures"]) == 22
    text = gate.check(model(edit=edit)).stdout
    assert text.startswith("Regression at model.py:90, in launches, kernels, GPU time\n")
    assert text.endswith("FAILED with 2 regressions\n")


def many_kernels(factor=lambda kernel, step, launch: 1, steps=4):
    """Twenty kernels, the first the longest, each three times a step and on a line of its own."""
    made = Made()
    for step in range(steps):
        made.step(step, step * 10**6, 10**6)
        for kernel in range(20):
            for launch in range(3):
                time = round(2000 / (kernel + 1) * factor(kernel, step, launch), 3)
                start = step * 10**6 + 10_000 * (3 * kernel + launch) + 9
                made.kernel(f"k{kernel}", start, time, at=f"model.py:{kernel + 1}")
    return made


def blamed(verdict):
    return [regression["source"] for regression in verdict["regressions"]]


def test_a_slowdown_of_everything_looks_like_the_machine_and_is_never_silent(gate, tmp_path):
    gate.update(many_kernels())
    slower = many_kernels(lambda *_: 1.4)

    done = gate.check(slower, "--junit", tmp_path / "j.xml")

    assert done.returncode == 0
    assert "moved together, by +40%: that looks like a slower machine" in done.stdout
    assert "--overall-threshold" in done.stdout
    assert done.stdout.endswith("passed, but everything is slower, as on a slower machine\n")
    assert "+40%" in ElementTree.parse(tmp_path / "j.xml").findtext("testcase/system-out")
    assert gate.verdict(slower)["slower_all_over"]
    assert gate.status(slower, "--only", "^k0$") == 0
    assert gate.status(slower, "--overall-threshold", "50") == 0
    assert blamed(gate.verdict(slower, "--overall-threshold", "30")) == [None]
    assert gate.status(many_kernels(lambda *_: 4)) == 1
    assert len([key for key in gate.diff(slower) if key[0] == "kernel"]) == 20
    assert "slower machine" in kerntap("diff", tmp_path / "base-0", tmp_path / "new.json").stderr


def test_a_kernel_that_slowed_more_than_the_machine_fails(gate):
    gate.update(many_kernels())

    assert blamed(gate.verdict(many_kernels(lambda kernel, *_: 1.8 if kernel == 2 else 1.4))) == [
        "model.py:3"
    ]


@pytest.mark.parametrize("slowed", [2, 10, 15])
def test_slowdowns_of_many_kernels_do_not_hide_each_other(gate, slowed):
    gate.update(many_kernels())

    verdict = gate.verdict(many_kernels(lambda kernel, *_: 1.3 + kernel / 100 if kernel < slowed else 1))

    assert blamed(verdict) == [f"model.py:{kernel + 1}" for kernel in range(slowed)]
    assert slowed == 2 or "looks like the program" in verdict["notes"][0]


def test_kernels_that_grew_faster_do_not_make_the_others_fail(gate):
    gate.update(many_kernels())

    assert gate.status(many_kernels(lambda kernel, *_: 0.5 if kernel else 1)) == 0


def test_noise_that_no_step_shows_is_found_in_the_other_kernels_and_counts_are_still_judged(gate):
    def noisy(seed, slowdown=1):
        noise = random.Random(seed)
        factors = [math.exp(noise.gauss(0, 0.2)) for _ in range(20)]
        return many_kernels(lambda kernel, *_: factors[kernel] * (1 if kernel else slowdown))

    gate.update(noisy(0))

    for seed in range(1, 11):
        verdict = gate.verdict(noisy(seed))
        assert pick(verdict, "passed", "too_noisy") == (True, True)
        assert "too noisy to judge: k0 could slow by" in by(verdict["checks"])["GPU time"]["skipped"]
    assert blamed(gate.verdict(noisy(1, slowdown=10))) == ["model.py:1"]
    more = noisy(1)
    extra_launch(more, 5)
    assert blamed(gate.verdict(more)) == ["model.py:77"]


def test_one_long_launch_in_a_single_step_is_a_hiccup(gate):
    noise = random.Random(3)

    def one_step(*slowdowns):
        return many_kernels(
            lambda kernel, _, launch: noise.gauss(1, 0.04) * (1 if kernel else slowdowns[launch]), steps=1
        )

    gate.update(one_step(1, 1, 1))

    assert gate.status(one_step(1.9, 1, 1)) == 0
    assert gate.status(one_step(1.3, 1.3, 1.3)) == 1
    assert gate.status(one_step(10, 1, 1)) == 1


def test_pooled_runs_at_different_paces_do_not_loosen_each_kernel(gate):
    gate.update(*(many_kernels(lambda *_, pace=pace: pace) for pace in (0.8, 1, 1.2)))

    assert blamed(gate.verdict(many_kernels(lambda kernel, *_: 1 if kernel else 1.15))) == ["model.py:1"]


def host_steps(pace=1, stall=0, pause=0):
    """Ten short operators and a long one. Stalls hit each short one now and then, the long one always."""
    made = Made()
    for step in range(10):
        now = start = step * 10**6
        for number in range(11):
            time = 100 + 1000 * stall * (number == step) if number < 10 else 10_000 * (1 + stall)
            made.span("cpu_op", f"aten::op{number}", now + 1, time * pace)
            now += time * pace + 1
        made.step(step, start, now - start + pause + 1)
    return made


def test_a_busy_or_slow_host_is_told_from_a_slower_program(gate):
    gate.update(host_steps())

    assert pick(gate.verdict(host_steps(stall=1)), "passed", "too_noisy") == (True, True)
    assert pick(gate.verdict(host_steps(pace=2)), "passed", "slower_all_over") == (True, True)
    assert gate.status(host_steps(pace=2), "--overall-threshold", "50") == 1
    assert (
        "whole step: 11.0 ms to 21.0 ms" in gate.check(host_steps(pause=10_000)).stdout.partition("Notes")[0]
    )
    assert gate.status(host_steps(stall=1, pause=100_000)) == 1
