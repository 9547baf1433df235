"""The hardware checks of late captures, on a simulated GPU that is as unkind to them as it can be."""

import sys

import pytest
from simulated import framework_cases, late_cases, simulated_rig

UNKIND = {"EARLY_GRAPHS": 1, "CALLBACK_LOCK": 1, "DISABLE_LOSES": 1, "DISABLE_DEADLOCKS": 1}
CASES = [
    "starts_after_pauses",
    "graph_lines",
    "many_late_cycles",
    "triggers",
    "starts_racing_triggers",
    "flight_recorder",
]


@pytest.mark.parametrize("case", CASES)
def test_a_late_capture(tmp_path, case):
    getattr(late_cases, case)(simulated_rig(tmp_path, "static" if "racing" in case else "shared", **UNKIND))


def test_the_memset_of_an_early_graph_may_come_as_a_kernel(tmp_path):
    remark = late_cases.graphs_before_tracing(simulated_rig(tmp_path, **UNKIND))
    assert remark == "the memset came as a kernel"


def test_cuda_12(tmp_path):
    rig = simulated_rig(tmp_path, **UNKIND)
    rig.any_python = sys.executable
    assert framework_cases.cuda_12(rig) == "CUPTI 28"
