"""How check tells a slower program from noise and from a slower machine."""

import json
import math
import random
from xml.etree import ElementTree

import pytest
from gated_model import extra_launch, model
from harness import kerntap
from made_traces import Made, by, pick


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
