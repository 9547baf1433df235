"""Runs the test programs, alone or under kerntap, on a real GPU or on the simulated one."""

import contextlib
import os
import select
import signal
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

import harness


class UnavailableError(Exception):
    """The machine lacks something that a case needs."""


def figures(run):
    """A program's "name value" lines."""
    pairs = (line.split() for line in run.stdout.splitlines())
    return {
        pair[0]: float(pair[1]) for pair in pairs if len(pair) == 2 and pair[1].replace(".", "").isdigit()
    }


@dataclass
class Rig:
    results: Path
    simulated: bool
    kerntap: Path = harness.KERNTAP
    build: Path = harness.BUILD
    sources: Path = harness.ROOT
    runtime: str = "shared"  # or "static", or "sim-12"
    library_path: list = field(default_factory=list)
    python: str | None = None  # one that has PyTorch
    any_python: str | None = None
    variables: dict = field(default_factory=dict)
    timeout: float = harness.TIMEOUT
    deadline: float = float("inf")  # on time.monotonic

    def program(self, name):
        """The build of a program that uses this rig's runtime."""
        examples, programs = self.build / "examples", self.build / "tests" / "gpu"
        stand_in = {"shared": "sim", "static": "sim-static"}.get(self.runtime, self.runtime)
        candidates = [programs / f"{name}.{stand_in}"] if self.simulated else []
        if self.runtime == "shared":
            candidates = [examples / name, programs / f"{name}.shared", *candidates]
        elif not self.simulated:
            candidates = [examples / f"{name}_static", programs / f"{name}.static"]
        for path in candidates:
            if path.exists():
                return path
        raise UnavailableError(f"{name} was not built for the {self.runtime} runtime: nvcc was missing")

    def new_path(self, stem):
        self.results.mkdir(parents=True, exist_ok=True)
        return self.results / f"{len(list(self.results.iterdir())):02}-{stem}"

    def environment(self, command, extra):
        folders = [self.build / "tests" / "simgpu"] if self.simulated else []
        if self.runtime == "sim-12":
            folders.insert(0, folders[0] / "cuda12")
        folders += [os.environ.get("LD_LIBRARY_PATH"), *self.library_path]
        # PyTorch brings its own CUDA libraries.
        libraries = (
            {}
            if {self.python, self.any_python} & set(command)
            else {"LD_LIBRARY_PATH": ":".join(str(f) for f in folders if f)}
        )
        spin = {"SIMGPU_KERNEL_NS": "spin=200000000"} if self.simulated else {}
        return harness.environment(libraries | spin | self.variables | (extra or {}))

    def run(self, *command, env=None, status=0, folder=None):
        """Runs a command to its end, and keeps its output beside the results."""
        command = [str(word) for word in command]
        if self.simulated and {self.python, self.any_python} & set(command):
            command.insert(0, str(self.build / "tests" / "simgpu" / "run"))
        with subprocess.Popen(
            command,
            env=self.environment(command, env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process:
            limit = max(0.1, min(self.timeout, self.deadline - time.monotonic()))
            try:
                stdout, stderr = process.communicate(timeout=limit)
            except subprocess.TimeoutExpired as late:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise AssertionError(f"{command} did not end in {limit:.0f} s: {late.stderr}") from None
        self.new_path("log.txt").write_text(f"$ {' '.join(command)}\n{stdout}\n{stderr}")
        assert status in (None, process.returncode), f"status {process.returncode}: {stderr[-1500:]}"
        return harness.Run(process.returncode, stdout, stderr, folder)

    def profile(self, *command, options=(), **keywords):
        folder = self.new_path("traces")
        return self.run(self.kerntap, "-o", folder, *options, "--", *command, folder=folder, **keywords)

    def workload(self, name, count, **keywords):
        return self.profile(self.program("workloads"), name, count, **keywords)

    @contextlib.contextmanager
    def serving(self, name, *options):
        """The launcher of a workload that has said it is ready, and runs until the block ends."""
        words = [
            self.kerntap,
            "-q",
            "-o",
            self.new_path("traces"),
            *options,
            self.program("workloads"),
            name,
            0,
        ]
        command = [str(word) for word in words]
        pipes = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "text": True,
        }
        with subprocess.Popen(
            command, env=self.environment(command, None), start_new_session=True, **pipes
        ) as server:
            try:
                assert select.select([server.stdout], [], [], self.timeout)[0], f"{name} did not start"
                assert (line := server.stdout.readline()) == "ready\n", line
                yield server
                output = server.communicate(timeout=self.timeout)[0]
                assert server.returncode == 0, f"status {server.returncode}: {output[-1500:]}"
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(server.pid, signal.SIGKILL)

    def bare_client(self, save=None):
        """The variables that put the bare CUPTI client into a program."""
        client = {"CUDA_INJECTION64_PATH": self.build / "tests" / "gpu" / "libbare_cupti.so"}
        return client | ({"BARE_CUPTI_SAVE": save} if save else {})
