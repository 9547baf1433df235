"""planted_costs.py STEPS SECONDS [marked]: spends about SECONDS of each step on each of five lines.

It prints how long each took by its own clock. With "marked", a CUDA call parts each from the next.
"""

import collections
import ctypes
import json
import os
import queue
import sys
import threading
import time

steps, seconds, is_marked = int(sys.argv[1]), float(sys.argv[2]), "marked" in sys.argv
event = ctypes.CDLL("libcudart.so.13").cudaDeviceSynchronize
took = collections.Counter()
errands, lock, file = queue.SimpleQueue(), threading.Lock(), os.open(sys.executable, os.O_RDONLY)


def timed(name, work):
    if is_marked:
        event()
    began = time.perf_counter()
    work()
    took[name] += time.perf_counter() - began


def repeats_for(work):
    """How many rounds of `work` fill the time."""
    began = time.thread_time()
    work(2000)
    return int(2000 * seconds / (time.thread_time() - began)) + 1


def sleep():
    time.sleep(seconds)  # line: sleep


# fmt: off
def read(count):
    for _ in range(count): os.pread(file, 16384, 0)  # line: read  # noqa: E701


def loop(count):
    for number in range(100 * count): number * number  # line: loop  # noqa: E701
# fmt: on


def hog(count):
    sum(range(100 * count))  # line: hog


def release_later():
    time.sleep(seconds)
    lock.release()


def wait_for_lock():
    errands.put(release_later)
    lock.acquire()  # line: lock


def hog_now():
    began = time.perf_counter()
    lock.release()
    hog(hogs)
    took["hog"] += time.perf_counter() - began


def wait_for_gil():
    errands.put(hog_now)
    lock.acquire()  # line: gil


def run_errands():
    """This thread never makes an event."""
    for errand in iter(errands.get, None):
        errand()


reads, loops, hogs = repeats_for(read), repeats_for(loop), repeats_for(hog)
lock.acquire()
helper = threading.Thread(target=run_errands)
helper.start()
event()
time.sleep(0.02)
for _ in range(steps):
    timed("sleep", sleep)
    timed("read", lambda: read(reads))
    timed("lock", wait_for_lock)
    timed("loop", lambda: loop(loops))
    timed("gil", wait_for_gil)
    event()
errands.put(None)
helper.join()
print(json.dumps({"took": took, "helper": helper.native_id}))
