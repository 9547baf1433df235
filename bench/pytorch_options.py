"""What --modules and --memory add to a PyTorch program's cost. Memory is measured on the simulated GPU."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from measure import Row, count_events, medians
from pytorch import Worker, added_ns, compare, worker
from simulated import SIMULATOR

MODULE_WORKLOADS = {"train": "train", "inference": "inference", "layers": "the worst case: only ReLU modules"}

Costs = dict[str, list[float]]


def cpu_ns(ask: Worker, workload: str, mode: str) -> float:
    return ask(f"{workload} {mode} 1")["cpu_ns"]


def with_new_processes(one_round: Callable[[], Costs], rounds: int) -> Costs:
    """A process's layout shifts its speed by more than these options do."""
    found = [one_round() for _ in range(rounds)]
    return {name: [costs[name][0] for costs in found] for name in found[0]}


def module_costs(scratch: Path, pairs: int) -> Costs:
    """For each operator. Modules are followed outside cycles too, so that share is measured apart."""
    with worker(scratch, "modules") as on, worker(scratch, "no-modules", "--no-modules") as off:
        costs = {}
        for workload in MODULE_WORKLOADS:
            operators = off(f"{workload} count 0")["operators"]
            runs = {
                name: partial(added_ns, ask, workload, "kerntap", 1)
                for name, ask in (("on", on), ("off", off))
            }
            runs |= {
                f"idle {name}": partial(cpu_ns, ask, workload, "off")
                for name, ask in (("on", on), ("off", off))
            }
            for name, (total,) in medians(runs, pairs, 1).items():
                costs[f"{workload} {name}"] = [total / operators]
    return costs


def module_rows(scratch: Path, pairs: int, rounds: int) -> Iterator[Row]:
    costs = with_new_processes(partial(module_costs, scratch, pairs), rounds)
    if count_events(scratch / "modules", "python_function") == 0:
        raise RuntimeError("no module call was recorded")
    for workload, title in MODULE_WORKLOADS.items():
        work = f"An operator with --modules, to one without ({title})"
        yield compare(work, costs[f"{workload} on"], costs[f"{workload} off"], "ns added", 1.1)
        yield compare(
            "The same outside a cycle",
            costs[f"{workload} idle on"],
            costs[f"{workload} idle off"],
            "ns in all",
            None,
        )


def memory_costs(scratch: Path, pairs: int) -> Costs:
    """For each allocation with its release. --memory works outside cycles too, so whole steps count."""
    with contextlib.ExitStack() as stack:
        on, off, bare = (
            stack.enter_context(worker(scratch, *options, simulator=SIMULATOR))
            for options in (("memory", "--memory"), ("no-memory",), ())
        )
        costs = {}
        for workload in ("train", "layers"):
            allocations = bare(f"{workload} count 0")["allocations"]
            runs = {
                "on": partial(cpu_ns, on, workload, "kerntap"),
                "off": partial(cpu_ns, off, workload, "kerntap"),
                "history": partial(added_ns, bare, workload, "history", 1),
            }
            found = {name: total / allocations for name, (total,) in medians(runs, pairs, 1).items()}
            costs[f"{workload} ours"] = [found["on"] - found["off"]]
            costs[f"{workload} theirs"] = [found["history"]]
    return costs


def memory_rows(scratch: Path, pairs: int, rounds: int) -> Iterator[Row]:
    costs = with_new_processes(partial(memory_costs, scratch, pairs), rounds)
    if count_events(scratch / "memory", "cpu_instant_event") == 0:
        raise RuntimeError("no allocation was recorded")
    for workload in ("train", "layers"):
        work = f"Simulated: --memory, to `_record_memory_history` with Python stacks ({workload})"
        yield compare(
            work, costs[f"{workload} ours"], costs[f"{workload} theirs"], "ns added for each block", 0.5
        )


def rows(scratch: Path, quick: bool) -> Iterator[Row]:
    sizes = (2, 1) if quick else (61, 7)
    yield from module_rows(scratch, *sizes)
    yield from memory_rows(scratch, *sizes)
