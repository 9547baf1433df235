"""Drives the puppet program, and looks at kerntap's processes while it runs."""

import contextlib
import os
import shlex
import signal
import struct
import subprocess
from pathlib import Path

from harness import BUILT_PROGRAMS, KERNTAP, TIMEOUT, Run, environment, profile, wait_until
from procfs import children_of, is_alive, status_of

PUPPET = BUILT_PROGRAMS / "puppet"
MANNERS = BUILT_PROGRAMS / "manners"
QUICK_GPU = {"SIMGPU_TIME_SCALE": "0.01"}


def puppet(script):
    return [PUPPET, *shlex.split(script)]


def perform(folder, script, *options, env=None, **more):
    return profile(folder, *options, *puppet(script), gpu=True, env=QUICK_GPU | (env or {}), **more)


class Live:
    """A launcher that is still running, in a process group of its own."""

    def __init__(self, folder, arguments, env):
        self.folder = Path(folder)
        self.log = self.folder.with_suffix(".log")
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [str(word) for word in (KERNTAP, "-o", folder, *arguments)],
                env=environment(QUICK_GPU | (env or {}), gpu=True),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
        self.pid = self.process.pid

    def line(self):
        return self.process.stdout.readline().strip()

    def tell(self):
        self.process.stdin.write("\n")
        self.process.stdin.flush()

    def collector(self):
        """The launcher's child that has a session of its own."""
        return wait_until(lambda: next((pid for pid in children_of(self.pid) if is_collector(pid)), None))

    def recordings(self):
        return sorted(self.folder.glob("recordings/*.ktrec"))

    def await_on_disk(self, text):
        """A stored text follows its length, which tells it from the same word in the command line."""
        stored = struct.pack("<H", len(text)) + text.encode()

        def holds(path):
            with contextlib.suppress(FileNotFoundError):
                return stored in path.read_bytes()

        wait_until(lambda: any(holds(path) for path in self.recordings()))

    def finish(self):
        stdout, _ = self.process.communicate(timeout=TIMEOUT)
        return Run(self.process.returncode, stdout, self.log.read_text(errors="replace"), self.folder)

    def kill_everything(self):
        """As a scheduler does to a job. The collector goes first, so that it finishes nothing."""
        collector = self.collector()
        os.kill(collector, signal.SIGSTOP)
        helpers = children_of(collector)
        for pid in (*helpers, -self.pid, collector):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not any(is_alive(pid) for pid in (collector, *helpers)))
        return self.finish()


@contextlib.contextmanager
def running(folder, *arguments, env=None):
    live = Live(folder, arguments, env)
    try:
        yield live
    finally:
        if live.process.poll() is None:
            os.killpg(live.pid, signal.SIGKILL)
            live.process.communicate()


def is_collector(pid):
    status = status_of(pid)
    return status.get("Name") == "kerntap" and status.get("NSsid", "").split()[:1] == [str(pid)]
