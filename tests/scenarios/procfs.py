"""What /proc says of processes, for the tests and the benchmarks."""

import os
from pathlib import Path


def all_pids() -> list[int]:
    return sorted(int(name) for name in os.listdir("/proc") if name.isdigit())


def status_of(pid: int) -> dict[str, str]:
    """Empty once the process is gone."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
    except OSError:
        return {}
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def children_of(pid: int) -> list[int]:
    """By their parent's pid: not every kernel has /proc/PID/task/TID/children."""
    return [child for child in all_pids() if status_of(child).get("PPid") == str(pid)]


def is_alive(pid: int) -> bool:
    return status_of(pid).get("State", "Z")[0] not in "ZX"


def resident_kib(pid: int, field: str = "VmRSS") -> int:
    return int(status_of(pid)[field].split()[0])


def descriptor_count(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def cpu_seconds(pid: int, thread_name: str | None = None) -> float:
    """Of its living threads, or of those with that name. 0 once the process is gone."""
    try:
        tasks = Path(f"/proc/{pid}/task").iterdir()
        chosen = [task for task in tasks if thread_name in (None, (task / "comm").read_text().strip())]
        return sum(int((task / "schedstat").read_text().split()[0]) for task in chosen) / 1e9
    except OSError:
        return 0
