"""Each rank runs its own kerntap, under the launcher that its user already has, and all share one folder."""

import json
import subprocess

import pytest
from harness import BUILD, KERNTAP, environment, execute, kerntap, traces_in
from puppetry import PUPPET, perform

SAXPY = BUILD / "examples" / "saxpy"
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--host", "localhost:2", "-n", "2"]


def slurm(rank, size):
    return {"SLURM_JOB_ID": 812, "SLURM_STEP_ID": 0, "SLURM_PROCID": rank, "SLURM_NTASKS": size}


def assert_one_job(folder, size):
    cycles = sorted(folder.glob("cycle-*"))
    assert [cycle.name for cycle in cycles] == ["cycle-0001", "cycle-0002"]
    for cycle in cycles:
        traces = traces_in(cycle, "*.json.gz")
        places = sorted(
            (t.json["distributedInfo"]["rank"], t.json["distributedInfo"]["world_size"]) for t in traces
        )
        assert places == [(rank, size) for rank in range(size)]
        for trace in traces:
            assert trace.path.name.endswith(f"-rank{trace.json['distributedInfo']['rank']}.pt.trace.json.gz")
            assert trace.info["complete"]
            assert len(trace.of("kernel")) == 20
    assert len({trace.json["baseTimeNanoseconds"] for trace in traces_in(folder)}) == 1


def test_open_mpi(tmp_path):
    done = execute(*MPIRUN, KERNTAP, SAXPY, gpu=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    [folder] = tmp_path.iterdir()
    assert_one_job(folder, 2)

    from hta.trace_analysis import TraceAnalysis

    breakdown = TraceAnalysis(trace_dir=str(folder / "cycle-0001")).get_temporal_breakdown(visualize=False)
    assert sorted(breakdown["rank"]) == [0, 1]


def test_kerntap_outside_mpirun(out):
    done = kerntap("-o", out, *MPIRUN, SAXPY, gpu=True)
    assert done.returncode == 0, done.stderr
    assert_one_job(out, 2)


def test_srun_ranks_at_once(out):
    command = [KERNTAP, "-q", "-o", out, SAXPY]
    ranks = [subprocess.Popen(command, env=environment(slurm(rank, 6), gpu=True)) for rank in range(6)]
    assert [rank.wait() for rank in ranks] == [0] * 6
    assert_one_job(out, 6)


@pytest.mark.parametrize(
    "step", [{}, {"SLURM_STEP_ID": 4294967290, "SLURM_STEP_NUM_TASKS": 1}], ids=["sbatch", "salloc"]
)
def test_the_shell_of_a_slurm_job_is_not_one_of_its_ranks(step, tmp_path):
    shell = {"SLURM_JOB_ID": 812, "SLURM_PROCID": 0, "SLURM_NTASKS": 4} | step
    for _ in range(2):
        assert kerntap(SAXPY, env=shell, gpu=True, cwd=tmp_path).returncode == 0
    first, _ = tmp_path.iterdir()
    assert "no trace for" not in kerntap("report", first).stderr


def test_traces_of_ranks_out_of_reach_are_pointed_out(out):
    elsewhere = kerntap("-o", out, "env", "KERNTAP_SESSION=1-another-host", SAXPY, gpu=True)
    assert len(traces_in(out)) == 2
    assert f"{out} does hold traces" in elsewhere.stderr
    assert "does hold" not in kerntap("-o", out.with_name("empty"), "true").stderr


def test_a_late_rank_joins_the_same_folder_and_clock(tmp_path):
    assert kerntap(SAXPY, env=slurm(0, 2), gpu=True, cwd=tmp_path).returncode == 0
    [folder] = tmp_path.iterdir()
    report = json.loads(kerntap("report", folder, "--json").stdout)
    assert report["ranks"]["missing"] == [1]

    assert (
        execute(
            "sh", "-c", 'sleep 1.1; "$@"', "-", KERNTAP, SAXPY, env=slurm(1, 2), gpu=True, cwd=tmp_path
        ).returncode
        == 0
    )
    assert list(tmp_path.iterdir()) == [folder]
    assert_one_job(folder, 2)
    starts = {
        t.json["distributedInfo"]["rank"]: t.of("kernel")[0]["ts"]
        for t in traces_in(folder, "cycle-0001/*.gz")
    }
    assert 1.1e6 < starts[1] - starts[0] < 600e6


@pytest.mark.parametrize("chosen", [[], ["-o", "chosen"]], ids=["default", "chosen"])
def test_two_runs_in_one_step_stay_apart(tmp_path, chosen):
    for rank in (0, 1):
        commands = [["true"]] * (rank == 0) + [[SAXPY], [SAXPY]]
        for command in commands:
            assert (
                kerntap("-q", *chosen, *command, env=slurm(rank, 2), gpu=True, cwd=tmp_path).returncode == 0
            )
    runs = {}
    for trace in traces_in(tmp_path, "*/cycle-0001/*.gz"):
        runs.setdefault((trace.path.parts[-3], trace.info["run"]), []).append(
            trace.json["distributedInfo"]["rank"]
        )
    folders = ["chosen"] * 2 if chosen else ["kerntap-saxpy-812.0", "kerntap-saxpy-812.0-2"]
    assert {run: sorted(ranks) for run, ranks in runs.items()} == {
        (folders[0], "812.0"): [0, 1],
        (folders[1], "812.0-2"): [0, 1],
    }


@pytest.mark.parametrize("nodes", [1, 2])
def test_torchruns_ranks_under_srun_are_no_workers(out, nodes):
    def rank(number):
        place = f"TORCHELASTIC_RUN_ID=none RANK={number} WORLD_SIZE=2"
        return f"system='{place} {PUPPET} range=rank fork [ range=loader ] wait'"

    perform(out, f"range=agent {rank(0)} {rank(1)}", env=slurm(0, nodes))

    def places(pattern):
        found = traces_in(out, pattern)
        return sorted(
            (*t.counts("user_annotation"), t.json.get("distributedInfo", {}).get("rank")) for t in found
        )

    assert places("cycle-0001/*.gz") == [("agent", None), ("rank", 0), ("rank", 1)]
    assert places("cycle-0001/workers/*.gz") == [("loader", 0), ("loader", 1)]
