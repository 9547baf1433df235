"""Has workers that multiprocessing ends with SIGTERM: `pool.py LIBRARY START_METHOD EXIT_STATUS`."""

import ctypes
import multiprocessing
import sys
import time

LIBRARY = ctypes.CDLL(sys.argv[1])


def work(_):
    LIBRARY.range(b"work")


def linger(started):
    work(0)
    started.set()
    time.sleep(600)


if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[2])
    LIBRARY.range(b"main")
    with context.Pool(2) as pool:
        pool.map(work, range(19))
    started = context.Event()
    context.Process(target=linger, args=(started,), daemon=True).start()
    started.wait()
    sys.exit(int(sys.argv[3]))
