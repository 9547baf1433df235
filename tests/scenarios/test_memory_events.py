"""--memory on the simulated GPU. The cases are the hardware check's."""

import sys

import pytest
from simulated import memory_cases, simulated_rig


@pytest.mark.parametrize("runtime", ["shared", "static", "sim-12"])
def test_cuda_allocations(tmp_path, runtime):
    memory_cases.cuda_allocations(simulated_rig(tmp_path, runtime))


def test_a_reset_releases_every_block_of_its_device(tmp_path):
    trace = simulated_rig(tmp_path).workload("reset_with_blocks", 3000, options=["--memory"]).trace()
    events = memory_cases.changes(trace, "cuda")
    assert (len(events), memory_cases.live_at_end(events), events[-1]["Total Allocated"]) == (6000, {}, 0)


@pytest.mark.parametrize("case", [memory_cases.pytorch_memory, memory_cases.out_of_memory])
def test_pytorch(tmp_path, case):
    rig = simulated_rig(tmp_path)
    rig.python = sys.executable
    case(rig)
